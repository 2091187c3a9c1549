from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

LANES: int

def add_cells(
    cells: _Array, values: _Array, units: _Array, seed: int, first: int, out: _Array
) -> None: ...
def sweep_areas(
    cells: _Array,
    values: _Array | None,
    units: _Array,
    precision: bool,
    seed: int,
    first: int,
    state: _Array,
) -> None: ...
