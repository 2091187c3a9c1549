from typing import Any

import numpy as np
from numpy.typing import NDArray

def count_parts(parts: NDArray[np.int32], counts: NDArray[np.int64]) -> None: ...
def scatter(
    values: NDArray[Any], parts: NDArray[np.int32], cursors: NDArray[np.int64], out: NDArray[Any]
) -> None: ...
def count_below(
    values: NDArray[np.float64], edges: NDArray[np.float64], out: NDArray[np.int32]
) -> None: ...
def hash_texts(
    text: NDArray[np.uint8], offsets: NDArray[np.int64], out: NDArray[np.uint64]
) -> None: ...
