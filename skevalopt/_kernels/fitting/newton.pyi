from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

class Newton:
    def __init__(
        self,
        columns: NDArray[Any],
        targets: NDArray[Any],
        weights: NDArray[Any],
        offsets: NDArray[Any] | None,
        loss: Mapping[str, float],
        ridge: NDArray[Any],
        lasso: NDArray[Any] | None,
    ) -> None: ...
    def run(
        self, params: NDArray[Any], constant: float, tol: float, least: float, max_iter: int
    ) -> tuple[list[float], bool]: ...
