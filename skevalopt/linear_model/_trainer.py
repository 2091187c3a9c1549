"""One call of ``fit`` or ``partial_fit``: the kernel, its state, and the record of its epochs."""

from dataclasses import dataclass
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.randomness import stream
from skevalopt._kernels import descent
from skevalopt.linear_model._coordinates import Summary, choose_coordinates, summarise
from skevalopt.linear_model._features import Matrix, is_lazy
from skevalopt.linear_model._geometry import Geometry, Plan, plan_steps
from skevalopt.linear_model._losses import LOSSES
from skevalopt.linear_model._options import Options
from skevalopt.linear_model._step_size import StepSize

Model = tuple[Floats, Floats]  # coefficients (n_outputs, n_features) and intercepts
Memory = dict[str, Any]  # what partial_fit continues from: plain arrays and numbers

# Divergence, as a multiple of the objective of a model that has learnt nothing. A new chunk of a
# stream may be unlike all earlier ones, so it gets more room.
_BLOW_UP = 1e6
_STREAM_BLOW_UP = 1e12


class Problem(NamedTuple):
    X: Matrix
    y: Floats  # values, or class numbers
    weights: Floats | None
    n_outputs: int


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
        X, y, weights, n_outputs = problem
        self.problem, self.options, self.streaming = problem, options, streaming
        self.lazy = lazy = is_lazy(X)
        earlier = Summary(**memory["summary"]) if memory else None
        self.summary = summarise(X, y, weights, options, lazy, earlier)
        self.coordinates = coordinates = choose_coordinates(self.summary, options, lazy)
        plan = plan_steps(X, weights, coordinates, options, lazy=lazy, streaming=streaming)
        order = np.arange(len(y), dtype=np.int64) if rows is None else rows.astype(np.int64)
        self.batch_size = min(plan.batch_size, len(order))
        self.steps_an_epoch = -(-len(order) // self.batch_size)
        self.rotated = plan.basis is not None
        self.curve: list[float] = []
        self.seed = int(stream(options.seed).integers(2**62)) if options.shuffle else None

        # The planes are those of `Training` in _kernels/training.pxd.
        self.n_carried = options.formula.n_slots + 2 * bool(coordinates.l1)
        self.averaging = options.average_from > 0
        self.has_responses = lazy and bool(options.formula.eps)
        n_planes = 1 + self.n_carried + self.averaging + self.has_responses
        self.state = descent.aligned_zeros(n_planes, n_outputs, len(coordinates.scale))
        self.rule = options.formula.for_kernel()
        self.counts = {"steps": 0, "rows": 0, "averaged": 0, "rows_at_reset": 0}
        if start is not None:
            self.state[0] = coordinates.from_user(*start)
        if memory:
            self._resume(memory)

        targets = y - coordinates.centre
        targets /= coordinates.spread
        loss = {
            "kind": descent.LOSSES[options.loss],
            "parameter": coordinates.loss_parameter,
            "gain": coordinates.gain,
        }
        self.kernel = descent.Descent(
            X,
            targets,
            weights,
            order,
            loss,
            coordinates.l2,
            coordinates.l1,
            self.rule["kind"],
            coordinates.scale,
            coordinates.shift,
            self.state,
            self.averaging,
            plan.basis,
            self._active_columns() if lazy else None,
        )
        # The objective of a model that has learnt nothing, against which divergence is judged.
        # A chunk of a stream may be one easy row, and a warm start may be far off.
        self.reference = max(self.kernel.null_objective(), memory["reference"] if memory else 0.0)
        if options.precondition or streaming or start is not None:
            self.reference = max(self.reference, 0.5)
        if start is not None and not memory:
            self.reference = max(self.reference, self.kernel.objective())
        self.step_size = self._step_size(plan, len(order), memory)

    def _active_columns(self) -> Array:
        active = self.state[0].any(axis=0)
        active[: len(self.summary.reach)] |= (self.summary.reach > 0) | (self.summary.origin != 0)
        active[len(self.summary.reach)] = True
        return np.flatnonzero(active).astype(np.int64)

    def _step_size(self, plan: Plan, n_rows: int, memory: Memory | None) -> StepSize:
        geometry = plan.geometry
        if memory and memory["geometry"]:
            # Follow the stream's average, unless this chunk would be unstable at that rate.
            now, before = np.array(geometry), np.array(memory["geometry"])
            average = before + (now - before) * n_rows / self.summary.n_rows
            geometry = Geometry(*np.maximum(average, now / 3).tolist())
        shape = LOSSES[self.options.loss]
        curvature, slope = shape.curvature, shape.slope
        if shape.degree and not self.options.precondition:  # y has the user's scale.
            size = self.reference or 1.0
            if shape.degree == 1:
                curvature = slope**2 / size
            else:
                slope = sqrt(2 * curvature * size)
        ridge = self.coordinates.l2 * float(self.coordinates.scale.max()) ** 2
        if self.rotated and ridge:
            ridge = shape.settled_curvature * geometry.top
        return StepSize(
            self.options.formula,
            geometry,
            self.batch_size,
            self.summary.n_rows if self.streaming else n_rows,
            curvature,
            slope,
            ridge,
            plan.flattest,
        )

    def _resume(self, memory: Memory) -> None:
        self.counts = memory["counts"] | {"averaged": 0}
        if memory["layout"] == self._layout():
            self.state[1 : 1 + self.n_carried] = memory["carried"]
            self.rule |= memory["powers"]
            if self.has_responses and memory["responses"] is not None:
                self.state[-1] = memory["responses"]
        if self.averaging and memory["iterate"] is not None:
            self.counts["averaged"] = memory["counts"]["averaged"]
            self.state[1 + self.n_carried] = self.state[0] * self.counts["averaged"]
            self.state[0] = self.coordinates.from_user(*memory["iterate"])

    def _layout(self) -> tuple[str, int, bool, bool]:
        """Return what must be equal for a rule's state to carry over."""
        return self.options.formula.name, self.n_carried, self.options.precondition, self.rotated

    def memory(self) -> Memory:
        """Return what a later ``partial_fit`` needs beside the model itself."""
        averaged = self.counts["averaged"] > 0
        return {
            "summary": self.summary._asdict(),
            "geometry": None if self.rotated else tuple(self.step_size.geometry),
            "reference": self.reference,
            "counts": self.counts,
            "layout": self._layout(),
            "carried": self.state[1 : 1 + self.n_carried].copy(),
            "powers": {name: self.rule[name] for name in ("momentum_power", "rho_power")},
            "responses": self.state[-1].copy() if self.has_responses else None,
            "iterate": self.coordinates.to_user(self.state[0]) if averaged else None,
        }

    def _params(self) -> Floats:
        averaged = self.counts["averaged"]
        return self.state[1 + self.n_carried] / averaged if averaged else self.state[0]

    def model(self) -> Model:
        """Return the coefficients and intercepts in the user's units, averaged if asked."""
        return self.coordinates.to_user(self._params())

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
                ceiling,
            )
            self.record(objectives.tolist())
            n_epochs -= length
            if not self.curve[-1] <= ceiling:
                raise DivergenceError(len(self.curve), schedule.eta)

    def record(self, objectives: list[float]) -> None:
        """Add epochs to the curve, and print the last if asked."""
        self.curve += objectives
        if self.options.verbose:
            objective = self.curve[-1] * self.coordinates.unit
            print(f"Epoch {len(self.curve)}: objective {objective:.6g}", flush=True)

    def is_worse_than_nothing(self) -> bool:
        """Say whether descent has ended clearly above a model that has learnt nothing."""
        limit = 2 * self.reference
        return self.curve[-1] > limit and self.kernel.objective() > limit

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
