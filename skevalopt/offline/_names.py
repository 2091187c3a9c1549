"""Names of columns, classes and models: how they are compared, and quoted in messages."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

_NAMES_SHOWN = 12
_TRUTH_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_WHOLE_NUMBER = re.compile(r"\+?(-?[1-9]\d*)(?:[.,]0*)?|[+-]?(0)(?:[.,]0*)?")
_SCIENTIFIC = re.compile(r"[+-]?\d\.\d+[eE][+-]?\d{1,2}")


def fold_name(name: str) -> str:
    """Return a name without its case and stray spaces."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split()).casefold()


def list_names(names: Sequence[Any]) -> str:
    """Quote the first few names, for a message."""
    shown = ", ".join(repr(name)[:60] for name in names[:_NAMES_SHOWN])
    return shown + (f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else "")


def class_key(text: str) -> str:
    """Return one spelling for all the ways to write a class: 1, 1.0, +1, TRUE and yes."""
    text = text.strip()
    if _SCIENTIFIC.fullmatch(text) and float(text).is_integer():  # As np.savetxt writes 0 and 1.
        return str(int(float(text)))
    if number := _WHOLE_NUMBER.fullmatch(text.replace("\N{MINUS SIGN}", "-")):
        return number[1] or number[2]
    return _TRUTH_WORDS.get(text.casefold(), text)


def model_key(position: int) -> str:
    """Return the key of a model's column. Users' column names never serve as keys."""
    return f"model{position}"


def first_line(error: BaseException) -> str:
    """Return the gist of another library's message."""
    return str(error).strip().partition("\n")[0].rstrip(". ")[:300]
