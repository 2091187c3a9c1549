"""A pipeline as a flat list of steps, which can be fitted one at a time and told apart."""

import hashlib
import pickle
from collections.abc import Hashable, Iterator, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import process_routing

from skevalopt.scoring import has_callbacks

# The arguments that a pipeline transforms beside X by default: "X_val", from scikit-learn 1.10.
_USUAL_INPUTS = Pipeline([]).transform_input


class Step(NamedTuple):
    estimator: Any
    params: Mapping[str, Mapping[str, Any]]  # the arguments of each of its methods
    path: str = ""
    owner: Any = None  # the pipeline that lists it, at `position`
    position: int = 0

    def fit_transform(self, X: Any, y: Any) -> Any:
        """Fit a transformer as a pipeline does, and return its output."""
        step, params = self.estimator, self.params
        if hasattr(step, "fit_transform"):
            return step.fit_transform(X, y, **params.get("fit_transform", {}))
        return step.fit(X, y, **params.get("fit", {})).transform(X, **params.get("transform", {}))

    def fit(self, X: Any, y: Any) -> None:
        """Fit a last step. A pipeline always passes y, and a search only if there is one."""
        targets = () if y is None and self.owner is None else (y,)
        self.estimator.fit(X, *targets, **self.params.get("fit", {}))

    def replace_with(self, fitted: Any) -> None:
        """Put a fitted estimator in this step's place in its pipeline."""
        steps = self.owner.steps = list(self.owner.steps)
        steps[self.position] = steps[self.position][0], fitted

    def fingerprint(self) -> Hashable:
        """Return a key that is equal only for steps with the same place and the same settings."""
        digest = hashlib.blake2b()
        try:
            _Fingerprinter(SimpleNamespace(write=digest.update)).dump((self.path, self.estimator))
        except Exception:
            return object()
        return digest.digest()


class _Fingerprinter(pickle.Pickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.fast = True  # No memo, which would tell equal values from identical ones.

    def persistent_id(self, value: Any) -> int | None:
        """Cloning keeps these as they are, and a lambda or a local class has no name to go by."""
        return id(value) if isinstance(value, (FunctionType, type, FrozenEstimator)) else None


def steps_of(model: Any, params: Mapping[str, Any]) -> list[Step]:
    """Return a model's transformers and its last step, with nested pipelines opened up.

    Anything else is one step. So is a faulty pipeline, whose own ``fit`` gives the best error.
    """
    if _is_plain(model):
        try:
            return list(_flatten(model, params, "fit", ""))
        except Exception:
            pass
    return [Step(model, {"fit": params})]


def _is_plain(model: Any) -> bool:
    """Say whether a model is a pipeline that does no more than call its steps in turn."""
    return type(model) is Pipeline and not (
        model.verbose or model.transform_input != _USUAL_INPUTS or has_callbacks(model)
    )


def _flatten(pipeline: Any, params: Mapping[str, Any], method: str, path: str) -> Iterator[Step]:
    names = [name for name, _ in pipeline.steps]
    if len(set(names) - set(vars(pipeline))) < max(len(names), 1) or "__" in " ".join(names):
        raise ValueError("The steps need distinct, plain names.")
    routed = _route(pipeline, params, method)
    for position, (name, step) in enumerate(pipeline.steps):
        is_last = method == "fit" and position == len(names) - 1
        own = routed.get(name, {})
        if any(key in arguments for arguments in own.values() for key in _USUAL_INPUTS or ()):
            raise ValueError(f"The step {name} takes an argument that the pipeline transforms.")
        if not is_last and (step is None or step == "passthrough"):
            continue
        if _is_plain(step):
            inner = "fit" if is_last else "fit_transform"
            yield from _flatten(step, own.get(inner, {}), inner, f"{path}{name}__")
        elif hasattr(step, "fit" if is_last else "transform") and not isinstance(step, type):
            yield Step(step, own, path + name, pipeline, position)
        else:
            raise TypeError(f"The step {name} cannot stand in its place.")


def _route(pipeline: Any, params: Mapping[str, Any], method: str) -> Mapping[str, Any]:
    """Return the arguments of each step, by its name and then by its method."""
    if not params:
        return {}
    if get_config()["enable_metadata_routing"]:
        return process_routing(pipeline, method, **params)
    by_step: dict[str, dict[str, Any]] = {name: {} for name, _ in pipeline.steps}
    for key, value in params.items():
        name, argument = key.split("__", 1)
        by_step[name][argument] = value
    return {name: {"fit": own, "fit_transform": own} for name, own in by_step.items()}
