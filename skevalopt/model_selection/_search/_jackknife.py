"""What each block of held-out rows adds to each candidate's mean score over the splits.

Pooling the splits' predictions would mix the scales of different fits. So the rows are dealt into
blocks, and a jackknife turns the mean over the splits into a mean over the blocks.
"""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from numpy.random import Generator

from skevalopt._base.arrays import Floats
from skevalopt.model_selection._fit_score import call_scorer
from skevalopt.model_selection._rows import Rows, group_numbers, has_rows
from skevalopt.model_selection._search._predictions import KeptPredictions, check_reads_predictions
from skevalopt.scoring import influence_of

# With 128 blocks, a standard error has 6% of noise. Without influence values, each block costs a
# scoring for each time that a row is held out.
_LINEAR_BLOCKS, _MOST_BLOCKS, _FEWEST_BLOCKS, _SCORINGS = 512, 128, 32, 1280


def deal_blocks(kept: KeptPredictions, names: Iterable[str], generator: Generator) -> Rows:
    """Return each row's block, or -1 if it was never held out. A group lies in one block."""
    n_rows = kept.n_rows
    groups = None if kept.is_forward else kept.groups
    units = np.arange(n_rows) if groups is None else group_numbers(groups, n_rows)
    first_split = np.full(units.max() + 1, -1)
    for split, rows in reversed(list(enumerate(kept.tests))):
        first_split[units[rows]] = split
    held = generator.permutation(np.flatnonzero(first_split >= 0))
    # A block within one split costs one scoring.
    held = held[np.argsort(first_split[held], kind="stable")]
    times = sum(map(len, kept.tests)) / np.count_nonzero(first_split[units] >= 0)
    count = int(np.clip(_SCORINGS / times, _FEWEST_BLOCKS, _MOST_BLOCKS))
    is_linear = groups is None and all(_has_influence(kept, name) for name in names)
    count = min(len(held), _LINEAR_BLOCKS if is_linear else count)
    blocks = np.full(len(first_split), -1)
    blocks[held] = np.arange(len(held)) * count // len(held)
    return blocks[units]


def _has_influence(kept: KeptPredictions, name: str) -> bool:
    scorer, metadata = kept.scorer_of(name)
    kept = kept.as_scored_by(scorer)
    with warnings.catch_warnings(action="ignore"):
        return all(
            influence_of(scorer, model, None, *kept.arguments(metadata, 0, None))
            for _, model in islice(kept.models(0), 1)
        )


def pseudo_values(kept: KeptPredictions, name: str, blocks: Rows) -> Floats:
    """Return a value for each candidate and block, whose mean is the candidate's mean score.

    Without a block, a split counts by the share of its weight that is left, and not at all if its
    score is undefined. So a split of one row, one group or one positive shows its variance too.
    """
    scorer, metadata = kept.scorer_of(name)
    check_reads_predictions(scorer, "corrected_score", "Search with")
    kept = kept.as_scored_by(scorer)
    weights = metadata.get("sample_weight")
    weights = np.asarray(weights, float) if has_rows(weights, kept.n_rows) else np.ones(kept.n_rows)
    n_blocks, means = blocks.max() + 1, np.zeros((kept.n_candidates, 1))
    totals, shares = np.zeros((2, kept.n_candidates, n_blocks))
    for split, rows in enumerate(kept.tests):
        share = 1 - np.bincount(blocks[rows], weights[rows], n_blocks) / weights[rows].sum()
        share[share < 1e-12] = 0
        with warnings.catch_warnings(action="ignore"):  # Some rows alone may lack a class.
            whole, left = _scores_without(kept, scorer, metadata, split, blocks[rows], share)
        means[:, 0] += whole / len(kept.tests)
        counts = np.where(np.isfinite(left), share, 0)
        totals += counts * np.where(counts, left, 0)
        shares += counts
    without = np.divide(totals, shares, out=np.repeat(means, n_blocks, 1), where=shares > 0)
    return means + (n_blocks - 1) * (without.mean(axis=1, keepdims=True) - without)


def _scores_without(
    kept: KeptPredictions,
    scorer: Any,
    metadata: Mapping[str, Any],
    split: int,
    blocks: Rows,
    share: Floats,
) -> tuple[Floats, Floats]:
    """Return the scores on a split, and those without each block, which leaves it this share."""
    whole = np.full(kept.n_candidates, np.nan)
    changes = np.zeros((kept.n_candidates, len(share)))
    present, unknown = np.flatnonzero((share > 0) & (share < 1)), {}
    truth, own = kept.arguments(metadata, split, None)
    # Influence values spare a scoring for each block, but only hold while the blocks are small.
    is_linear = share[present].min(initial=1) > 0.75 and len(present) > 1
    for candidate, model in kept.models(split):
        if is_linear and (found := influence_of(scorer, model, None, truth, own)):
            whole[candidate] = found[0]
            changes[candidate, present] = -np.bincount(blocks, found[1])[present] / share[present]
        else:
            unknown[candidate] = model

    def scores_on(places: Rows | None) -> Floats:
        scores, arguments = np.full(len(unknown), np.nan), kept.arguments(metadata, split, places)
        for at, model in enumerate(unknown.values()):
            with suppress(Exception):
                scores[at] = call_scorer(scorer, model, places, *arguments)
        return scores

    if unknown:
        whole[list(unknown)] = base = scores_on(None)
        for block in present:
            changes[list(unknown), block] = scores_on(np.flatnonzero(blocks != block)) - base
    return whole, whole[:, None] + changes
