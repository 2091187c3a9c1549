"""Names of columns, classes and models: how they are compared, and quoted in messages."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

_NAMES_SHOWN = 12
_PLAIN_NUMBER = re.compile(r"-?\d*\.?\d+", re.ASCII)


def fold_name(name: str) -> str:
    """Return a name without its case and stray spaces."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split()).casefold()


def likeness(name: str) -> Any:
    """Return what names share that differ only in case, spaces, end marks or trailing zeros."""
    folded = fold_name(name).strip(".,;:!'\" ")
    return Decimal(name) if _PLAIN_NUMBER.fullmatch(name) else folded or name


def list_names(names: Sequence[Any]) -> str:
    """Quote the first few names, for a message."""
    shown = ", ".join(repr(name)[:60] for name in names[:_NAMES_SHOWN])
    return shown + (f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else "")


def model_key(position: int) -> str:
    """Return the key of a model's column. Users' column names never serve as keys."""
    return f"model{position}"


def first_line(error: BaseException) -> str:
    """Return the gist of another library's message."""
    return str(error).strip().partition("\n")[0].rstrip(". ")[:300]
