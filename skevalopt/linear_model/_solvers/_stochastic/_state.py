"""What ``partial_fit`` goes on from, beside the model itself."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from skevalopt._base.arrays import Floats
from skevalopt.linear_model._problem import Location, Moments


class RuleMemory(NamedTuple):
    """Arrays have the parameters along their last axis, the intercept's after the columns'."""

    layout: tuple[str, int, bool, bool] | None = None  # must be equal for the rest to carry over
    powers: dict[str, float] | None = None  # of the rule's rates of decay
    carried: Floats | None = None  # the rule's slots, and the L1 penalty's
    responses: Floats | None = None  # of lazy steps
    iterate: tuple[Floats, Floats] | None = None  # the model itself, where its average is shown


class MissedSteps(NamedTuple):
    """What a chunk's columns have missed while they sat out earlier chunks."""

    time: Floats  # over which they owe the penalty
    averaged_steps: Floats
    n_unread: int  # columns of the stream that this chunk does not read


@dataclass(frozen=True)
class StreamState:
    moments: Moments  # without their arrays, if `columns` holds those and the rule's
    location: Location
    counts: dict[str, int] = field(
        default_factory=lambda: {"steps": 0, "rows": 0, "averaged": 0, "rows_at_reset": 0}
    )
    rule: RuleMemory = field(default_factory=RuleMemory)
    head_start: float = 0  # rows that the schedule counts as read already
    row_sizes: tuple[float, ...] | None = None
    reference: float = 0.0  # the objective against which divergence is judged
    columns: Any = None  # the ColumnStore of a wide, sparse stream
    arrears: MissedSteps | None = None  # only between that store and a trainer

    def units(self) -> Floats:
        """Return each column's unit, outliers included."""
        return self.columns.units(self.moments) if self.columns else self.moments.units()
