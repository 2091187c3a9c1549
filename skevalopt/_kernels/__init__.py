"""Compiled loops. Importing one from its folder gives its build for this processor."""

import os
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

try:
    from skevalopt._kernels.cpu import supported_levels
except ModuleNotFoundError as error:
    raise ImportError(
        f"skevalopt's compiled kernels are not in {os.path.dirname(__file__)}. If that is a "
        "source checkout, run `pip install .` and start Python from another folder."
    ) from error

LEVEL_VARIABLE = "SKEVALOPT_VECTOR_LEVEL"
AVAILABLE_LEVELS = tuple(
    level for level in supported_levels() if find_spec(f"{__name__}.counting_{level}")
)
LEVEL = os.environ.get(LEVEL_VARIABLE) or AVAILABLE_LEVELS[-1]
if LEVEL not in AVAILABLE_LEVELS:
    raise ImportError(
        f"{LEVEL_VARIABLE}={LEVEL!r} cannot run on this processor with this build. "
        f"Unset it or choose one of: {', '.join(AVAILABLE_LEVELS)}."
    )


def loader(folder: str) -> Callable[[str], ModuleType]:
    """Return the ``__getattr__`` of a folder of kernels."""

    def load(name: str) -> ModuleType:
        module = f"{__name__}.{name}_{LEVEL}"
        if find_spec(module) is None:
            raise AttributeError(f"module {folder!r} has no kernel {name!r}")
        return import_module(module)

    return load
