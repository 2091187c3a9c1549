from typing import Any

from numpy.typing import ArrayLike, NDArray

class Features:
    def __init__(self, X: Any, inverses: NDArray[Any], means: NDArray[Any] | None) -> None: ...

class Dual:
    def __init__(
        self,
        features: Features,
        weights: NDArray[Any],
        centre: ArrayLike,
        low: ArrayLike,
        high: ArrayLike,
        width: float,
        softness: float,
        is_logistic: bool,
        intercept: float,
    ) -> None: ...
    def epoch(self, reads_all: bool, margin: float) -> float: ...
    def model(self) -> tuple[NDArray[Any], float]: ...
    def measure(self) -> tuple[float, float, float]: ...
