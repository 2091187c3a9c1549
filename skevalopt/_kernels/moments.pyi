from typing import Any

from numpy.typing import NDArray

def dense_sums(
    X: Any, weights: NDArray[Any] | None, origin: NDArray[Any], start: int, stop: int
) -> NDArray[Any]: ...
def add_sparse_sums(
    X: Any, weights: NDArray[Any] | None, sums: NDArray[Any], start: int, stop: int
) -> None: ...
def full_columns(X: Any) -> NDArray[Any]: ...
