"""The winner's score without the luck of selection: Tsamardinos's bootstrap of held-out rows.

Each resample picks a winner on the rows that it draws, and scores it on the others. A resample's
score is a mean of the jackknife's pseudo-values, so no candidate is scored again.
"""

from collections.abc import Mapping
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
from skevalopt.model_selection._search._jackknife import deal_blocks, pseudo_values
from skevalopt.model_selection._search._predictions import KeptPredictions
from skevalopt.scoring import range_of
from skevalopt.stats import ConfidenceInterval, warn_of

_RESAMPLES, _RESAMPLES_OF_A_CALLABLE = 4000, 1000
_FARTHEST = 8  # standard errors. Luck alone does not set two candidates so far apart.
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
    n_blocks, count = blocks.max() + 1, _RESAMPLES_OF_A_CALLABLE if callable(rule) else _RESAMPLES
    drawn = generator.multinomial(n_blocks, np.full(n_blocks, 1 / n_blocks), count)
    drawn = drawn[(drawn == 0).any(axis=1)]
    picks = np.array([_pick(rule, found, bag / n_blocks, results, among) for bag in drawn])
    picks = np.where(_are_contenders(found[name], winner)[picks], picks, winner)
    scores = np.average(found[name][picks], axis=1, weights=drawn == 0)

    scorer, tail = kept.scorer_of(name)[0], (1 - level) / 2
    numbers = np.clip([scores.mean(), *np.quantile(scores, [tail, 1 - tail])], *range_of(scorer))
    caveats = _caveats(found[name][winner], kept.groups is not None)
    return ConfidenceInterval(
        metric=f"Corrected {name}",
        estimate=float(numbers[0]),
        low=float(numbers[1]),
        high=float(numbers[2]),
        standard_error=float(scores.std()),
        confidence_level=level,
        method="percentile",
        caveats=warn_of(caveats, "The corrected score's interval"),
    )


def _pick(
    rule: Any, found: dict[str, Floats], bag: Floats, results: Mapping[str, Any], among: Array
) -> int:
    """Return the winner when the blocks have the weights in `bag`."""
    if not callable(rule):
        return int(among[(found[rule] @ bag)[among].argmax()])
    moved = dict(results)
    for name, values in found.items():
        shifts = values @ bag - values.mean(axis=1)
        moved |= score_columns(split_scores(results, name) + shifts[:, None], "test", name)
    return ask_refit(rule, moved, among)


def _are_contenders(values: Floats, winner: int) -> Array:
    """Say which candidates are close enough to the winner to bear on its luck.

    One whose score a single wild prediction has ruined wins the resamples that lack that row, and
    is then scored on it. That says nothing about the winner.
    """
    means, error = values.mean(axis=1), values[winner].std(ddof=1) / np.sqrt(values.shape[1])
    return means >= means[winner] - _FARTHEST * error


def _caveats(values: Floats, is_grouped: bool) -> tuple[str, ...]:
    """Judge the interval by what the blocks add to the winner's score."""
    units = "groups" if is_grouped else "rows"
    if len(values) < _FEW_UNITS:
        return (f"Only {len(values)} {units} were held out; collect more.",)
    if np.ptp(values) <= 1e-9 * abs(values).max():
        return (f"The {units} show no spread to judge the error by; collect more.",)
    if Spread.of(values - values.mean()).dominant_count[0] < min(_FEW_DOMINANT, len(values) / 8):
        return (f"A few {units} make most of the winner's error; collect more.",)
    return ()
