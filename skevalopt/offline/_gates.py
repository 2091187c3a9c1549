"""Conditions for a release, and the verdict that a report gives on them."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from skevalopt._base.arrays import Floats
from skevalopt._base.checks import InvalidOptionError, check_flag, check_number
from skevalopt._base.tables import Tabular, format_table
from skevalopt.metrics import CATALOG, Metric, parse_spelling, readable_name
from skevalopt.offline._findings import Findings, with_nulls
from skevalopt.offline._names import describe_segment, list_names, printable
from skevalopt.stats import holm, pvalue_beyond

PASS, INCONCLUSIVE, FAIL = _FROM_BEST = "pass", "inconclusive", "fail"
NOT_JUDGED = "not judged"
_LIMITS = "at_least", "at_most", "no_worse_by", "better_by"
_UNDEFINED = "The metric or its interval is undefined on these rows."


@dataclass(frozen=True)
class Gate:
    """A condition that a model must meet. Give exactly one of the three limits.

    On the whole log, a gate passes if the whole interval clears the limit, and fails if the whole
    interval lies beyond it. Otherwise, or if the interval has a caveat, it is inconclusive.

    Parameters
    ----------
    metric : str or metric
        The metric, named as in :func:`evaluate`.
    at_least, at_most : float, optional
        The lowest or the highest value allowed.
    no_worse_by : float, optional
        How much worse than the baseline the model may be, in the metric's own direction.
    better_by : float, optional
        How much better than the baseline the model must be.
    segments : bool
        Judge the segments instead. The gate then fails if any is significantly beyond the limit,
        after Holm's adjustment for their number, and is inconclusive only if none can be judged.
    model : str, optional
        The model to judge. By default, each one but the baseline.
    """

    metric: Any
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None
    no_worse_by: float | None = None
    better_by: float | None = None
    segments: bool = False
    model: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.metric, (str, Metric)):
            raise InvalidOptionError(f"metric must be a metric's name, got {self.metric!r:.60}.")
        if len(given := [name for name in _LIMITS if getattr(self, name) is not None]) != 1:
            raise InvalidOptionError(
                "A Gate needs exactly one of at_least, at_most and no_worse_by; for two limits, "
                "make two gates."
            )
        object.__setattr__(self, given[0], check_number(getattr(self, given[0]), given[0]))
        check_flag(self.segments, "segments")
        if (self.no_worse_by or 0) < 0:
            raise InvalidOptionError(
                f"no_worse_by must be 0 or more, got {self.no_worse_by}; it is the size of the "
                "loss allowed, whichever way the metric points."
            )

    def __str__(self) -> str:
        if self.better_by is not None:
            condition = f"at least {self.better_by:g} better than the baseline"
        elif self.no_worse_by is None:
            word, limit = (
                ("most", self.at_most) if self.at_least is None else ("least", self.at_least)
            )
            condition = f"at {word} {limit:g}"
        elif self.no_worse_by:
            condition = f"no more than {self.no_worse_by:g} worse than the baseline"
        else:
            condition = "no worse than the baseline"
        return f"{readable_name(_title(self))} {condition}{' in each segment' * self.segments}"


@dataclass(frozen=True, repr=False)
class Verdict(Tabular):
    """What :meth:`Report.check` found.

    Attributes
    ----------
    status : {"pass", "fail", "inconclusive"}
        That of the worst gate.
    sentence : str
        The status and its reason, in words.
    """

    status: str
    sentence: str
    _rows: tuple[dict[str, Any], ...]

    def __bool__(self) -> bool:
        """Only a pass is true, so that ``if report.check(gates)`` never ships a failure."""
        return self.status == PASS

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one dict a finding.

        Each gate and model has one, whose ``segment`` is None. A gate on segments adds one for each
        segment whose ``status`` is "fail" or "not judged". The other keys are ``gate``, ``model``,
        ``metric``, ``estimate``, ``low``, ``high``, ``pvalue_adjusted``, ``n`` and ``reason``. With
        `no_worse_by`, the numbers are those of the model minus the baseline.
        """
        return [row | {"segment": row["segment"] and dict(row["segment"])} for row in self._rows]

    def __repr__(self) -> str:
        keys = "status", "model", "gate", "reason"
        rows = [{k: printable(x[k]) for k in keys} for x in self._rows if x["segment"] is None]
        return f"{printable(self.sentence)}\n{format_table(rows)}"


def as_gates(gates: Any) -> list[Gate]:
    """Return one gate, several or none as a list without repeats."""
    listed = [] if gates is None else list(gates) if hasattr(gates, "__iter__") else [gates]
    if not all(isinstance(gate, Gate) for gate in listed):
        raise InvalidOptionError(
            f"gates must be a list such as [Gate('roc_auc', at_least=0.8)], got {gates!r:.60}."
        )
    return list(dict.fromkeys(listed))


def _title(gate: Gate) -> str:
    return gate.metric if isinstance(gate.metric, str) else gate.metric.title


def _meaning(title: str) -> Any:
    return parse_spelling(title) if title.partition("(")[0].strip() in CATALOG else title


def find_cells(
    gate: Gate,
    cells: Sequence[tuple[str, str]],
    models: Sequence[str],
    baseline: str | None,
    *,
    has_intervals: bool,
    has_segments: bool,
) -> list[tuple[str, str]]:
    """Return the models and the metric that a gate judges, or say why it cannot apply."""

    def refuse_if(is_wrong: Any, problem: str) -> None:
        if is_wrong:
            raise ValueError(f"The gate '{gate}' cannot apply: {problem}.")

    is_paired, titles = gate.at_least is gate.at_most, list(dict.fromkeys(x for _, x in cells))
    refuse_if(
        not has_intervals, "it needs intervals; keep confidence_level, without --no-intervals"
    )
    refuse_if(is_paired and baseline is None, "there is no baseline (--baseline); name one")
    refuse_if(gate.segments and not has_segments, "there are no slices (--slice); name some")
    refuse_if(gate.model not in (None, *models), f"model must be one of {list_names(models)}")
    refuse_if(is_paired and gate.model == baseline, "its model is the baseline; name another")
    equal = [title for title in titles if _meaning(title) == _meaning(_title(gate))]
    refuse_if(
        not equal,
        f"the report has {list_names(titles)}, but not {_title(gate)!r}; pass it to evaluate, in "
        "metrics or in gates",
    )
    judged = [name for name in models if name != baseline] if gate.model is None else [gate.model]
    for name in judged + [str(baseline)] * is_paired:
        refuse_if(
            (name, equal[0]) not in cells,
            f"{name!r} does not give what that metric reads; choose another metric or model",
        )
    return [(name, equal[0]) for name in judged]


def judge(report: Findings, gates: Sequence[Gate]) -> Verdict:
    """Return the verdict of a report on some gates."""
    if not gates:
        raise ValueError("gates is empty, which anything would pass; give at least one Gate.")
    cells, rows = report._numbers.cells, list[dict[str, Any]]()
    for gate in gates:
        for cell in find_cells(
            gate,
            cells,
            list(dict.fromkeys(model for model, _ in cells)),
            report.baseline,
            has_intervals=report.confidence_level is not None,
            has_segments=bool(report._slicings),
        ):
            case = _Case(report, gate, *cell)
            rows += case.on_segments() if gate.segments else [case.on_whole_log()]
    status = max((row["status"] for row in rows if not row["segment"]), key=_FROM_BEST.index)
    return Verdict(status, _sentence(status, rows, len(gates)), tuple(rows))


def _sentence(status: str, rows: list[dict[str, Any]], n_gates: int) -> str:
    first, *others = (row for row in rows if row["status"] == status and not row["segment"])
    if status == PASS:
        models = list(dict.fromkeys(row["model"] for row in rows))
        gates = {1: f"the gate “{first['gate']}”", 2: "both gates"}.get(n_gates)
        verb = "meet" if models[1:] else "meets"
        return f"Pass: {' and '.join(models)} {verb} {gates or f'all {n_gates} gates'}."
    claim = "misses" if status == FAIL else "is not shown to meet"
    sentence = f"{status.capitalize()}: {first['model']} {claim} the gate “{first['gate']}”"
    own = (x for x in rows if all(x[key] == first[key] for key in ("gate", "model", "status")))
    if segments := [row["segment"] for row in own if row["segment"]]:
        sentence += f", {'most of all ' * bool(segments[1:])}in {describe_segment(segments[0])}"
    if others:
        sentence += (
            f"; {len(others)} more {'check is' if len(others) == 1 else 'checks are'} not met"
        )
    return f"{sentence}."


class _Case:
    """One gate on one model. Numbers are signed so that the limit is a floor."""

    def __init__(self, report: Findings, gate: Gate, model: str, title: str) -> None:
        numbers, self.report, self.is_paired = (
            report._numbers,
            report,
            gate.at_least is gate.at_most,
        )
        self.heading = {"gate": str(gate), "model": model, "metric": title}
        self.place = (numbers.pairs if self.is_paired else numbers.cells).index((model, title))
        self.values = (numbers.differences if self.is_paired else numbers.estimates)[:, self.place]
        greater_is_better, *bounds = numbers.traits_of(title)
        if self.is_paired:
            sign = 1 if greater_is_better else -1
            self.floor = gate.better_by or -(gate.no_worse_by or 0)
            bounds = [-np.inf, np.inf]
        else:
            sign = -1 if gate.at_least is None else 1
            self.floor = sign * float(gate.at_least or gate.at_most or 0)
        self.bounds = sorted(sign * bound for bound in bounds)
        self.estimate, *ends = sign * self.values[:, :3].T
        self.low, self.high = ends[::sign]
        self.has_caveat = numbers.has_caveat(paired=self.is_paired)[:, self.place]
        self.is_judged = ~self.has_caveat & ~np.isnan(self.estimate + self.low + self.high)

    def _row(self, scope: int, status: str, reason: str, pvalue: Any = None) -> dict[str, Any]:
        values = with_nulls(self.values[scope, :3])
        return self.heading | {
            "segment": self.report._segment(scope),
            "status": status,
            **dict(zip(("estimate", "low", "high"), values, strict=True)),
            "pvalue_adjusted": pvalue,
            "n": int(self.report._numbers.n_rows[scope]),
            "reason": reason,
        }

    def _obstacle(self, scope: int) -> str:
        numbers = self.report._numbers
        places = numbers.difference_caveats if self.is_paired else numbers.result_caveats
        caveats = () if places is None else numbers.caveats[places[scope, self.place]]
        return " ".join(caveats) or _UNDEFINED

    def on_whole_log(self) -> dict[str, Any]:
        if not self.is_judged[0]:
            return self._row(0, INCONCLUSIVE, self._obstacle(0))
        if self.low[0] >= self.floor:
            return self._row(0, PASS, "The whole interval clears the limit.")
        if self.high[0] < self.floor:
            return self._row(0, FAIL, "The whole interval lies beyond the limit.")
        return self._row(0, INCONCLUSIVE, "The interval spans the limit; collect more rows.")

    def _pvalues(self) -> Floats:
        """Return each scope's adjusted p-value of lying below the floor; NaN if not judged."""
        numbers, level = self.report._numbers, float(self.report.confidence_level or 0)
        df = numbers.degrees_of_freedom(paired=self.is_paired)[:, self.place]
        pvalues = pvalue_beyond(self.floor, self.estimate, self.high, df, level, *self.bounds)
        if (
            self.is_paired and self.floor <= 0
        ):  # A loss beyond a margin is never surer than a loss at all.
            pvalues = np.fmax(pvalues, self.values[:, 3])
        return np.r_[np.nan, holm(np.where(self.is_judged, pvalues, np.nan)[1:])]

    def on_segments(self) -> Iterator[dict[str, Any]]:
        pvalues, report = self._pvalues(), self.report
        failed = np.flatnonzero(pvalues < 1 - float(report.confidence_level or 0))
        failed = failed[self.estimate[failed].argsort(kind="stable")].tolist()
        skipped = (np.flatnonzero(~self.is_judged[1:]) + 1).tolist()
        n_judged = len(pvalues) - 1 - len(skipped)
        status, reason = PASS, f"No segment is clearly beyond the limit, of {n_judged:,} judged."
        if failed:
            status, verb = FAIL, "are" if failed[1:] else "is"
            reason = f"{len(failed):,} of {n_judged:,} segments {verb} clearly beyond the limit."
        elif not n_judged:
            status, reason = INCONCLUSIVE, "No segment can be judged; see their caveats."
        if n_judged and (n_left := len(skipped) + report._numbers.n_hidden):
            reason += f" Another {n_left:,} cannot be judged."
        yield self._row(0, status, reason) | dict.fromkeys(("estimate", "low", "high"))
        for scope in failed:
            yield self._row(scope, FAIL, "Clearly beyond the limit.", float(pvalues[scope]))
        for scope in skipped:
            yield self._row(scope, NOT_JUDGED, self._obstacle(scope))
