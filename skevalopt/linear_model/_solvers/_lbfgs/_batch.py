"""Runs searches side by side, so that one read of X serves an iteration of them all."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from skevalopt._base.blas import one_blas_thread
from skevalopt._base.features import Model
from skevalopt.linear_model._problem import LBFGS, Point, Problem, evaluate_together
from skevalopt.linear_model._solvers._lbfgs._search import Search
from skevalopt.linear_model._solvers._solver import Solution, Stop, by_split

_MOST_MODELS = 64  # More would share a read no better, and their parameters would leave the cache.
_MOST_VALUES = 1 << 24  # in the models' matrices together
_FEWEST_MODELS = 3
_MOST_PROBES = 100  # iterations, to judge the model of another rule


class Lbfgs:
    name, needs = LBFGS, "a loss without kinks"

    def suits(self, problem: Problem) -> bool:
        return problem.options.loss.smooth

    def solve(self, problems: Sequence[Problem], start: Model | None) -> list[Solution]:
        """Each model starts from its own rows alone, or it could keep traces of held-out ones."""
        first = problems[0]
        size = min(_MOST_VALUES // len(first.coordinates.scale) ** 2, _MOST_MODELS)
        if min(size, len(problems)) >= _FEWEST_MODELS and not (first.data.lazy or first.penalty.l1):
            searches = [Search(problem, start, []) for problem in problems]
            n_batches = -(-len(searches) // size)
            for part in np.array_split(np.arange(len(searches)), n_batches):
                _run(searches[part[0] : part[-1] + 1])
            return [search.solution() for search in searches]
        solutions = []
        for path in by_split(problems):
            last = start
            for problem in path:  # Without a penalty, the start may decide between equal models.
                is_penalised = problem.penalty.l1 or problem.penalty.l2
                solutions.append(minimise(problem, last if is_penalised else start, []))
                last = solutions[-1].model
        return solutions


def minimise(problem: Problem, start: Model | None, curve: list[float]) -> Solution:
    """Go on from `start`, after the iterations that `curve` already has."""
    _run([search := Search(problem, start, curve)])
    return search.solution()


def can_gain(problem: Problem, model: Model, gain: float) -> bool:
    """Say whether the objective may be more than `gain` above its minimum at this model."""
    options = replace(problem.options, max_iter=_MOST_PROBES, verbose=False)
    _run([search := Search(problem._replace(options=options), model, [], worthwhile=gain)])
    return search.stop is not Stop.CONVERGED or search.gained >= gain


def _run(searches: list[Search]) -> None:
    # A trial step may overflow. The line search then refuses it, and the memory forgets it.
    with one_blas_thread(), np.errstate(all="ignore"):
        runs = [search.run() for search in searches]
        requests = {place: next(run) for place, run in enumerate(runs)}
        targets = list(dict.fromkeys(search.problem.target for search in searches))
        weights = np.array([target.row_weights() for target in targets if len(searches) > 1])
        while requests:
            groups: dict[object, list[int]] = {}
            for place, (objective, _) in requests.items():
                groups.setdefault(objective.sharing_key, []).append(place)
            for places in groups.values():
                objectives, params = zip(*map(requests.pop, places), strict=True)
                points: list[Point]
                if len(places) < _FEWEST_MODELS:
                    points = [each.at(own) for each, own in zip(objectives, params, strict=True)]
                else:
                    weighting = np.array([targets.index(each.target) for each in objectives])
                    points = evaluate_together(objectives, params, weights, weighting)
                for place, point in zip(places, points, strict=True):
                    with suppress(StopIteration):
                        requests[place] = runs[place].send(point)
