"""Which scores are taken on the predictions of several splits together, and of which splits."""

from itertools import pairwise
from typing import Any

import numpy as np

from skevalopt.model_selection._rows import TestSets, all_rows
from skevalopt.scoring import needs_several_rows


def is_pooled(scorer: Any, pooled: bool | str) -> bool:
    """`pooled` is the user's option, which is "auto" here only if the test sets are single rows."""
    return needs_several_rows(scorer) if pooled == "auto" else bool(pooled)


def repeats_of(tests: TestSets, n_rows: int) -> list[range]:
    """Cut the splits into runs that hold out no row twice."""
    if np.bincount(all_rows(tests)).max(initial=0) <= 1:
        return [range(len(tests))]
    starts, last_tested = [0], np.full(n_rows, -1)
    for at, rows in enumerate(tests):
        if (last_tested[rows] >= starts[-1]).any():
            starts.append(at)
        last_tested[rows] = at
    return [range(*ends) for ends in pairwise([*starts, len(tests)])]


def pools_of(tests: TestSets, n_rows: int) -> list[range]:
    """Return the repeats, if all cover the same rows. Splits drawn at random make one pool."""
    if len(repeats := repeats_of(tests, n_rows)) == 1:
        return repeats
    first, *others = (np.sort(all_rows(tests[own.start : own.stop])) for own in repeats)
    return repeats if all(np.array_equal(first, rows) for rows in others) else [range(len(tests))]
