"""One call of ``fit`` or ``partial_fit``, by L-BFGS or by a rule, without the estimator."""

from typing import NamedTuple

from skevalopt.linear_model._features import Model
from skevalopt.linear_model._lbfgs import minimise
from skevalopt.linear_model._ledger import Journal, Ledger
from skevalopt.linear_model._options import LBFGS, Options
from skevalopt.linear_model._problem import (
    Memory,
    Outcome,
    Problem,
    first_memory,
    print_epoch,
    summarise,
)
from skevalopt.linear_model._schedules import descend
from skevalopt.linear_model._table import Moments
from skevalopt.linear_model._target import Target
from skevalopt.linear_model._trainer import Trainer
from skevalopt.linear_model._validation import hold_out

# After L-BFGS, partial_fit takes steps as small as if a rule had run this many epochs. Its first
# step size would throw the optimum away.
_HEAD_START_EPOCHS = 50


class Fit(NamedTuple):
    outcome: Outcome
    target: Target
    curve: list[float]  # of the objective at unit scale
    memory: Memory
    swamped: bool  # by the default penalty
    got_worse: bool = False  # than a model that has learnt nothing
    in_place: bool = False  # The coefficients are those that were passed in.


def fit_whole(problem: Problem, options: Options, start: Model | None) -> Fit:
    """Fit on all the data."""
    if options.update_rule == LBFGS:
        return _fit_by_lbfgs(problem, options, start)
    rows, validate = hold_out(problem, options) if options.early_stopping else (None, None)
    trainer = Trainer(problem, options, rows=rows, start=start)
    fit = _fit_of(trainer, descend(trainer, validate))
    is_last_step = not (options.average_from or options.early_stopping)
    return fit._replace(got_worse=is_last_step and trainer.is_worse_than_nothing())


def _fit_by_lbfgs(problem: Problem, options: Options, start: Model | None) -> Fit:
    moments, target = summarise(problem, options)
    curve: list[float] = []

    def record(objective: float) -> None:
        curve.append(objective)
        if options.verbose:
            print_epoch(len(curve), objective * target.unit)

    outcome = minimise(problem.table, target, options, start, options.max_iter, record)
    return lbfgs_fit(outcome, target, curve, moments)


def lbfgs_fit(outcome: Outcome, target: Target, curve: list[float], moments: Moments) -> Fit:
    """Return the fit that L-BFGS has ended with, from which ``partial_fit`` could go on."""
    memory = first_memory(moments, target)
    memory["head_start"] = _HEAD_START_EPOCHS * moments.n_rows
    memory["counts"]["steps"] = len(curve)
    swamped = target.is_swamped(outcome.model.coef, moments.variance)
    return Fit(outcome, target, curve, memory, swamped)


def fit_chunk(
    problem: Problem, options: Options, start: Model | None, memory: Memory | None
) -> Fit:
    """Run one epoch on a chunk of a stream."""
    trainer = Trainer(problem, options, start=start, memory=memory, streaming=True)
    return _fit_of(trainer, descend(trainer, None))


def fit_sparse_chunk(
    problem: Problem,
    options: Options,
    model: Model,
    memory: Memory | None,
    journal: Journal,
    *,
    shared: bool,
) -> Fit:
    """Do the same on the chunk's own columns, and change the model's coefficients in place."""
    ledger = Ledger.of(memory, model, shared=shared)
    columns, table = ledger.narrow(problem.table)
    start = Model(model.coef.take(columns, axis=1), model.intercept)
    if memory:
        memory, start = ledger.read(columns, memory, start)
    is_new = not (memory or start.coef.any() or start.intercept.any())
    problem = problem._replace(table=table)
    trainer = Trainer(
        problem, options, start=None if is_new else start, memory=memory, streaming=True
    )
    fit = _fit_of(trainer, descend(trainer, None))
    ledger.clock += trainer.kernel.elapsed
    own = fit.outcome.model
    memory = ledger.write(columns, fit.memory, own, journal)
    for coef, own_coef in zip(model.coef, own.coef, strict=True):
        journal.overwrite(coef, columns, own_coef)
    outcome = Outcome(Model(model.coef, own.intercept))
    return fit._replace(outcome=outcome, memory=memory, in_place=True)


def _fit_of(trainer: Trainer, outcome: Outcome) -> Fit:
    swamped = trainer.target.is_swamped(outcome.model.coef, trainer.moments.variance)
    return Fit(outcome, trainer.target, trainer.curve, trainer.memory(), swamped)
