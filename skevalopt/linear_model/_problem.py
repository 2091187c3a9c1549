"""What a fit is given, what it learns about it first, and what it returns."""

from typing import Any, NamedTuple

from skevalopt._base.arrays import Floats
from skevalopt.linear_model._features import Model
from skevalopt.linear_model._losses import Location
from skevalopt.linear_model._options import Options
from skevalopt.linear_model._table import Moments, Table
from skevalopt.linear_model._target import Target

Memory = dict[str, Any]  # what partial_fit continues from: plain arrays and numbers


class Problem(NamedTuple):
    table: Table
    y: Floats  # values, or class numbers
    n_outputs: int


class Outcome(NamedTuple):
    model: Model
    converged: bool = True
    validation_scores: list[float] | None = None
    extreme_column: int | None = None  # its values may have stalled descent


def summarise(
    problem: Problem, options: Options, memory: Memory | None = None
) -> tuple[Moments, Target]:
    """Return the statistics of X and the scaled target, counting the earlier data of a stream."""
    table, y, n_outputs = problem
    moments, location = table.moments, Location()
    if memory:
        stored = memory["summary"]
        moments = Moments(*(stored[name] for name in Moments._fields)).then(moments)
        location = location_in(memory)
    share = table.moments.weight / moments.weight
    location = options.loss.locate(y, table.weights, options.fit_intercept, location, share)
    mean_weight = moments.weight / moments.n_rows
    return moments, Target(y, table.weights, n_outputs, options, location, mean_weight)


def location_in(memory: Memory) -> Location:
    return Location(memory["summary"]["target_centre"], memory["summary"]["target_spread"])


def first_memory(moments: Moments, target: Target) -> Memory:
    """Return the memory of a fit that has read this data, but in which no rule has stepped."""
    centre, spread = target.location
    return {
        "summary": moments._asdict() | {"target_centre": centre, "target_spread": spread},
        "geometry": None,
        "reference": 0.0,
        "counts": {"steps": 0, "rows": 0, "averaged": 0, "rows_at_reset": 0},
        "layout": None,
        "carried": None,
        "responses": None,
        "iterate": None,
    }


def print_epoch(epoch: int, objective: float) -> None:
    print(f"Epoch {epoch}: objective {objective:.6g}", flush=True)
