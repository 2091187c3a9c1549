"""A text file's bytes, decompressed as they are read, and the ways in which that can fail."""

import bz2
import io
import lzma
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from skevalopt.offline._libraries import pa
from skevalopt.offline._names import first_line

COMPRESSIONS: dict[str, Callable[[Any], Any]] = {
    ".gz": lambda file: pa.CompressedInputStream(file, "gzip"),
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
NAME_THE_ENCODING = "name its encoding, such as --encoding cp1252 or --encoding utf-16"


def decompressor(path: str) -> Callable[[Any], Any] | None:
    """Return what opens the file's compression, by its suffix."""
    return COMPRESSIONS.get(os.path.splitext(path)[1].lower())


@contextmanager
def open_bytes(path: str, encoding: str | None) -> Iterator[Any]:
    """Provide the bytes, and name the file in any error from reading or decoding them."""
    with pa.OSFile(os.fsencode(path)) as file:
        try:
            yield (decompressor(path) or (lambda plain: plain))(file)
        except UnicodeError as error:
            problem = f"{path} is not {encoding or 'UTF-8'} text; {NAME_THE_ENCODING}."
            raise ValueError(problem) from error
        except (EOFError, OSError, lzma.LZMAError) as error:
            if getattr(error, "filename", None) or getattr(error, "errno", None):
                raise  # The system's own, such as a full disk.
            raise ValueError(
                f"{path} is cut off or damaged ({first_line(error)}); copy or export it again."
            ) from error


@contextmanager
def open_text(path: str, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """Provide the text. In UTF-8, bad bytes count only in the columns that are read."""
    with open_bytes(path, encoding) as raw:
        yield io.TextIOWrapper(
            raw, encoding or "utf-8", "strict" if encoding else "surrogateescape"
        )
