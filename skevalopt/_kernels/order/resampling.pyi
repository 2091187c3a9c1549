from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

LANES: int
BLOCKS: int

def add_cells(
    cells: _Array, values: _Array, units: _Array, seed: int, first: int, out: _Array,
    leave_out: bool = False,
) -> None: ...  # fmt: skip
def sweep_blocks(
    cells: _Array, values: _Array | None, units: _Array, bounds: _Array, precision: bool,
    seed: int, first: int, leave_out: bool, out: _Array,
) -> None: ...  # fmt: skip
def sweep_pieces(
    cells: _Array, values: _Array | None, units: _Array, bounds: _Array, replicates: _Array,
    seed: int, leave_out: bool, out: _Array,
) -> None: ...  # fmt: skip
