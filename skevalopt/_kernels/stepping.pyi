from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

RULES: dict[str, int]

def slots_of(kind: int) -> int: ...
def step(
    rule: Mapping[str, float],
    rate: float,
    params: NDArray[Any],
    gradient: NDArray[Any],
    slots: NDArray[Any],
    start: int,
    stop: int,
) -> None: ...
