"""The winner's score without the luck of selection: Tsamardinos's bootstrap of held-out rows.

Each resample picks a winner on the rows that it draws, and scores it on the others. That score is a
mean of the jackknife's pseudo-values, so no candidate is scored again. The resamples' own spread is
that of a third of the rows, so the interval takes its width from the winner's standard error.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.randomness import stream
from skevalopt._summaries import Spread
from skevalopt.model_selection._cv_results import (
    ask_refit,
    score_columns,
    score_names,
    split_scores,
)
from skevalopt.model_selection._fit_score import LONE
from skevalopt.model_selection._ranking import interval_ends
from skevalopt.model_selection._search._jackknife import deal_blocks, pseudo_values
from skevalopt.model_selection._search._pooling import is_pooled
from skevalopt.model_selection._search._predictions import KeptPredictions
from skevalopt.scoring import name_of, range_of
from skevalopt.stats import (
    Cause,
    ConfidenceInterval,
    caveats_of,
    held_out_variance,
    satterthwaite,
    warn_of,
    welch_df,
)

_RESAMPLES, _RESAMPLES_OF_A_CALLABLE = 2000, 1000
_FARTHEST = 8  # standard errors. Luck alone does not set two candidates so far apart.
_FEWEST_PERIODS = 3
# These two come from benchmarks/corrected_coverage.py.
_EXPLAINED = 0.5  # of the rows' noise in a few periods, which often differ less than the next will
_EARNED = 1 / 3  # of the winner's lead over the corrected score, as the lower end counts it
_FEW_UNITS, _FEW_DOMINANT = 10, 4


def corrected_interval(
    kept: KeptPredictions,
    results: Mapping[str, Any],
    name: str,
    rule: Any,
    winner: int,
    level: float,
    seed: int,
) -> ConfidenceInterval:
    """Correct the score called `name`. `rule` picks winners: a score's name, or a callable."""
    generator = stream(seed)
    names = score_names(results) if callable(rule) else {name, rule}
    if kept.is_forward and any(is_pooled(kept.scorer_of(x)[0], kept.pooled) for x in names):
        raise ValueError(
            "On splits that go forward in time, corrected_score needs each period's own score; "
            "search with pooled=False."
        )
    blocks = deal_blocks(kept, names, generator)
    if blocks.max() < 1:
        raise ValueError("corrected_score needs cv to hold out at least two rows, or two groups.")
    found = {each: pseudo_values(kept, each, blocks) for each in names}
    among = np.flatnonzero(np.isfinite(sum(values.sum(axis=1) for values in found.values())))
    if winner not in among:
        raise ValueError(
            "corrected_score needs the winner's score on every split, but a fit or a scorer "
            "failed. Search with error_score='raise' to see why."
        )
    own = found[name][winner]
    if kept.is_forward and len(kept.tests) >= _FEWEST_PERIODS:  # A period's luck is one draw.
        found = {each: split_scores(results, each) for each in names}
    n_units = found[name].shape[1]
    count = _RESAMPLES_OF_A_CALLABLE if callable(rule) else _RESAMPLES
    cells = generator.integers(n_units, size=(count, n_units)) + n_units * np.arange(count)[:, None]
    drawn = np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)
    drawn = drawn[(drawn == 0).any(axis=1)]
    picks = _picks(rule, found, drawn / n_units, results, among)
    picks = np.where(_are_contenders(found[name], winner)[picks], picks, winner)
    estimate = float(np.average(found[name][picks], axis=1, weights=drawn == 0).mean())

    of_rows, n_splits = own.var(ddof=1) / len(own), len(kept.tests)
    n_parts = np.count_nonzero(blocks >= 0) * n_splits / sum(map(len, kept.tests))
    is_alike = kept.is_forward or n_splits < 2  # What periods differ by is drift, and comes below.
    between = math.nan if is_alike else split_scores(results, name)[winner].var(ddof=1)
    df = float(satterthwaite(Spread.of(own - own.mean()), len(own))[0].clip(1, len(own) - 1))
    variance, df = held_out_variance(of_rows, df, between, n_splits, n_parts)
    if kept.is_forward and (n_periods := len(kept.tests)) > 1:
        # The next period has a level of its own, as far as the periods differ beyond their rows.
        spread = split_scores(results, name).var(axis=1, ddof=1)[picks].mean()
        drift = max(spread - _EXPLAINED * n_periods * of_rows, 0) * (1 + 1 / n_periods)
        if drift:
            df = float(welch_df([variance, drift], [df, n_periods - 1]))
        variance += drift
    scorer, error = kept.scorer_of(name)[0], math.sqrt(variance)
    estimate = float(np.clip(estimate, *(bounds := range_of(scorer))))
    # The winner may really be as far ahead as it looks, and is seldom behind all of its luck.
    luck, ends = (
        float(own.mean()) - estimate,
        partial(interval_ends, error=error, df=df, level=level, bounds=bounds),
    )
    low = min(ends(estimate + min(luck, _EARNED * luck))[0], estimate)
    high = ends(estimate + max(luck, 0))[1]
    caveats = _caveats(own, kept.groups is not None and not kept.is_forward)
    return ConfidenceInterval(
        metric=f"Corrected {name_of(scorer) if name == LONE else name}",
        estimate=estimate,
        low=low,
        high=high,
        standard_error=error,
        confidence_level=level,
        method="analytic",
        method_name="Student's t, with a bootstrap's correction for selection",
        caveats=warn_of(caveats, "The corrected score's interval"),
    )


def _picks(
    rule: Any, found: dict[str, Floats], bags: Floats, results: Mapping[str, Any], among: Array
) -> Array:
    """Return the winner for each row of `bags`, which gives the blocks their weights."""
    if not callable(rule):
        return among[(bags @ found[rule][among].T).argmax(axis=1)]
    picks = []
    for bag in bags:
        moved = dict(results)
        for name, values in found.items():
            shifts = values @ bag - values.mean(axis=1)
            moved |= score_columns(split_scores(results, name) + shifts[:, None], "test", name)
        picks.append(ask_refit(rule, moved, among))
    return np.array(picks)


def _are_contenders(values: Floats, winner: int) -> Array:
    """Say which candidates are close enough to the winner to bear on its luck.

    One whose score a single wild prediction has ruined wins the resamples that lack that row, and
    is then scored on it. That says nothing about the winner.
    """
    means, error = values.mean(axis=1), values[winner].std(ddof=1) / np.sqrt(values.shape[1])
    return means >= means[winner] - _FARTHEST * error


def _caveats(values: Floats, is_grouped: bool) -> tuple[str, ...]:
    """Judge the interval by what the blocks add to the winner's score."""
    if len(values) < _FEW_UNITS:
        return caveats_of(Cause.FEW_GROUPS if is_grouped else Cause.FEW_ROWS, len(values))
    if np.ptp(values) <= 1e-9 * abs(values).max():
        return caveats_of(Cause.NO_SPREAD)
    if Spread.of(values - values.mean()).dominant_count[0] < min(_FEW_DOMINANT, len(values) / 8):
        return caveats_of(Cause.LONG_TAIL)
    return ()
