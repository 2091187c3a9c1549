"""Fast, scikit-learn-compatible evaluation, selection and optimisation of models.

Importing the package adds the ``"skevalopt_<name>"`` scoring strings to scikit-learn.
"""

import importlib as _importlib
import importlib.metadata as _metadata
import typing as _typing

from skevalopt._base.config import config_context, get_config, set_config
from skevalopt._base.versions import show_versions
from skevalopt.scoring import patch_sklearn, unpatch_sklearn
from skevalopt.scoring import register_scorer_names as _register_scorer_names

if _typing.TYPE_CHECKING:
    from skevalopt.offline import cross_evaluate, evaluate

__version__ = _metadata.version("skevalopt")
__all__ = [
    "config_context",
    "cross_evaluate",
    "evaluate",
    "get_config",
    "patch_sklearn",
    "set_config",
    "show_versions",
    "unpatch_sklearn",
]

_register_scorer_names()


def __getattr__(name: str) -> _typing.Any:
    # Loaded on first use, so that a worker which only scores starts quickly.
    if name in ("cross_evaluate", "evaluate"):
        return getattr(_importlib.import_module("skevalopt.offline"), name)
    if name in ("linear_model", "model_selection", "offline", "optim", "plot", "stats"):
        return _importlib.import_module(f"skevalopt.{name}")
    raise AttributeError(f"module 'skevalopt' has no attribute {name!r}")
