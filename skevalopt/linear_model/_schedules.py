"""How the rate changes from step to step, and when descent stops."""

from collections.abc import Callable
from dataclasses import replace
from math import inf

import numpy as np

from skevalopt.linear_model._features import Model
from skevalopt.linear_model._lbfgs import can_gain, minimise
from skevalopt.linear_model._options import Options
from skevalopt.linear_model._problem import Outcome
from skevalopt.linear_model._table import EXTREME_RATIO
from skevalopt.linear_model._trainer import DivergenceError, Schedule, Trainer

_FIRST_CYCLE_STEPS = 64
# Lazy steps visit most columns seldom, so shorter cycles would only undo each other.
_FIRST_LAZY_CYCLE_EPOCHS = 6
_MAX_RETRIES = 12
_LARGEST_BOOST = 20
_EPOCHS_BEFORE_LBFGS = 100
_FINISHING_SHARE = 1e-3  # of `tol`
_STALLING_RATIO = 1000  # Beside a value this extreme, a rule cannot tell whether it has converged.
_FAR_WORSE = 1e3  # times the objective of a model that has learnt nothing

Validator = Callable[[Model], float]


def descend(trainer: Trainer, validate: Validator | None) -> Outcome:
    """Train as the options ask. A derived rate that diverges is lowered; a given one is refused."""
    start, retries = trainer.checkpoint(), 0
    while True:
        try:
            return _descend_once(trainer, validate, 0.25**retries)
        except DivergenceError as error:
            if trainer.options.eta0 is not None or retries == _MAX_RETRIES:
                remedy = "" if trainer.options.precondition else ", or set precondition=True"
                raise ValueError(
                    f"Descent diverged in epoch {error.epoch} at the step size {error.rate:.3g}. "
                    f"Lower eta0, or use eta0='auto' with learning_rate='auto'{remedy}."
                ) from None
        trainer.restore(start, forget_epochs=True)
        retries += 1


def _descend_once(trainer: Trainer, validate: Validator | None, share: float) -> Outcome:
    options = trainer.options
    schedule = _open_schedule(trainer, share)
    if trainer.streaming:
        trainer.run(schedule, 1)
        return Outcome(trainer.model())  # Chunks differ too much to judge by the loss of one.

    if options.learning_rate == "auto" and validate is None:
        if options.tol is not None:
            return _seek_optimum(trainer, options.tol, share)
        peak = share * _peak(trainer, options.max_iter)
        schedule = _annealing(trainer, peak, options.max_iter)
        for fifth in range(1, 6):
            if n_epochs := fifth * options.max_iter // 5 - len(trainer.curve):
                trainer.run(schedule, n_epochs)
                _lengthen_memory(trainer)
        outcome = Outcome(trainer.model())
    elif validate or options.tol is not None:
        outcome = _run_until_plateau(trainer, schedule, validate)
    else:
        trainer.run(schedule, options.max_iter)
        outcome = Outcome(trainer.model())
    exploded = np.greater(trainer.curve, _FAR_WORSE * (trainer.reference or inf))
    if exploded.any() and trainer.is_worse_than_nothing():
        raise DivergenceError(1 + int(exploded.argmax()), schedule.eta)
    return outcome


def _peak(trainer: Trainer, n_epochs: int) -> float:
    return trainer.options.eta0 or trainer.step_size.rate(n_epochs * trainer.steps_an_epoch)


def _annealing(trainer: Trainer, peak: float, n_epochs: int) -> Schedule:
    """Return a straight fall from `peak` to zero over the next epochs."""
    n_steps = n_epochs * trainer.steps_an_epoch
    return Schedule(peak, 1 + trainer.counts["steps"] / n_steps, -1 / n_steps)


def _open_schedule(trainer: Trainer, share: float) -> Schedule:
    """Return a schedule that does not need to know when it will end."""
    options, step_size = trainer.options, trainer.step_size
    eta = options.eta0 or share * step_size.rate(10 * step_size.settling_steps)
    if options.learning_rate == "invscaling":
        return Schedule(eta, 1.0, 1.0, -options.power_t)
    if options.learning_rate == "optimal":  # 1 / (alpha * (t0 + t)), with t0 set by the first rate
        strength = trainer.target.alpha * trainer.target.stretch**2 / trainer.target.unit
        return Schedule(eta, 1.0, eta * strength, -1.0)
    if options.formula.slows_itself:
        return Schedule(eta)
    if options.learning_rate == "auto":
        return _falling_schedule(trainer, eta)
    if options.learning_rate == "constant" and options.eta0 is None:
        return Schedule(eta * step_size.quiet_share)
    return Schedule(eta)


def _falling_schedule(trainer: Trainer, eta: float) -> Schedule:
    """Return a fall as 1 / sqrt(t), or as 1 / t where that is known to be fast enough.

    It is if the L2 penalty, not the rows, holds most coefficients in place, as on hashed text.
    """
    step_size = trainer.step_size
    slope, power = 1 / step_size.settling_steps, -0.5
    if trainer.lazy and trainer.options.eta0 is None and (rate := step_size.penalty_rate) > slope:
        # Such a fall soon forgets its start, so a rule whose steps are bounded may start higher.
        boost = min(rate / slope, _LARGEST_BOOST) if trainer.options.formula.normalises else 1
        eta, slope, power = boost * eta, boost * rate / 2, -1.0
    return Schedule(eta, 1 + slope * trainer.head_start / trainer.batch_size, slope, power)


def _run_until_plateau(trainer: Trainer, schedule: Schedule, validate: Validator | None) -> Outcome:
    """Stop after `n_iter_no_change` epochs without a gain of `tol`; "adaptive" slows down first."""
    options = trainer.options
    slowest = schedule.eta * 1e-4
    scores: list[float] = []
    best, best_model, stalled, converged = -inf, None, 0, options.tol is None
    for _ in range(options.max_iter):
        trainer.run(schedule, 1)
        score = -trainer.curve[-1]
        if validate:
            model = trainer.model()
            scores.append(score := validate(model))
            if score >= best:
                best_model = model
            if options.verbose:
                print(f"Epoch {len(scores)}: validation score {score:.6g}", flush=True)
        stalled = stalled + 1 if options.tol is not None and score <= best + options.tol else 0
        best = max(best, score)
        if stalled >= options.n_iter_no_change:
            if converged := options.learning_rate != "adaptive" or schedule.eta <= slowest:
                break
            schedule, stalled = schedule._replace(eta=schedule.eta / 5), 0
    return Outcome(best_model or trainer.model(), converged, scores if validate else None)


def _seek_optimum(trainer: Trainer, tol: float, share: float) -> Outcome:
    """Anneal until settled. Where extreme values make that a false sign, finish or say so."""
    options, table = trainer.options, trainer.problem.table
    loss, extreme = options.loss, table.extreme if options.precondition else None
    if (
        extreme
        and _can_use_lbfgs(options)
        and max(extreme.ratio, trainer.target.extremity) > EXTREME_RATIO
    ):
        n_epochs = min(-(-options.max_iter // 2), _EPOCHS_BEFORE_LBFGS)
        start = _anneal_until_settled(trainer, tol, share, n_epochs).model
        return minimise(
            table,
            trainer.target,
            replace(options, tol=_FINISHING_SHARE * tol),
            start,
            options.max_iter - len(trainer.curve),
            lambda objective: trainer.record([objective]),
        )
    outcome = _anneal_until_settled(trainer, tol, share, options.max_iter)
    if extreme and loss.of_classes and extreme.ratio > _STALLING_RATIO:
        return outcome._replace(extreme_column=extreme.column)
    return outcome


def _can_use_lbfgs(options: Options) -> bool:
    """Say whether L-BFGS has the same optimum as the rule, and works at the same scale."""
    return options.loss.smooth and options.precondition and not options.formula.weight_decay


def _anneal_until_settled(trainer: Trainer, tol: float, share: float, max_iter: int) -> Outcome:
    """Anneal in cycles, each twice as long as the last, until two in a row change nothing.

    A cycle ends without noise, so its exact objective can be compared with the last one's. Since
    it is as long as all earlier cycles together, slow progress shows too.

    Lazy epochs are too dear to repeat only to see that nothing changes, and have a quicker test.
    """
    options = trainer.options
    derived, regression = options.eta0 is None, not options.loss.of_classes
    length = -(-_FIRST_CYCLE_STEPS // trainer.steps_an_epoch)
    length = max(length, _FIRST_LAZY_CYCLE_EPOCHS) if trainer.lazy else length
    peak = share * _peak(trainer, min(length, max_iter))
    patience = min(trainer.step_size.patience / trainer.steps_an_epoch, max_iter / 4)
    best, last_gain, retries, confirming = trainer.objective(), inf, 0, False
    while epochs_left := max_iter - len(trainer.curve):
        n_epochs = min(length, epochs_left)
        checkpoint = trainer.checkpoint()
        try:
            trainer.run(_annealing(trainer, peak, n_epochs), n_epochs)
            trainer.restart_from_average()
            objective = trainer.objective()
            if not objective <= _FAR_WORSE * (trainer.reference or inf):
                raise DivergenceError(len(trainer.curve), peak)
        except DivergenceError:
            if not derived or (retries := retries + 1) > _MAX_RETRIES:
                raise
            trainer.restore(checkpoint, forget_epochs=True)
            peak /= 4
            continue

        gain = best - objective
        ceiling, best = best, min(best, objective)
        # A close fit of values is held to its own small loss, not to the spread of y.
        enough = tol * min(max(20 * best, 0.01), 1) if regression else tol
        # Far above the cycle's gain, this is noise; far below it, the cycle was longer than needed.
        excess = float(np.mean(trainer.curve[-n_epochs:])) - objective
        # The fit keeps its best model, so the curve does too; a cycle's noise would hide it.
        lowest = np.minimum.accumulate([*trainer.curve[-n_epochs:][:-1], best])
        trainer.curve[-n_epochs:] = lowest.clip(best, ceiling).tolist()
        # Gains that grow with the cycles, however small, come from a direction far from its end.
        gathering = gain > max(1.5 * abs(last_gain), enough / 100, excess / 30)
        is_telling = not gathering and 2 * n_epochs >= length and len(trainer.curve) >= patience
        settled = is_telling and abs(gain) <= enough and abs(last_gain) <= 4 * enough
        if gain < 0:
            trainer.restore(checkpoint, forget_epochs=False)
        if settled and (confirming or excess <= 10 * enough):
            return Outcome(trainer.model())
        near = enough if regression else 2 * enough  # Classes mind a loose coefficient less.
        if trainer.lazy and _is_near_optimum(trainer, near, gain if is_telling else inf):
            return Outcome(trainer.model())
        # Noisy cycles can agree by chance, so a calm one of the same length has the last word.
        confirming, last_gain = settled, gain
        if confirming:
            peak *= min(max(5 * enough / excess, 1 / 16), 1 / 4)
        else:
            peak *= _peak_change(gain, excess, enough, derived)
            length *= 2
        _lengthen_memory(trainer)
        if derived and options.formula.slows_itself:  # Its sum of squares has doubled.
            peak *= 2**0.5
    return Outcome(trainer.model(), converged=False)


def _is_near_optimum(trainer: Trainer, enough: float, gain: float) -> bool:
    """Ask a few iterations of L-BFGS, which are thrown away; for a kink, the last cycle's gain."""
    if not _can_use_lbfgs(trainer.options):
        return trainer.options.precondition and abs(gain) <= enough
    table, target = trainer.problem.table, trainer.target
    return not can_gain(table, target, trainer.options, trainer.model(), enough)


def _peak_change(gain: float, excess: float, enough: float, may_rise: bool) -> float:
    """Return what the next cycle's first rate is multiplied by."""
    if gain < -enough:
        return 1 / 4
    if excess > 100 * gain:
        return 1 / 2
    return 2 if may_rise and gain / 8 < excess < 1.5 * gain else 1


def _lengthen_memory(trainer: Trainer) -> None:
    """Let the average of squared gradients span more steps, up to some epochs.

    A short average rises with the very gradient that it divides. That damps large gradients, and
    the rule would settle beside the optimum however small its rate.
    """
    rho = trainer.rule["rho"]
    if trainer.options.formula.forgets:
        forgetting = max((1 - rho) / 8, 0.1 / trainer.steps_an_epoch)
        trainer.rule = trainer.rule | {"rho": max(rho, 1 - forgetting)}
