from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

def dense_sums(
    X: Any,
    weights: NDArray[Any] | None,
    origin: NDArray[Any],
    bounds: NDArray[Any] | None,
    start: int,
    stop: int,
) -> NDArray[Any]: ...
def add_sparse_sums(
    X: Any,
    weights: NDArray[Any] | None,
    bounds: NDArray[Any] | None,
    sums: NDArray[Any],
    start: int,
    stop: int,
) -> None: ...
def has_repeats(X: Any) -> bool: ...
def from_sums(
    weight: NDArray[Any] | float, origin: NDArray[Any], sums: NDArray[Any]
) -> NDArray[Any]: ...
def spreads(
    weight: NDArray[Any] | float,
    mean: NDArray[Any],
    variance: NDArray[Any],
    reach: NDArray[Any],
    origin: NDArray[Any],
    ties: NDArray[Any],
    baseline_share: float,
) -> NDArray[Any]: ...
def merge(
    weight: NDArray[Any] | float,
    earlier: Sequence[NDArray[Any]],
    later_weight: NDArray[Any] | float,
    later: Sequence[NDArray[Any]],
) -> NDArray[Any]: ...
