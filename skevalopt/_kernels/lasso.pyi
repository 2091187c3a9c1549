from typing import Any

from numpy.typing import NDArray

def sweep(
    matrix: NDArray[Any],
    thresholds: NDArray[Any],
    point: NDArray[Any],
    slopes: NDArray[Any],
    most_sweeps: int,
    enough: float,
) -> float: ...
