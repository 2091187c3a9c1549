from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def hash_wholes(values: _Array, is_signed: bool, out: _Array) -> None: ...
def hash_texts(text: _Array, offsets: _Array, out: _Array, has_variants: _Array) -> None: ...
