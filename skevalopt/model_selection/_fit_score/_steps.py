"""A model taken apart: a pipeline as a flat list of steps, and the estimators inside any other."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object, process_routing

from skevalopt._base.sklearn_private import has_callbacks

# The arguments that a pipeline transforms beside X by default: "X_val", from scikit-learn 1.10.
_USUAL_INPUTS = Pipeline([]).transform_input
WEIGHT = "sample_weight"


class Step(NamedTuple):
    estimator: Any
    params: Mapping[str, Mapping[str, Any]]  # the arguments of each of its methods
    path: str = ""
    owner: Any = None  # the pipeline that lists it, at `position`
    position: int = 0
    is_sampler: bool = False  # It changes the training rows, and lets the others pass.

    def fit_transform(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Fit an earlier step as a pipeline does, and return the next step's X and y."""
        step, params = self.estimator, self.params
        if self.is_sampler:
            return step.fit_resample(X, y)
        if hasattr(step, "fit_transform"):
            return step.fit_transform(X, y, **params.get("fit_transform", {})), y
        step = step.fit(X, y, **params.get("fit", {}))
        return step.transform(X, **params.get("transform", {})), y

    def fit(self, X: Any, y: Any) -> None:
        """Fit a last step. A pipeline always passes y, and a search only if there is one."""
        targets = () if y is None and self.owner is None else (y,)
        self.estimator.fit(X, *targets, **self.params.get("fit", {}))


def kind_of(model: Any) -> str:
    """Return a name such as "sklearn.SVC", which no user's subclass has, and needs no import."""
    return f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"


def is_routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def is_search(model: Any) -> bool:
    return all(name in getattr(model, "__dict__", ()) for name in ("estimator", "refit", "scoring"))


def parts_in(value: Any, around: tuple[Any, ...] = ()) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Yield each unfitted estimator in a value, even in a search's grid, with those around it."""
    if isinstance(value, (list, tuple, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from parts_in(each, around)
    elif hasattr(value, "get_params") and not isinstance(value, (type, FrozenEstimator)):
        yield value, around
        yield from parts_in(value.get_params(deep=False), (*around, value))


def searched_values(model: Any, name: str) -> list[Any]:
    """Return what a search's grid offers for parameters of this name, in any of its parts."""
    grids = getattr(model, "param_grid", getattr(model, "param_distributions", ()))
    return [
        value
        for grid in (grids if isinstance(grids, (list, tuple)) else [grids])
        if isinstance(grid, Mapping)
        for key, values in grid.items()
        if str(key).rpartition("__")[2] == name
        for value in (values if isinstance(values, Iterable) else [values])  # or a distribution
    ]


def weight_name(model: Any) -> str:
    """Return the name under which ``fit`` hands weights on to the model's last step."""
    if isinstance(model, Pipeline) and model.steps:
        return f"{model.steps[-1][0]}__{weight_name(model.steps[-1][1])}"
    if kind_of(model) == "sklearn.TransformedTargetRegressor":
        return weight_name(model.regressor)
    is_theirs = is_search(model) and not hasattr(model, "keep_predictions")
    return weight_name(model.estimator) if is_theirs else WEIGHT


def with_weights(params: Mapping[str, Any] | None, sample_weight: Any) -> dict[str, Any]:
    """Return a function's ``params`` with its ``sample_weight`` among them."""
    if sample_weight is None:
        return dict(params or {})
    if (params or {}).get(WEIGHT) is not None:
        raise ValueError("sample_weight is given twice; leave it out of params.")
    return dict(params or {}) | {WEIGHT: sample_weight}


def with_plain_weights(model: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    """Address a plain ``sample_weight`` to the last step, unless that has weights of its own."""
    if is_routing() or WEIGHT not in params:
        return dict(params)
    return {weight_name(model): params[WEIGHT]} | {k: v for k, v in params.items() if k != WEIGHT}


def is_early_stopping(model: Any) -> bool:
    """Say whether it is this package's `EarlyStopping`, which is built on this module."""
    return getattr(type(model), "_sets_groups_aside", False)


def _receiver(model: Any, prefix: str = "") -> tuple[Any, str]:
    """Return the innermost part that ``fit`` is known to hand groups on to, and their name."""
    if isinstance(model, Pipeline) and model.steps:
        return _receiver(model.steps[-1][1], f"{prefix}{model.steps[-1][0]}__")
    if kind_of(model) == "sklearn.TransformedTargetRegressor":
        return _receiver(model.regressor, prefix)
    return model, "groups" if is_routing() else f"{prefix}groups"


def _is_routed_to(part: Any, model: Any) -> bool:
    """Say whether routing takes groups to this very part, by a name that no other asks for."""
    part, model = deepcopy((part, model))
    part.set_fit_request(groups="probed_groups")
    return bool(get_routing_for_object(model).consumes("fit", ["probed_groups"]))


def with_groups(model: Any, params: dict[str, Any], groups: Any) -> dict[str, Any]:
    """Add the groups of the outer splits, which a model's validation rows must respect too."""
    found = [] if groups is None else [x for x in parts_in(model) if is_early_stopping(x[0])]
    if not found:
        return params
    receiver, name = _receiver(model)
    is_our_search = is_search(receiver) and hasattr(receiver, "keep_predictions")
    for part, around in found:
        if part is receiver or (is_our_search and any(x is receiver for x in around)):
            continue
        if not (is_routing() and _is_routed_to(part, model)):
            raise ValueError(
                f"groups cannot reach the EarlyStopping inside {type(around[-1]).__name__}, which "
                "would split them between its fitted and validation rows. Use it as the whole "
                "model or a pipeline's last step, or where metadata routing, if you enable it, "
                "takes them."
            )
    return {name: groups} | params


def steps_of(model: Any, params: Mapping[str, Any], is_whole: bool = False) -> list[Step]:
    """Return a model's earlier steps and its last one, with nested pipelines opened up.

    Anything else is one step. So is a faulty pipeline, whose own ``fit`` gives the best error.
    """
    has_samplers = kind_of(model) == "imblearn.Pipeline" and not params
    if not is_whole and (type(model) is Pipeline or has_samplers) and _is_plain(model):
        with suppress(Exception):
            return list(_flatten(model, params, "fit", ""))
    return [Step(model, {"fit": params})]


def _is_plain(pipeline: Any) -> bool:
    """Say whether a pipeline does no more than call its steps in turn."""
    transforms_more = getattr(pipeline, "transform_input", None) not in (None, _USUAL_INPUTS)
    return not (pipeline.verbose or transforms_more or has_callbacks(pipeline))


def _flatten(pipeline: Any, params: Mapping[str, Any], method: str, path: str) -> Iterator[Step]:
    names = [name for name, _ in pipeline.steps]
    if len(set(names) - set(vars(pipeline))) < max(len(names), 1) or "__" in " ".join(names):
        raise ValueError("The steps need distinct, plain names.")
    routed, takes_samplers = _route(pipeline, params, method), type(pipeline) is not Pipeline
    for position, (name, step) in enumerate(pipeline.steps):
        is_last = method == "fit" and position == len(names) - 1
        own = routed.get(name, {})
        if any(key in arguments for arguments in own.values() for key in _USUAL_INPUTS or ()):
            raise ValueError(f"The step {name} takes an argument that the pipeline transforms.")
        if not is_last and (step is None or step == "passthrough"):
            continue
        is_sampler = takes_samplers and hasattr(step, "fit_resample")
        fits_here = hasattr(step, "fit") if is_last else hasattr(step, "transform") != is_sampler
        if type(step) is Pipeline and _is_plain(step):
            inner = "fit" if is_last else "fit_transform"
            yield from _flatten(step, own.get(inner, {}), inner, f"{path}{name}__")
        elif fits_here and not isinstance(step, type):
            yield Step(step, own, path + name, pipeline, position, is_sampler)
        else:
            raise TypeError(f"The step {name} cannot stand in its place.")


def _route(pipeline: Any, params: Mapping[str, Any], method: str) -> Mapping[str, Any]:
    """Return the arguments of each step, by its name and then by its method."""
    if params and is_routing():
        return process_routing(pipeline, method, **params)
    by_step: dict[str, dict[str, Any]] = {name: {} for name, _ in pipeline.steps}
    for key, value in params.items():
        name, argument = key.split("__", 1)
        by_step[name][argument] = value
    return {name: {"fit": own, "fit_transform": own} for name, own in by_step.items()}
