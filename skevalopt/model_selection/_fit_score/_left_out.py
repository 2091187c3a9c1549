"""Leave-one-out predictions of our estimators, for all rows at once and without a fit for each."""

from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from skevalopt.linear_model import leave_one_out
from skevalopt.model_selection._fit_score._candidates import Candidate
from skevalopt.model_selection._fit_score._predictor import Predictor
from skevalopt.model_selection._fit_score._steps import WEIGHT, steps_of


class LeftOut(NamedTuple):
    candidate: int
    predictor: Predictor  # Its row i is predicted by the fit without row i.
    seconds: float


def left_out_predictors(candidates: Sequence[Candidate], X: Any, y: Any) -> Iterator[LeftOut]:
    """Yield those of the candidates that need no separate fits."""
    by_weights: dict[int, tuple[Any, dict[int, Any]]] = {}
    for each in candidates:
        if len(each.keys) == 1 and each.splits_at_once:
            (step,) = steps_of(each.build(), each.fit_params)
            weights = step.params.get("fit", {}).get(WEIGHT)
            by_weights.setdefault(id(weights), (weights, {}))[1][each.number] = step.estimator
    for weights, estimators in by_weights.values():
        numbers, start = list(estimators), perf_counter()
        for place, model, outputs in leave_one_out(list(estimators.values()), X, y, weights):
            predictor = Predictor(model, lambda outputs=outputs: outputs, None)  # type: ignore[misc]
            yield LeftOut(numbers[place], predictor, perf_counter() - start)
            start = perf_counter()
