"""Temporary folders, and files that are replaced in one step."""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_STREAMS = "/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield a folder that goes away with the block, and explain a full disk."""
    with tempfile.TemporaryDirectory(prefix="skevalopt-") as folder:
        try:
            yield Path(folder)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            raise OSError(
                error.errno,
                f"The disk is full: no room for temporary files in {tempfile.gettempdir()}. "
                "Free some space, or set TMPDIR to a folder on a larger disk.",
            ) from error


def write_atomically(path: str | os.PathLike[str], pieces: Iterable[str]) -> None:
    """Write text so that `path` holds either all of it or what it held before."""
    # A pipe, a device or a stream that the shell has opened is added to, not replaced.
    is_stream = os.path.abspath(path).startswith(_STREAMS)
    if is_stream or (os.path.exists(path) and not os.path.isfile(path)):
        with open(path, "a", encoding="utf-8", newline="") as file:
            file.writelines(pieces)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".skevalopt-{uuid.uuid4().hex}")
    try:
        with open(draft, "x", encoding="utf-8", newline="") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)
