"""The models to fit, and which of their steps are the same work."""

import hashlib
import pickle
from collections.abc import Hashable, Iterable, Mapping
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRequest

from skevalopt.linear_model import can_fit_together, splits_at_once
from skevalopt.model_selection._fit_score._ensembles import size_name
from skevalopt.model_selection._fit_score._resampling import has_inner_split
from skevalopt.model_selection._fit_score._steps import (
    WEIGHT,
    steps_of,
    with_groups,
    with_plain_weights,
)


class Candidate(NamedTuple):
    number: int
    estimator: Any
    params: Mapping[str, Any]
    fit_params: Mapping[str, Any]  # for all rows
    keys: tuple[
        Hashable, ...
    ] = ()  # one a step. Last steps with equal ones are fitted in one call.
    splits_at_once: int = 0  # if the last step is one of our estimators
    size: int = 0  # of an ensemble that a larger one holds
    pairwise: bool = False  # X is a kernel, of which a fit takes the columns of its own rows.
    is_whole: bool = False  # It is one step, even if it is a pipeline.
    name: str = ""

    def build(self) -> Any:
        """Return an unfitted model with copies of the parameters."""
        model = clone(self.estimator)
        return model.set_params(**clone(self.params, safe=False)) if self.params else model

    def alone(self) -> "Candidate":
        """Return the candidate as one step that shares nothing."""
        return self._replace(keys=(self.number,), splits_at_once=0, size=0, is_whole=True)


class Fingerprints:
    """Gives digests that are equal only for values with the same contents."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, Any]] = {}  # Holding an object keeps its id its own.

    def __call__(self, value: Any, *, may_recur: bool = False) -> bytes:
        digest = hashlib.sha256()
        pickler = _Pickler(SimpleNamespace(write=digest.update), protocol=5)
        pickler.fast = not may_recur  # A memo would tell equal values from identical ones.
        pickler.fingerprints = self
        pickler.dump(value)
        return digest.digest()

    def identify(self, value: Any) -> Any:
        """Stand in for what cloning keeps as it is, or what may have no name to go by."""
        return str(id(value))

    def stand_in(self, value: Any) -> Any:
        if isinstance(value, (FunctionType, type, ModuleType, FrozenEstimator)):
            if id(value) not in self._known:
                self._known[id(value)] = value, "itself"  # for code that refers to itself
                try:
                    self._known[id(value)] = value, self.identify(value)
                except Exception:
                    del self._known[id(value)]
                    raise
            return self._known[id(value)][1]
        if isinstance(value, (set, frozenset)):  # Their order changes from process to process.
            return b"".join(sorted(map(self, value)))
        return str(value) if isinstance(value, MetadataRequest) else None


class _Pickler(pickle.Pickler):
    fingerprints: Fingerprints

    def persistent_id(self, value: Any) -> Any:
        return self.fingerprints.stand_in(value)


def describe(
    drafts: Iterable[Candidate], n_rows: int, groups: Any, *, is_resampled: bool, reads_model: bool
) -> list[Candidate]:
    """Fill in what the candidates can share. Where that is in doubt, a step shares nothing."""
    fingerprints, candidates = Fingerprints(), list[Candidate]()

    def key_of(*contents: Any) -> Hashable:
        try:
            return fingerprints(contents)
        except Exception:
            return len(candidates)

    for draft in drafts:
        model = draft.build()
        params = with_groups(model, with_plain_weights(model, draft.fit_params), groups)
        *earlier, last = steps_of(model, params)
        own = last.params.get("fit", {})
        # Rows that pass a sampler, or go to `fit_together`, cannot be told from their copies.
        is_steered = is_resampled and has_inner_split(model, n_rows)
        ending: Hashable = draft.number
        if at_once := int(can_fit_together(last.estimator, own) and not is_steered):
            ending, at_once = ("ours", id(own.get(WEIGHT))), splits_at_once(last.estimator, n_rows)
        size = 0
        # A scorer that reads the model might tell a part of a larger one from a separate fit.
        if not reads_model and (name := size_name(last.estimator, own)):
            size = int(getattr(last.estimator, name))
            ending = key_of(last.path, last.estimator.set_params(**{name: 1})), id(own.get(WEIGHT))
        keys = [key_of(x.path, x.estimator, sorted(x.params.get("fit", ()))) for x in earlier]
        candidate = draft._replace(
            fit_params=params,
            keys=(*keys, ending),
            splits_at_once=at_once,
            size=size,
            pairwise=get_tags(model).input_tags.pairwise,
        )
        is_whole = is_steered and any(step.is_sampler for step in earlier)
        candidates.append(candidate.alone() if is_whole else candidate)
    return candidates
