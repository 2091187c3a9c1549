from typing import Any

from numpy.typing import NDArray

def curvature(pair: NDArray[Any]) -> tuple[float, float]: ...
def step(
    pairs: NDArray[Any], history: list[tuple[int, float, float]], gradient: NDArray[Any]
) -> NDArray[Any]: ...
