from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class Sorter:
    entries: _Array
    payload: _Array | None
    n_buckets: int
    n_nonnegative_buckets: int
    def __init__(
        self,
        labels: _Array,
        positive: int,
        scores: _Array,
        weights: _Array | None,
        keep_rows: bool,
        splitters: _Array | None,
    ) -> None: ...
    def count(self, start: int, stop: int) -> _Array | None: ...
    def scatter(self, start: int, stop: int, starts: _Array) -> None: ...
    def fill(self) -> list[int] | None: ...
    def copy_run(
        self, start: int, stop: int, is_reversed: bool, low: float, high: float
    ) -> bool: ...
    def sort(self, bounds: list[int]) -> tuple[float, float, int]: ...

def sort_scopes(is_positive: _Array, scores: _Array, bounds: _Array) -> tuple[_Array, ...]: ...
