from typing import Any

from numpy.typing import NDArray

def gather(table: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]: ...
def exchange(
    table: NDArray[Any], rows: NDArray[Any], fields: NDArray[Any], log: list[Any]
) -> None: ...
