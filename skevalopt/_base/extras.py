"""Imports of optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, *, extra: str | None) -> Any:
    """Import `module`, or say how to install it: through our `extra`, or by its own name."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        target = f'"skevalopt[{extra}]"' if extra else package
        raise ImportError(
            f"This needs {package}, which is not installed. Run: pip install {target}"
        ) from error
