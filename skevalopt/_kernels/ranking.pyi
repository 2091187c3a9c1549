from enum import IntEnum
from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

class Sum(IntEnum):
    WEIGHTS = 0
    ROC_AREA = 1
    PRECISION_AREA = 2
    PRECISION_SLOPES = 3

class Levels:
    def sweep(self, kind: Sum, tp: Any = 0.0, fp: Any = 0.0, scale: Any = 1.0) -> Any: ...
    def write(self, positives: _Array, negatives: _Array) -> None: ...
    def steps(self, n_levels: int, *tp_fp_scale: Any) -> _Array: ...

class LevelTable(Levels):
    def __init__(self, positives: _Array, negatives: _Array, bounds: Any = None) -> None: ...

class SortedRows(Levels):
    def __init__(
        self, entries: _Array, weights: _Array | None, negative: bool, bounds: Any = None
    ) -> None: ...
    def write_thresholds(self, out: _Array) -> None: ...
    def cells(self, first_level: int) -> _Array: ...
    def influence(self, kind: Sum, tie: Any, *constants: Any) -> _Array: ...

def upper_hull(x: _Array, y: _Array) -> _Array: ...
