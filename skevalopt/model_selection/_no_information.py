"""The score of a model whose predictions have nothing to do with the targets."""

from typing import Any

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt._base.randomness import stream
from skevalopt.model_selection._rows import codes_of
from skevalopt.model_selection._scorers import Replay
from skevalopt.scoring import reads_only_predictions, takes_weights

MAX_PAIRS = 1_000_000
# A scorer that calls the model itself needs a row of X, and a prediction, for every pair.
MAX_PREDICTED_PAIRS = 40_000


def no_information_score(replay: Replay, scorer: Any, y: Array, n_classes: int) -> float:
    """Score all pairings of a target with a prediction or, past a limit, a balanced sample."""
    n_rows = len(y)
    rows = np.arange(n_rows)
    limit = MAX_PAIRS if reads_only_predictions(scorer) else MAX_PREDICTED_PAIRS
    limit = min(limit, 10 * MAX_PAIRS // max(n_classes, 1))  # A pair holds a score for each class.
    if takes_weights(scorer) and y.size == n_rows:
        # Equal targets pair alike, so one of each, weighted by its count, stands for all.
        _, examples, counts = np.unique(codes_of(y, "y"), return_index=True, return_counts=True)
        if len(examples) * n_rows <= max(limit, 4 * n_rows):
            return replay.score_rows(
                scorer,
                np.tile(rows, len(examples)),
                targets=np.repeat(examples, n_rows),
                weights=np.repeat(counts / n_rows, n_rows),
            )
    # All rotations of a shuffled order give all pairings; fewer still use each row equally often.
    generator = stream(0)
    order = generator.permutation(n_rows)
    shifts = generator.permutation(n_rows)[: max(1, limit // n_rows)]
    targets = order[(rows + shifts[:, None]) % n_rows].ravel()
    return replay.score_rows(scorer, np.tile(order, len(shifts)), targets=targets)
