from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

def aligned_zeros(*shape: int) -> NDArray[Any]: ...
def shorten(scale: NDArray[Any]) -> None: ...

class Descent:
    elapsed: float
    def __init__(
        self,
        X: Any,
        targets: NDArray[Any],
        weights: NDArray[Any] | None,
        offsets: NDArray[Any] | None,
        order: NDArray[Any],
        loss: Mapping[str, float],
        l2: float,
        l1: float,
        strengths: NDArray[Any] | None,
        rule_name: str,
        scale: NDArray[Any],
        shift: NDArray[Any],
        state: NDArray[Any],
        averaging: bool,
        basis: NDArray[Any] | None,
        active: NDArray[Any] | None,
        sum_batch: Callable[[NDArray[Any]], tuple[float, NDArray[Any]]] | None,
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
    def pay(self, rule: Mapping[str, float], owed: NDArray[Any]) -> None: ...
