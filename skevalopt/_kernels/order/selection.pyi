from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def select(values: _Array, weights: _Array | None, bounds: _Array, depths: _Array) -> _Array: ...
def bracket(
    values: _Array, weights: _Array | None, low: float, high: float
) -> tuple[float, _Array]: ...
