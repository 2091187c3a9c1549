from typing import Any

from numpy.typing import NDArray

def minimise(
    matrix: NDArray[Any],
    thresholds: NDArray[Any],
    point: NDArray[Any],
    slopes: NDArray[Any],
    enough: float,
) -> None: ...
def penalty_sums(
    params: NDArray[Any], gradient: NDArray[Any], ridge: NDArray[Any], lasso: NDArray[Any] | None
) -> tuple[float, float, float, float]: ...

class SparseColumns:
    def __init__(self, X: Any, columns: NDArray[Any], scale: NDArray[Any]) -> None: ...
    def multiply(self, params: NDArray[Any]) -> NDArray[Any]: ...
    def newton_step(
        self,
        slopes: NDArray[Any],
        curvatures: NDArray[Any],
        ridge: NDArray[Any],
        lasso: NDArray[Any],
        params: NDArray[Any],
        has_intercept: bool,
        share: float,
        enough: float,
        most_sweeps: int,
    ) -> tuple[NDArray[Any], NDArray[Any]]: ...
