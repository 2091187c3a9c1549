"""Why an interval or a test may not hold its level, as a code and as a sentence.

The limits here come from `benchmarks/interval_coverage.py`: with them, at most 7% of its runs are
wrong without a caveat, and at most 5% of the ordinary ones have a caveat.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.warn import warn
from skevalopt._summaries import Statistic
from skevalopt.stats._sample import Sample, Sizes

_FEW_OF_A_CLASS, _FEW_GROUPS, _FEW_ROWS, _FEW_DF = 10, 10, 20, 15
# A long tail often hides its largest values, and then only looks a little heavy. So these higher
# degrees of freedom are too few from this kurtosis on. A ratio of two losses hides more.
_LONG_TAIL, _LONG_TAIL_OF_RATIO, _VERY_LONG_TAIL = (35, 12), (50, 9), (100, 60)


class UnreliableResultWarning(UserWarning):
    """An interval or a test may not hold its level on these data. Its ``caveats`` say why."""


class Cause(IntEnum):
    """Of several causes that apply, a result names the first."""

    NONE = 0
    EXTREME = 1
    FEW_POSITIVES = 2
    FEW_NEGATIVES = 3
    FEW_ROWS = 4
    FEW_GROUPS = 5
    LARGE_GROUPS = 6
    HEAVY_WEIGHTS = 7
    BUNCHED_POSITIVES = 8
    BUNCHED_NEGATIVES = 9
    RARE_CLASSES = 10
    NO_SPREAD = 11
    HEAVY_ROWS = 12
    HEAVY_GROUPS = 13
    FEW_DIFFERENCES = 14
    ERRATIC = 15


_SENTENCES = {
    Cause.EXTREME: "No sample shows how far an extreme can go; judge by a mean or a quantile.",
    Cause.FEW_POSITIVES: "Only {n} positive{s}; merge segments or collect more.",
    Cause.FEW_NEGATIVES: "Only {n} negative{s}; merge segments or collect more.",
    Cause.FEW_ROWS: "Only {n} row{s}; merge segments or collect more.",
    Cause.FEW_GROUPS: "Only {n} group{s}; collect more, or split them into independent parts.",
    Cause.LARGE_GROUPS: "A few large groups dominate; judge them apart, or cap the rows a group.",
    Cause.HEAVY_WEIGHTS: "A few rows' weights dominate; cap the weights or collect more rows.",
    Cause.BUNCHED_POSITIVES: "A few groups or weights hold most positives; collect more of them.",
    Cause.BUNCHED_NEGATIVES: "A few groups or weights hold most negatives; collect more of them.",
    Cause.RARE_CLASSES: "Fewer than 5 rows in {n} of the classes; merge those or collect more.",
    Cause.NO_SPREAD: "The rows show no spread to judge the error by; collect more.",
    Cause.HEAVY_ROWS: (
        "A few extreme rows dominate the error; collect more, or use a metric that outliers move "
        "less."
    ),
    Cause.HEAVY_GROUPS: "A few extreme groups dominate the error; collect more groups.",
    Cause.FEW_DIFFERENCES: "A few rows or groups make most of the difference; collect more.",
    Cause.ERRATIC: "The metric jumps between resamples; collect more, or use a smoother metric.",
}


Check = tuple[Cause, Any, Any]  # The scopes where the cause applies, and their counts.


def check_sizes(sample: Sample, classes: dict[str, Sizes], is_drawn: bool) -> Iterator[Check]:
    """Look for too few units, in all or of a class. A bootstrap needs as many groups as rows."""
    units, few, heavy = sample.whole.units, Cause.FEW_ROWS, Cause.HEAVY_WEIGHTS
    if sample.is_clustered:
        few, heavy = Cause.FEW_GROUPS, Cause.LARGE_GROUPS
    fewest = _FEW_GROUPS if sample.is_clustered and not is_drawn else _FEW_ROWS
    yield few, units.count < fewest, units.count
    yield heavy, units.dominant_count < np.minimum(_FEW_GROUPS, units.count / 2), 0
    for name, sizes in classes.items():
        yield Cause[f"FEW_{name.upper()}"], sizes.rows.count < _FEW_OF_A_CLASS, sizes.rows.count
        is_bunched = sizes.units.effective_size < np.minimum(_FEW_OF_A_CLASS, units.count / 2)
        yield Cause[f"BUNCHED_{name.upper()}"], is_bunched, 0


def check_tails(sample: Sample, statistic: Statistic, df: Floats, is_paired: bool) -> Check:
    """Look for a variance that a few units dominate, by its degrees of freedom."""
    units = sample.whole.units
    if sample.is_clustered:
        cause, applies = Cause.HEAVY_GROUPS, df < np.minimum(0.8 * _FEW_DF, units.count / 4)
    else:
        cause, applies = Cause.HEAVY_ROWS, df < np.minimum(_FEW_DF, units.count / 2)
    # With two classes, a high kurtosis comes from the rarer one and not from a long tail.
    if not sample.is_clustered and statistic.positive is None and not is_paired:
        unweighted = df * units.count / units.dominant_count
        kurtosis = 1 + 2 * units.count / unweighted
        first = _LONG_TAIL_OF_RATIO if statistic.cancels else _LONG_TAIL
        for most_df, least_kurtosis in first, _VERY_LONG_TAIL:
            applies |= (unweighted < most_df) & (kurtosis > least_kurtosis)
    return Cause.FEW_DIFFERENCES if is_paired else cause, applies, 0


def first_cause(checks: Iterable[Check], is_defined: Array) -> dict[str, Floats]:
    """Return each defined result's first cause, and the count that its sentence gives."""
    causes, counts = np.zeros((2, len(is_defined)))
    for cause, applies, count in sorted(checks, key=lambda check: -check[0]):
        if (applies := applies & is_defined).any():
            causes, counts = np.where(applies, cause, causes), np.where(applies, count, counts)
    return {"cause": causes, "cause_count": counts}


def caveats_of(cause: float, count: float) -> tuple[str, ...]:
    """Return the sentences of a result."""
    if not cause > 0:
        return ()
    sentence = _SENTENCES[Cause(int(cause))].format(n=f"{count:,.0f}", s="" if count == 1 else "s")
    return (sentence.replace("Only 0 ", "No "),)


def warn_of(caveats: tuple[str, ...], subject: str) -> tuple[str, ...]:
    """Give the warning that goes with any caveats, and return them."""
    if caveats:
        warn(f"{subject} may not hold its level. {' '.join(caveats)}", UnreliableResultWarning)
    return caveats


def describe_caveats(caveats: Iterable[str]) -> str:
    """Return the lines that a printed result ends with."""
    return "".join(f"\n  Caveat: {sentence}" for sentence in caveats)
