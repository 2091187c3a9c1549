from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def margins(values: _Array, shares: _Array, rest: _Array, log_tails: _Array) -> _Array: ...
