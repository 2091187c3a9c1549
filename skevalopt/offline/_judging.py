"""The verdict that a report gives on some gates."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from skevalopt.offline._comparison import Comparison
from skevalopt.offline._findings import Findings, with_nulls
from skevalopt.offline._gates import (
    FAIL,
    FROM_BEST,
    INCONCLUSIVE,
    NOT_JUDGED,
    PASS,
    Gate,
    Verdict,
    find_cells,
)
from skevalopt.offline._names import describe_segment, printable

# A segment with this share of the rows cannot be passed over when it seems to miss a gate.
LARGE_SHARE = 0.01


def judge(report: Findings, gates: Sequence[Gate]) -> Verdict:
    """Return the verdict of a report on some gates."""
    if not gates:
        raise ValueError("gates is empty, which anything would pass; give at least one Gate.")
    cells, cases = report._numbers.cells, list[_Case]()
    for gate in gates:
        for cell in find_cells(
            gate,
            cells,
            list(dict.fromkeys(model for model, _ in cells)),
            report.baseline,
            has_intervals=report.confidence_level is not None,
            has_segments=bool(report._slicings),
        ):
            cases.append(_Case(report, gate, *cell))
    status = max((case.rows[0]["status"] for case in cases), key=FROM_BEST.index)
    sentence = _passed(cases, len(gates)) if status == PASS else _missed(status, cases)
    return Verdict(status, printable(sentence), tuple(row for x in cases for row in x.rows))


def _passed(cases: list["_Case"], n_gates: int) -> str:
    first = cases[0].rows[0]
    models = list(dict.fromkeys(case.rows[0]["model"] for case in cases))
    gates = {1: f"the gate “{first['gate']}”", 2: "both gates"}.get(n_gates)
    sentence = f"Pass: {' and '.join(models)} {'meet' if models[1:] else 'meets'} "
    sentence += gates or f"all {n_gates} gates"
    skipped = {scope for case in cases for scope in case.skipped}
    if any(case.gate.segments for case in cases) and (left := _left(cases[0].report, skipped)):
        sentence += f"; {left} could not be judged"
    return f"{sentence}."


def _left(report: Findings, scopes: set[int]) -> str:
    """Count the segments that were not judged, and their rows."""
    numbers = report._numbers
    count, n_rows = len(scopes) + numbers.n_hidden, int(numbers.n_rows[list(scopes)].sum())
    # Each slicing has every row, so those that its segments lack are in hidden ones.
    n_rows += sum(numbers.n_rows[0] - numbers.n_rows[x].sum() for x in report._slicings.values())
    if not count:
        return ""
    return f"{count:,} segment{'s' * (count > 1)} with {n_rows:,} row{'s' * bool(n_rows > 1)}"


def _missed(status: str, cases: list["_Case"]) -> str:
    case, *others = (case for case in cases if case.rows[0]["status"] == status)
    claim = "misses" if status == FAIL else "is not shown to meet"
    first = case.rows[0]
    sentence = f"{status.capitalize()}: {first['model']} {claim} the gate “{first['gate']}”"
    if case.culprits:
        segment = describe_segment(case.report._segment(case.culprits[0]))
        sentence += f", {'most of all ' * bool(case.culprits[1:])}in {segment}"
    if others:
        sentence += (
            f"; {len(others)} more {'check is' if len(others) == 1 else 'checks are'} not met"
        )
    deciders = case.comparison.deciders((case.culprits or [0])[0])
    return f"{sentence}. {deciders or case.advice}".strip()


class _Case:
    """One gate on one model. `culprits` are the segments behind its status, the worst first."""

    def __init__(self, report: Findings, gate: Gate, model: str, title: str) -> None:
        self.report, self.gate = report, gate
        self.comparison = Comparison(report, gate, model, title)
        self.heading = {"gate": str(gate), "model": model, "metric": title}
        self.measures = "difference" if gate._is_paired else "value"
        self.measures = "share" if self.comparison.is_relative else self.measures
        self.culprits, self.skipped, self.advice = list[int](), list[int](), ""
        self.rows = list(self._on_segments()) if gate.segments else [self._on_whole_log()]

    def _row(self, scope: int, status: str, reason: str, pvalue: Any = None) -> dict[str, Any]:
        values = with_nulls(self.comparison.shown(scope))
        return self.heading | {
            "segment": self.report._segment(scope),
            "status": status,
            "measures": self.measures,
            **dict(zip(("estimate", "low", "high"), values, strict=True)),
            "pvalue_adjusted": pvalue,
            "n": int(self.report._numbers.n_rows[scope]),
            "reason": reason,
            "rows_needed": None,
        }

    def _unsettled(self, row: dict[str, Any], scopes: list[int]) -> dict[str, Any]:
        """Say how large a log would settle all the scopes, where a larger one can."""
        sizes = [self.comparison.size_needed(scope) or 0 for scope in scopes]
        if not (sizes and all(sizes)):
            return row
        n_groups = self.report._numbers.n_groups
        noun, size = ("groups", n_groups) if n_groups else ("rows", row["n"])
        self.advice = (
            f"If the estimate holds, about {max(sizes):,} {noun} would settle it; the log has "
            f"{size:,}."
        )
        return row | {"reason": f"{row['reason']} {self.advice}", "rows_needed": max(sizes)}

    def _with_deciders(self, scope: int, reason: str) -> str:
        return f"{reason} {self.comparison.deciders(scope)}".strip()

    def _on_whole_log(self) -> dict[str, Any]:
        own = self.comparison
        clears, is_beyond = own.low[0] >= own.floor[0], own.high[0] < own.floor[0]
        if clears and own.can_pass[0]:
            return self._row(
                0, PASS, self._with_deciders(0, "The whole interval clears the limit.")
            )
        if is_beyond and own.can_fail[0]:
            reason = "The whole interval lies beyond the limit."
            return self._row(0, FAIL, self._with_deciders(0, reason))
        if own.is_too_few[0] or not (own.can_pass[0] and own.can_fail[0]):
            reason = own.obstacle(0)
        else:
            reason = self._with_deciders(0, "The interval spans the limit.")
        return self._unsettled(self._row(0, INCONCLUSIVE, reason), [0])

    def _on_segments(self) -> Iterator[dict[str, Any]]:
        own, sizes = self.comparison, self.report._numbers.n_rows
        failed = np.flatnonzero(own.fails)
        failed = failed[own.estimate[failed].argsort(kind="stable")].tolist()
        self.skipped = skipped = not_judged(own)
        large = [x for x in skipped if own.looks_beyond[x] and sizes[x] >= LARGE_SHARE * sizes[0]]
        n_judged, self.culprits = int(own.is_judged.sum()), failed or large
        status, reason = PASS, f"No segment is clearly beyond the limit, of {n_judged:,} judged."
        if failed:
            status, verb = FAIL, "are" if failed[1:] else "is"
            reason = f"{len(failed):,} of {n_judged:,} segments {verb} clearly beyond the limit."
        elif large:
            status, subject = INCONCLUSIVE, "segments seem" if large[1:] else "segment seems"
            reason = f"{len(large):,} {subject} to be beyond the limit, and no test can tell."
        elif not n_judged:
            status, reason = INCONCLUSIVE, "No segment can be judged."
        if n_judged and (left := _left(self.report, set(skipped))):
            reason += f" In all, {left} cannot be judged."
        row = self._row(0, status, reason) | dict.fromkeys(("estimate", "low", "high"))
        yield self._unsettled(row, large) if status == INCONCLUSIVE else row
        for scope in failed:
            reason = self._with_deciders(scope, "Clearly beyond the limit.")
            yield self._row(scope, FAIL, reason, float(own.pvalues[scope]))
        for scope in skipped:
            yield self._row(scope, NOT_JUDGED, own.obstacle(scope))


def not_judged(comparison: Comparison) -> list[int]:
    """Return the segments that cannot be judged: first those that look bad, each kind by size."""
    scopes = np.flatnonzero(~comparison.is_judged)[1:]
    sizes = comparison.report._numbers.n_rows[scopes]
    return scopes[np.lexsort([-sizes, ~comparison.looks_beyond[scopes]])].tolist()
