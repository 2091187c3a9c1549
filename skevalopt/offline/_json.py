"""The report as JSON, and back."""

import json
import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt.offline._findings import DROPPED_KEYS, Findings, Numbers, with_nulls
from skevalopt.offline._gates import Verdict
from skevalopt.stats import Caveat, Deciders

FORMAT_VERSION = 1

_SETTINGS = "title", "source", "date", "label", "weight", "groups", "baseline", "confidence_level"
_FROM_FIRST_RELEASE = (
    "Release 0.1.0 wrote this report, and recorded neither caveats nor the level of its intervals, "
    "which is taken to be 95%."
)


def json_pieces(report: Findings, verdict: Verdict | None = None) -> Iterator[str]:
    """Yield the JSON a row at a time, so that the command never holds all of it."""
    numbers, scopes = report._numbers, report._all_scopes()
    yield f'{{"format_version": {FORMAT_VERSION}'
    for key, rows in ("results", report._result_rows), ("differences", report._difference_rows):
        yield f',\n "{key}": ['
        for position, row in enumerate(rows(scopes)):
            yield (",\n  " if position else "\n  ") + json.dumps(row)
        yield "]"
    traits = {title: numbers.traits_of(title) for _, title in numbers.cells}
    others: dict[str, Any] = {
        "notes": report.notes,
        "about": {key: getattr(report, key) for key in _SETTINGS}
        | {
            "by": report.by,
            "slices": list(report._slicings),
            "periods": dict(numbers.periods),
            "n_hidden_segments": numbers.n_hidden,
            "n_groups": numbers.n_groups,
            "where": report.where,
            "dropped": [dict(zip(DROPPED_KEYS, own, strict=True)) for own in report._dropped],
        },
        "metrics": {
            title: {"greater_is_better": is_greater, "range": with_nulls(np.array(ends))}
            for title, (is_greater, *ends) in traits.items()
        },
        "degrees_of_freedom": {
            key: with_nulls(numbers.degrees_of_freedom(paired=key == "differences").ravel())
            for key in ("results", "differences")
        },
    }
    if numbers.errors is not None and numbers.fewest_units is not None:
        others["for_gates"] = {
            "errors": with_nulls(numbers.errors.ravel()),
            "fewest_units": with_nulls(numbers.fewest_units.ravel()),
            "constant": numbers.constant,
            "sure_margins": [[*place, own] for place, own in (numbers.sure_margins or {}).items()],
            "deciders": [[*at, own.noun, own] for at, own in (numbers.deciders or {}).items()],
        }
    if report._explored is not None:
        others["explore"] = report._explored
    typed = (each for own in numbers.caveats for each in own if isinstance(each, Caveat))
    if kinds := {caveat: vars(caveat) for caveat in sorted(typed)}:
        others["caveats"] = kinds
    if numbers.classes:
        others["classes"] = numbers.classes
        others["by_class"] = list(report._class_rows())
        others["confusion_matrices"] = {model: x.tolist() for model, x in numbers.confusions}
    if verdict is not None:
        found = {"status": verdict.status, "sentence": verdict.sentence}
        others["verdict"] = found | {"findings": verdict.to_dicts()}
    yield from (f',\n "{key}": {json.dumps(value)}' for key, value in others.items())
    yield "}\n"


def parse_report(data: bytes | str, origin: str) -> Findings:
    """Return what `json_pieces` wrote, in this release or an earlier one."""
    try:
        stored = json.loads(data)
        if (version := operator.index(stored["format_version"])) == FORMAT_VERSION:
            return _findings(stored)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise ValueError(
            f"{origin} is not a whole JSON report ({cause}); write it again with to_json or "
            "--format json."
        ) from error
    raise ValueError(
        f"{origin} has format {version!r:.20}, and this release reads format {FORMAT_VERSION}; "
        "upgrade skevalopt."
    )


def _findings(stored: dict[str, Any]) -> Findings:
    results, differences = stored["results"], stored["differences"]
    cells, pairs = (
        [(row["model"], row["metric"]) for row in rows if row["segment"] is None]
        for rows in (results, differences)
    )
    if not cells:
        raise ValueError("it has no results")
    firsts, caveats = results[:: len(cells)], {(): 0}
    segments = [row["segment"] for row in firsts]
    estimates, result_caveats = _table(results, segments, cells, caveats)
    changes, difference_caveats = _table(differences, segments, pairs, caveats, "pvalue")
    about = stored.get("about") or _as_first_released(stored)
    counts = {frozenset(names): len(list(own)) for names, own in groupby(segments[1:], frozenset)}
    slicings = {frozenset(names): tuple(names) for names in about["slices"]}
    numbers = Numbers(
        segments=[tuple(own[name] for name in slicings[frozenset(own)]) for own in segments[1:]],
        n_rows=np.array([row["n"] for row in firsts], np.int64),
        cells=cells,
        estimates=estimates,
        pairs=pairs,
        differences=changes,
        curves={},
        caveats=tuple(tuple(map(partial(_caveat, stored), own)) for own in caveats),
        result_caveats=result_caveats,
        difference_caveats=difference_caveats,
        slicings=tuple((names, counts.get(key, 0)) for key, names in slicings.items()),
    )
    if "n_positive" in firsts[0]:
        numbers = replace(numbers, n_positive=np.array([x["n_positive"] for x in firsts], np.int64))
    notes = tuple(map(str, stored.get("notes", ())))
    if "about" in stored:
        numbers = _with_additions(numbers, stored)
        numbers = replace(numbers, **_for_gates(numbers, stored.get("for_gates")))
    elif about["confidence_level"]:
        notes += (_FROM_FIRST_RELEASE,)
    settings = {key: about[key] for key in _SETTINGS}
    settings["where"] = about.get("where")
    settings["_dropped"] = tuple(map(operator.itemgetter(*DROPPED_KEYS), about.get("dropped", ())))
    if explored := stored.get("explore"):
        settings["_explored"] = explored | {"found": list(map(_found_row, explored["found"]))}
    return Findings(by=tuple(about["by"]), notes=notes, _numbers=numbers, **settings)


def _found_row(row: dict[str, Any]) -> dict[str, Any]:
    segment = {key: tuple(x) if isinstance(x, list) else x for key, x in row["segment"].items()}
    return row | {"segment": segment}


def _caveat(stored: dict[str, Any], sentence: str) -> str:
    known = stored.get("caveats", {}).get(sentence)
    return sentence if known is None else Caveat(sentence, known["kind"], known["side"])


def _for_gates(numbers: Numbers, stored: dict[str, Any] | None) -> dict[str, Any]:
    if stored is None:
        return {}
    shape = len(numbers.n_rows), len(numbers.cells) + len(numbers.pairs)
    return {
        **{key: np.array(stored[key], float).reshape(shape) for key in ("errors", "fewest_units")},
        "constant": tuple((i, j) for i, j in stored["constant"]),
        "sure_margins": {(i, j): tuple(map(float, own)) for i, j, own in stored["sure_margins"]},
        "deciders": {(i, j): Deciders(own, noun) for i, j, noun, own in stored["deciders"]},
    }


def _table(
    rows: list[dict[str, Any]],
    segments: list[Any],
    cells: list[tuple[str, str]],
    caveats: dict[Any, int],
    *further: str,
) -> tuple[Floats, Array]:
    """Return the rows' numbers by scope and cell, and their places among the `caveats`."""
    expected = [(segment, *cell) for segment in segments for cell in cells]
    if [(row["segment"], row["model"], row["metric"]) for row in rows] != expected:
        raise ValueError("some of its rows are missing or out of order")
    keys, shape = ("estimate", "low", "high", *further), (len(segments), len(cells))
    values = np.array([[row[key] for key in keys] for row in rows], float)
    places = [caveats.setdefault(tuple(row.get("caveats", ())), len(caveats)) for row in rows]
    return values.reshape(*shape, len(keys)), np.array(places, np.int32).reshape(shape)


def _as_first_released(stored: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1.0 wrote only rows, which show some of the settings."""
    by = tuple(stored["results"][-1]["segment"] or ())
    return dict.fromkeys(_SETTINGS) | {
        "label": "",
        "by": by,
        "slices": [by] if by else [],
        "baseline": next((row["baseline"] for row in stored["differences"]), None),
        "confidence_level": 0.95 if any(x["low"] is not None for x in stored["results"]) else None,
    }


def _with_additions(numbers: Numbers, stored: dict[str, Any]) -> Numbers:
    def traits(title: str) -> tuple[bool, float, float]:
        low, high = stored["metrics"][title]["range"]
        ends = -math.inf if low is None else float(low), math.inf if high is None else float(high)
        return bool(stored["metrics"][title]["greater_is_better"]), *ends

    df, side = stored["degrees_of_freedom"], len(stored.get("classes", ()))
    tables = stored.get("confusion_matrices", {})
    return replace(
        numbers,
        result_df=np.array(df["results"], float).reshape(numbers.estimates.shape[:2]),
        difference_df=np.array(df["differences"], float).reshape(numbers.differences.shape[:2]),
        traits={title: traits(title) for _, title in numbers.cells},
        periods=tuple(stored["about"]["periods"].items()),
        n_hidden=int(stored["about"]["n_hidden_segments"]),
        n_groups=stored["about"].get("n_groups"),
        classes=tuple(stored.get("classes", ())),
        confusions=tuple((model, np.reshape(x, (side, side))) for model, x in tables.items()),
    )
