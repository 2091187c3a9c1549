from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

LOSSES: dict[str, int]

def aligned_zeros(*shape: int) -> NDArray[Any]: ...
def shorten(scale: NDArray[Any]) -> None: ...

class Descent:
    def __init__(
        self,
        X: Any,
        targets: NDArray[Any],
        weights: NDArray[Any] | None,
        order: NDArray[Any],
        loss: Mapping[str, float],
        l2: float,
        l1: float,
        rule_kind: int,
        scale: NDArray[Any],
        shift: NDArray[Any],
        state: NDArray[Any],
        averaging: bool,
        basis: NDArray[Any] | None,
        active: NDArray[Any] | None,
    ) -> None: ...
    def run(
        self,
        rule: Mapping[str, float],
        schedule: Mapping[str, float],
        counts: Mapping[str, int],
        n_epochs: int,
        batch_size: int,
        even_batches: bool,
        average_from: int,
        seed: int | None,
        ceiling: float,
    ) -> tuple[NDArray[Any], dict[str, float], dict[str, int]]: ...
    def objective(self) -> float: ...
    def null_objective(self) -> float: ...
