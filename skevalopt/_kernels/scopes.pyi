from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]
_Column = _Array | None

def add_values(
    cells: _Column, values: _Column, weights: _Column, bounds: _Array, out: _Array
) -> None: ...
def add_slopes(
    cells: _Column, values: _Column, bounds: _Array, slopes: _Array, out: _Array
) -> None: ...
def power_sums(values: _Array, bounds: _Array) -> _Array: ...
