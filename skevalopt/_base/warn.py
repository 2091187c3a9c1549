"""Warnings that point at the user's line."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from sklearn.exceptions import UndefinedMetricWarning

_silent = ContextVar("silent", default=False)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the nearest caller outside this package."""
    if _silent.get():
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("skevalopt."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_undefined(message: str) -> None:
    """Warn that a metric has no value on this input."""
    warn(message, UndefinedMetricWarning)


@contextmanager
def silenced() -> Iterator[None]:
    """Drop this package's warnings. Unlike ``warnings.catch_warnings``, this is thread-safe."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)
