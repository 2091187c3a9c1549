from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

class Stepper:
    n_slots: int
    adapts: bool
    def __init__(self, name: str) -> None: ...
    def step(
        self,
        rule: Mapping[str, float],
        rate: float,
        params: NDArray[Any],
        gradient: NDArray[Any],
        slots: NDArray[Any],
        start: int,
        stop: int,
    ) -> None: ...

def are_finite(params: NDArray[Any], gradient: NDArray[Any], start: int, stop: int) -> bool: ...
