from typing import Any

from numpy.typing import NDArray

def minimise(
    matrix: NDArray[Any],
    thresholds: NDArray[Any],
    point: NDArray[Any],
    slopes: NDArray[Any],
    enough: float,
) -> None: ...
