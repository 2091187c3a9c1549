"""One call of ``fit`` or ``partial_fit``: the kernel, its state, and the record of its epochs."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.blas import one_blas_thread
from skevalopt._base.randomness import stream
from skevalopt._kernels import descent
from skevalopt.linear_model._coordinates import coordinates_for_rules
from skevalopt.linear_model._features import THREAD_WORK, Model, row_work
from skevalopt.linear_model._geometry import Geometry, Plan, plan_steps
from skevalopt.linear_model._objective import Objective
from skevalopt.linear_model._options import Options
from skevalopt.linear_model._problem import (
    Memory,
    Problem,
    first_memory,
    location_in,
    print_epoch,
    summarise,
)
from skevalopt.linear_model._step_size import StepSize

# Divergence, as a multiple of the objective of a model that has learnt nothing. A new chunk of a
# stream may be unlike all earlier ones, so it gets more room.
_BLOW_UP = 1e6
_STREAM_BLOW_UP = 1e12


class Schedule(NamedTuple):
    """Step number t, from 0, has the rate ``eta * (offset + slope * t) ** power``."""

    eta: float
    offset: float = 1.0
    slope: float = 0.0
    power: float = 1.0


@dataclass
class DivergenceError(Exception):
    epoch: int
    rate: float


class Checkpoint(NamedTuple):
    state: Floats
    rule: dict[str, Any]
    counts: dict[str, int]
    n_epochs: int


class Trainer:
    """Runs epochs in the kernel's coordinates. It changes nothing that it is given."""

    def __init__(
        self,
        problem: Problem,
        options: Options,
        *,
        rows: Array | None = None,
        start: Model | None = None,
        memory: Memory | None = None,
        streaming: bool = False,
    ) -> None:
        (table, y, n_outputs), formula = problem, options.formula
        self.problem, self.options, self.streaming = problem, options, streaming
        self.moments, self.target = moments, target = summarise(problem, options, memory)
        self.coordinates = coordinates = coordinates_for_rules(moments, target, options, table.lazy)
        unread = memory.get("unread", 0) if memory else 0
        plan = plan_steps(table, target, coordinates, options, streaming=streaming, unread=unread)
        order = np.arange(len(y), dtype=np.int64) if rows is None else rows.astype(np.int64)
        self.batch_size = min(plan.batch_size, len(order))
        threaded = self._suits_threads()
        self.lazy = lazy = table.lazy and not threaded
        self.steps_an_epoch = -(-len(order) // self.batch_size)
        self.rotated = plan.basis is not None
        self.curve: list[float] = []
        self.seed = int(stream(options.seed).integers(2**62)) if options.shuffle else None

        # The planes are those of `Training` in _kernels/training.pxd.
        self.n_carried = formula.stepper.n_slots + 2 * bool(target.l1)
        self.averaging = options.average_from > 0
        self.has_responses = lazy and formula.stepper.adapts
        n_planes = 1 + self.n_carried + self.averaging + self.has_responses
        self.state = descent.aligned_zeros(n_planes, n_outputs, len(coordinates.scale))
        self.rule = formula.for_kernel()
        self.counts: dict[str, int] = first_memory(moments, target)["counts"]
        self.head_start: float = memory.get("head_start", 0) if memory else 0
        if start is not None:
            self.state[0] = coordinates.from_user(start, target)
        if memory:
            self._resume(memory)

        self.active = self._active_columns()
        self.constant = target.constant(rows)
        self.kernel = descent.Descent(
            table.X if issparse(table.X) else np.ascontiguousarray(table.X),
            target.values,
            table.weights,
            order,
            target.kernel_loss,
            target.l2,
            target.l1,
            formula.struct,
            coordinates.scale,
            coordinates.shift,
            self.state,
            self.averaging,
            plan.basis,
            self.active if lazy else None,
            partial(_sum_batch, self._objective, self.state[0], self.active) if threaded else None,
        )
        if lazy and memory and "owed" in memory:
            self._pay(memory)
        # The objective of a model that has learnt nothing, against which divergence is judged.
        # A chunk of a stream may be one easy row, and a warm start may be far off.
        self.reference = max(target.null_objective, memory["reference"] if memory else 0.0)
        if options.precondition or streaming or start is not None:
            self.reference = max(self.reference, 0.5)
        if start is not None and not memory:
            self.reference = max(self.reference, self.objective())
        self.step_size = self._step_size(plan, len(order), memory)

    def _suits_threads(self) -> bool:
        """Say whether a batch is so large that all threads should read it.

        Its step then moves every column, so it must also store as many values as X has columns.
        """
        table = self.problem.table
        work = self.batch_size * row_work(table.X, self.problem.n_outputs)
        if not table.lazy:
            return self.batch_size > 1 and work >= 2 * THREAD_WORK
        stored = self.batch_size * table.X.nnz / table.X.shape[0]
        return work >= 2 * THREAD_WORK and stored >= table.X.shape[1] and not self.streaming

    def _active_columns(self) -> Array:
        """Return the columns whose parameters can differ from zero, the intercept's last."""
        n = len(self.moments.reach)
        active = np.count_nonzero(self.state[0, :, : n + 1], axis=0) > 0
        active[:n] |= (self.moments.reach > 0) | (self.moments.origin != 0)
        active[n] = True
        return np.flatnonzero(active).astype(np.int64)

    @cached_property
    def _objective(self) -> Objective:
        return Objective(self.problem.table.X, self.target, self.coordinates.within(self.active))

    def objective(self) -> float:
        """Return the objective of the current parameters, from a read that changes nothing."""
        with one_blas_thread():
            return self._objective.at(self.state[0][:, self.active].T.copy()).value

    def _step_size(self, plan: Plan, n_rows: int, memory: Memory | None) -> StepSize:
        geometry = plan.geometry
        if memory and memory["geometry"]:
            # Follow the stream's average, unless this chunk would be unstable at that rate.
            now, before = np.array(geometry), np.array(memory["geometry"])
            average = before + (now - before) * n_rows / self.moments.n_rows
            geometry = Geometry(*np.maximum(average, now / 3).tolist())
        loss = self.options.loss
        curvature, slope = loss.curvature, loss.slope
        if not self.options.precondition:  # y has the user's scale.
            curvature, slope = loss.raw_shape(self.reference or 1.0)
        ridge = self.target.l2 * float(self.coordinates.scale.max()) ** 2
        if self.rotated and ridge:
            ridge = loss.settled_curvature * geometry.top
        return StepSize(
            self.options.formula,
            geometry,
            self.batch_size,
            self.moments.n_rows if self.streaming else n_rows,
            curvature,
            slope,
            ridge,
            plan.flattest,
            self.lazy,
        )

    def _resume(self, memory: Memory) -> None:
        self.counts = memory["counts"] | {"averaged": 0}
        if memory["layout"] == self._layout():
            n = len(self.moments.mean) + 1  # Whatever follows is padding.
            self.state[1 : 1 + self.n_carried, :, :n] = memory["carried"][..., :n]
            self.rule |= memory["powers"]
            if self.has_responses and memory["responses"] is not None:
                self.state[-1, :, :n] = memory["responses"][:, :n]
        if self.averaging and memory["iterate"] is not None:
            self.counts["averaged"] = memory["counts"]["averaged"]
            self.state[1 + self.n_carried] = self.state[0] * self.counts["averaged"]
            self.state[0] = self.coordinates.from_user(Model(*memory["iterate"]), self.target)
        if self.options.precondition and self.options.fit_intercept:
            drift = self.options.loss.drift(location_in(memory), self.target.location)
            self.state[0, :, len(self.moments.mean)] += drift
            if self.counts["averaged"]:
                self.state[1 + self.n_carried, :, len(self.moments.mean)] += (
                    drift * self.counts["averaged"]
                )

    def _pay(self, memory: Memory) -> None:
        """Apply the penalty that columns missed while they sat out earlier chunks."""
        before = self.state[0].copy()
        self.kernel.pay(self.rule, memory["owed"][self.active])
        if self.counts["averaged"]:  # As within an epoch, they shrank evenly over those steps.
            n = len(missed := memory["missed_steps"])
            self.state[1 + self.n_carried, :, :n] += missed * (self.state[0] - before)[:, :n] / 2

    def _layout(self) -> tuple[str, int, bool, bool]:
        """Return what must be equal for a rule's state to carry over."""
        return self.options.formula.name, self.n_carried, self.options.precondition, self.rotated

    def memory(self) -> Memory:
        """Return what a later ``partial_fit`` needs beside the model itself."""
        averaged = self.counts["averaged"] > 0
        iterate = self.coordinates.to_user(self.state[0], self.target) if averaged else None
        return first_memory(self.moments, self.target) | {
            "head_start": self.head_start,
            "geometry": None if self.rotated else tuple(self.step_size.geometry),
            "reference": self.reference,
            "counts": self.counts,
            "layout": self._layout(),
            "carried": self.state[1 : 1 + self.n_carried].copy(),
            "powers": {name: self.rule[name] for name in ("momentum_power", "rho_power")},
            "responses": self.state[-1].copy() if self.has_responses else None,
            "iterate": iterate and tuple(iterate),
        }

    def _params(self) -> Floats:
        averaged = self.counts["averaged"]
        return self.state[1 + self.n_carried] / averaged if averaged else self.state[0]

    def model(self) -> Model:
        """Return the coefficients and intercepts in the user's units, averaged if asked."""
        return self.coordinates.to_user(self._params(), self.target)

    def restart_from_average(self) -> None:
        """Make the average so far the current parameters, and begin a new average."""
        if self.counts["averaged"]:
            self.state[0] = self._params()
            self.state[1 + self.n_carried] = 0
            self.counts = self.counts | {"averaged": 0}

    def run(self, schedule: Schedule, n_epochs: int) -> None:
        """Run epochs and record their objectives. Raise DivergenceError if one explodes."""
        options, multiple = self.options, _STREAM_BLOW_UP if self.streaming else _BLOW_UP
        ceiling = min(multiple * self.reference, 1e300) or 1e300
        while n_epochs:
            length = 1 if options.verbose else min(n_epochs, 1 << 16)
            objectives, self.rule, self.counts = self.kernel.run(
                self.rule,
                schedule._asdict(),
                self.counts,
                length,
                self.batch_size,
                options.eta0 is None,  # A short last batch would be unstable at the derived rate.
                options.average_from,
                self.seed,
                ceiling - self.constant,
            )
            self.record((objectives + self.constant).tolist())
            n_epochs -= length
            if not self.curve[-1] <= ceiling:
                raise DivergenceError(len(self.curve), schedule.eta)

    def record(self, objectives: list[float]) -> None:
        """Add epochs to the curve, and print the last if asked."""
        self.curve += objectives
        if self.options.verbose:
            print_epoch(len(self.curve), self.curve[-1] * self.target.unit)

    def is_worse_than_nothing(self) -> bool:
        """Say whether descent has ended clearly above a model that has learnt nothing."""
        limit = 2 * self.reference
        return self.curve[-1] > limit and self.objective() > limit

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.state.copy(), self.rule, self.counts, len(self.curve))

    def restore(self, checkpoint: Checkpoint, *, forget_epochs: bool) -> None:
        """Go back to a checkpoint. The epochs since then still count, unless they are forgotten."""
        self.state[...] = checkpoint.state
        self.rule = checkpoint.rule
        self.counts = self.counts | {"averaged": checkpoint.counts["averaged"]}
        if forget_epochs:
            self.counts = checkpoint.counts
            del self.curve[checkpoint.n_epochs :]


def _sum_batch(
    objective: Objective, params: Floats, active: Array, rows: Array
) -> tuple[float, Floats]:
    """Return the sums of a batch's losses and gradients, read on all threads."""
    gradient = np.zeros((len(params), active[-1] + 1))
    with np.errstate(over="ignore", invalid="ignore"):
        # In the order of memory, rows are read faster.
        in_order = None if len(rows) == objective.X.shape[0] else np.sort(rows)
        sums = objective.sums(params[:, active].T.copy(), in_order)
    gradient[:, active] = sums.gradient.T
    return sums.loss, gradient
