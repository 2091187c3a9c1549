"""Digests that are the same in another process, and change whenever a result could.

Installed code counts by its name and version. A user's own counts by its instructions, and by the
variables and the further code that those name.
"""

import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.frozen import FrozenEstimator

from skevalopt.model_selection._fit_score import Fingerprints

_FORMAT = 1  # of the entries
_WRAPPERS: Any = staticmethod, classmethod, type(cache(max))


def environment() -> Any:
    """Return what every result depends on."""
    versions = [_version(name) for name in ("skevalopt", "sklearn", "numpy", "scipy")]
    options = ("assume_finite", "enable_metadata_routing", "transform_output")
    return _FORMAT, sys.version_info[:2], versions, [get_config()[name] for name in options]


class LastingFingerprints(Fingerprints):
    def stand_in(self, value: Any) -> Any:
        """Leave out how a container happens to be laid out, which its use may change."""
        if isinstance(value, (str, int, float)):
            return None
        if type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biufcSUmM":
            flat = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return f"{value.dtype} {value.shape} {hashlib.sha256(flat.data).hexdigest()}"
        if issparse(value) and value.format in ("csr", "csc"):
            return self((type(value), value.shape, value.data, value.indices, value.indptr))
        if type(value).__name__ == "DataFrame" and hasattr(value, "iloc"):
            return self((value.index, value.columns, [each.array for _, each in value.items()]))
        if isinstance(value, CodeType):
            return self((value.co_code, value.co_consts, value.co_names, value.co_varnames))
        if isinstance(value, (property, cached_property)):
            return self(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, _WRAPPERS):
            return self(value.__wrapped__)
        return super().stand_in(value)

    def identify(self, value: Any) -> Any:
        if isinstance(value, FrozenEstimator):
            return self(value.estimator)
        if isinstance(value, ModuleType):
            return self((value.__name__, _version(value.__name__) or self._members(vars(value))))
        module, name = value.__module__, value.__qualname__
        if not isinstance(value, type):  # A decorated function bears the name of another.
            module, name = value.__globals__.get("__name__"), value.__code__.co_qualname
        if (version := _version(module)) and "<" not in name:
            return f"{module}.{name} {version}"
        if isinstance(value, type):
            return self((value.__name__, value.__bases__, self._members(vars(value))))
        names = dict.fromkeys(_names_in(value.__code__))
        known = {key: value.__globals__[key] for key in names if key in value.__globals__}
        cells = [self._or_type(cell.cell_contents) for cell in value.__closure__ or ()]
        defaults = value.__defaults__, value.__kwdefaults__
        return self(
            (value.__code__, defaults, cells, version or self._members(known | vars(value)))
        )

    def _members(self, members: Any) -> dict[str, bytes]:
        """Return digests by name, without what Python notes for itself, such as a docstring."""
        return {
            name: self._or_type(member)
            for name, member in list(members.items())
            if not (name.startswith("__") and name.endswith("__")) or callable(member)
        }

    def _or_type(self, value: Any) -> bytes:
        try:
            return self(value)
        except Exception:  # A lock or a connection has no contents to go by.
            return type(value).__qualname__.encode()


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _version(module: str | None) -> str | None:
    """Return the version of the installed package that holds a module; None for a user's own."""
    name = (module or "").partition(".")[0]
    if name in ("__main__", "__mp_main__"):  # Its file may be that of a tool that runs the code.
        return None
    path = getattr(package := sys.modules.get(name), "__file__", None) or ""
    path = path or next(iter(getattr(package, "__path__", ())), "")  # of a namespace package
    if name in sys.stdlib_module_names and (
        not path or path.startswith(sysconfig.get_path("stdlib"))
    ):
        return "standard"
    if name == "skevalopt" or (path and _is_installed(Path(path))):
        return str(getattr(package, "__version__", None) or os.stat(path).st_mtime_ns)
    return None


@cache
def _is_installed(file: Path) -> bool:
    folder = file.parent.parent if file.stem == "__init__" else file.parent
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))
