from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def add_rows(
    bins: _Array, firsts: _Array, strata: _Array, values: _Array, conditions: _Array, start: int,
    stop: int, out: _Array,
) -> None: ...  # fmt: skip
