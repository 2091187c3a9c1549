from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

WINDOW_LOW: int
WINDOW_WIDTH: int

def count_window(
    y_true: _Array, y_pred: _Array, weights: _Array | None, whole: bool, start: int, stop: int
) -> tuple[_Array, int]: ...
def add_pairs(
    true: _Array, predicted: _Array, weights: _Array | None, out: _Array, dense: bool
) -> None: ...
def class_totals(table: _Array) -> _Array: ...
