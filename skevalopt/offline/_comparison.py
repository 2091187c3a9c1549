"""One model's metric set against a gate's limit, in every scope of a report."""

from functools import cached_property

import numpy as np

from skevalopt._base.arrays import Array, Floats
from skevalopt.offline._findings import Findings
from skevalopt.offline._gates import Gate
from skevalopt.stats import DEFAULT_POWER, FLIP_PVALUES, holm, pvalue_beyond, quantile, units_needed

UNDEFINED = "The metric or its interval is undefined on these rows."
# Below this many rows, clusters or positives, a test may miss even a model that is broken.
_FEW_UNITS = 30
_GROSS_FACTOR, _FEWEST_OF_A_CLASS = 30, 4


class Comparison:
    """Numbers are signed so that the limit is a floor, and have one value a scope."""

    def __init__(self, report: Findings, gate: Gate, model: str, title: str) -> None:
        numbers, self.report, self.is_paired = report._numbers, report, gate._is_paired
        self.level = float(report.confidence_level or 0)
        self.own = numbers.cells.index((model, title))
        self.place = numbers.pairs.index((model, title)) if self.is_paired else self.own
        self.column = self.place + len(numbers.cells) * self.is_paired
        self.values = (numbers.differences if self.is_paired else numbers.estimates)[:, self.place]
        self.df = numbers.degrees_of_freedom(paired=self.is_paired)[:, self.place]
        greater_is_better, *bounds = numbers.traits_of(title)
        self.sign = 1 if (greater_is_better if self.is_paired else gate.at_most is None) else -1
        self.worst, self.best = sorted(self.sign * bound for bound in bounds)
        self.estimate, *ends = self.sign * self.values[:, :3].T
        self.low, self.high = ends[:: self.sign]
        limit, self.is_relative = self.sign * float(gate.at_least or gate.at_most or 0), False
        self.baseline = self.own
        if self.is_paired:
            self.baseline = numbers.cells.index((str(report.baseline), title))
            limit, self.is_relative = gate._least_gain
        self.floor = self.lowest_floor = np.full(len(self.estimate), limit)
        if self.is_relative:
            self._scale_by_baseline(limit)
        sides = ("low", "high")[:: self.sign]
        is_undefined = np.isnan(self.estimate + self.low + self.high)
        self.can_pass, self.can_fail = (
            ~numbers.is_in_doubt(side, paired=self.is_paired)[:, self.place] & ~is_undefined
            for side in sides
        )

    def _scale_by_baseline(self, share: float) -> None:
        """The limit is then an estimate too, so the ends take in its noise, as Fieller's do."""
        numbers = self.report._numbers
        value, *ends = numbers.estimates[:, self.baseline].T
        self.unit, self.floor = abs(value), share * abs(value)
        self.lowest_floor = self.floor - abs(share) * np.min(abs(ends - value), axis=0)
        reaches = np.array([self.estimate - self.low, self.high - self.estimate])
        if numbers.errors is None:  # A stored report may lack the covariance; take the worst.
            reaches += abs(share) * np.max(abs(ends - value), axis=0)
        else:
            size = np.where(value == 0, 1, self.unit)  # In this unit no square overflows.
            own, base, both = numbers.errors[:, [self.own, self.baseline, self.column]].T / size
            slope, squares = self.sign * share * np.sign(value), (reaches / size) ** 2
            added = (slope * base) ** 2 - slope * (own**2 - base**2 - both**2)
            # Each end keeps whatever it allows for beyond the standard error.
            least = quantile(self.df, (1 - self.level) / 2) ** 2 * added
            with np.errstate(invalid="ignore", divide="ignore"):
                squares += np.where(added < 0, squares * added / both**2, least)
            reaches = size * np.sqrt(np.maximum(squares, 0))
        self.low, self.high = self.estimate - reaches[0], self.estimate + reaches[1]

    def shown(self, scope: int) -> Floats:
        """Return the estimate and its interval as the gate states its limit."""
        if not self.is_relative:
            return self.values[scope, :3]
        ends = (self.low[scope], self.high[scope])[:: self.sign]
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.sign * np.array([self.estimate[scope], *ends]) / self.unit[scope]

    @cached_property
    def units(self) -> Floats:
        return self.report._numbers.units(paired=self.is_paired)[:, self.place]

    @cached_property
    def is_too_few(self) -> Array:
        return self.report._is_too_few(paired=self.is_paired)[:, self.place]

    @cached_property
    def is_tested(self) -> Array:
        """Mark the segments in which a valid test could show harm."""
        return np.r_[False, (self.can_fail & ~self.is_too_few)[1:]]

    @cached_property
    def pvalues(self) -> Floats:
        """Each tested segment's adjusted p-value of lying below the floor; NaN for the others."""
        bounds = () if self.is_paired else (self.worst, self.best)
        pvalues = pvalue_beyond(self.floor, self.estimate, self.high, self.df, self.level, *bounds)
        if self.is_paired:  # A loss beyond a margin is never surer than a loss at all.
            pvalues = np.fmax(pvalues, self.values[:, 3] * (self.floor <= 0))
        for (scope, column), margins in (self.report._numbers.sure_margins or {}).items():
            if column == self.column:
                is_beyond = self.sign * np.array(margins) < min(self.lowest_floor[scope], 0)
                pvalues[scope] = FLIP_PVALUES[is_beyond].min(initial=pvalues[scope])
        # Constant predictions show without the labels, so those segments are their own family.
        families = (self.is_tested & own for own in (self._is_flat, ~self._is_flat))
        return np.fmin(*(holm(np.where(own, pvalues, np.nan)) for own in families))

    @cached_property
    def _is_flat(self) -> Array:
        """Mark where the model gives every row the same number, and no baseline does."""
        numbers = self.report._numbers
        is_constant = np.zeros((len(self.floor), len(numbers.cells)), bool)
        is_constant[tuple(np.array(numbers.constant, int).reshape(-1, 2).T)] = True
        return is_constant[:, self.own] & ~(is_constant[:, self.baseline] & self.is_paired)

    @cached_property
    def fails(self) -> Array:
        return self.pvalues < 1 - self.level

    @cached_property
    def looks_beyond(self) -> Array:
        """Mark estimates beyond the limit, and a value that only the baseline has."""
        if not self.is_paired:
            return self.estimate < self.floor
        own, base = np.isfinite(self.report._numbers.estimates[:, [self.own, self.baseline], 0].T)
        return (self.estimate < self.floor) | (base & ~own)

    @cached_property
    def suspicions(self) -> dict[str, Array]:
        """Mark the segments that look broken, though their test cannot show it."""
        numbers, reference = self.report._numbers, self.floor
        own, *ends = self.sign * numbers.estimates[:, self.own].T
        is_small, signs = self.units < _FEW_UNITS, {}
        if self.is_paired:
            reference, *theirs = self.sign * numbers.estimates[:, self.baseline].T
            is_apart = np.max(ends, axis=0) < np.min(theirs, axis=0) + self.floor
            signs["Its interval lies wholly beyond the baseline's"] = is_apart & is_small
        is_gross = self.best - own > _GROSS_FACTOR * (self.best - reference)
        signs[f"The loss is over {_GROSS_FACTOR} times too large"] = is_gross & np.isinf(self.worst)
        signs["The model gives every row the same value"] = self._is_flat
        # The typical noise is itself an estimate, from all the segments' units.
        df, tail = self.units[self.is_tested].sum() / 4, (1 - self.level) / 2
        reach = quantile(df, tail / max(1, (self.is_tested & (self.df < _FEW_UNITS)).sum()))
        is_dominated = (self.df < _FEW_UNITS) & np.isfinite(self.worst)  # And not by a long tail.
        is_weak = is_small | (is_dominated & (self.high < self.floor))
        signs["It is far worse than is usual for its size"] = is_weak & (self._shortfalls > reach)
        return {text: marks & self.looks_beyond & ~self.fails for text, marks in signs.items()}

    @cached_property
    def _shortfalls(self) -> Floats:
        """How far each estimate lies beyond the limit, in the typical segment's standard errors.

        Breaking a model also raises the spread of its results, which blunts a segment's own test.
        """
        errors, roots = self.report._numbers.errors, np.sqrt(self.units)
        if errors is None or not self.is_tested.any():
            return np.full(len(roots), np.nan)
        typical = np.quantile((errors[:, self.column] * roots)[self.is_tested], 0.5, method="lower")
        return (self.floor - self.estimate) * roots / (typical or np.nan)

    @cached_property
    def is_judged(self) -> Array:
        """Mark the segments that were tested or, with a few positives, are as usual."""
        numbers, is_usual = self.report._numbers, False
        if numbers.n_positive is not None:
            is_of_class = self.units == np.minimum(
                numbers.n_positive, numbers.n_rows - numbers.n_positive
            )
            is_usual = is_of_class & (self.units >= _FEWEST_OF_A_CLASS) & (self._shortfalls < 1)
        is_judged = self.is_tested | (is_usual & self.can_fail)
        return np.r_[False, (is_judged & ~np.any(list(self.suspicions.values()), axis=0))[1:]]

    def size_needed(self, scope: int) -> int | None:
        """Return the log's rows, or its clusters, that would settle a scope if its estimate holds.

        None means that more of the same rows would not help, or that nothing can be said.
        """
        numbers, gap = self.report._numbers, self.estimate[scope] - self.floor[scope]
        is_safe, end = (self.can_pass, self.low) if gap > 0 else (self.can_fail, self.high)
        if not (gap and is_safe[scope]) or self.deciders(scope):
            return None
        size, tail = numbers.n_groups or int(numbers.n_rows[0]), (1 - self.level) / 2
        # No segment counts as worse before it has passed Holm's adjustment.
        adjusted = tail / (max(1, self.is_tested.sum()) if scope else 1)
        error = abs(end[scope] - self.estimate[scope]) / float(quantile(self.df[scope], tail))
        if not np.isfinite(error):
            return None
        needed: float = units_needed(error, size, abs(gap), adjusted, DEFAULT_POWER, False)
        if scope or self.is_too_few[scope]:
            needed = max(needed, size * _FEW_UNITS / max(1, self.units[scope]))
        step = 10 ** max(0, len(str(int(needed := max(needed, size + 1)))) - 2)
        return int(-(-needed // step) * step)

    def deciders(self, scope: int) -> str:
        """Name the few units that decide a result, if there are such."""
        return str((self.report._numbers.deciders or {}).get((scope, self.column), ""))

    def obstacle(self, scope: int) -> str:
        """Say why a scope cannot be judged."""
        numbers = self.report._numbers
        places = numbers.difference_caveats if self.is_paired else numbers.result_caveats
        if np.isnan(self.estimate[scope]):
            return UNDEFINED
        if places is not None and (caveats := numbers.caveats[places[scope, self.place]]):
            return " ".join(caveats)
        if self.is_too_few[scope]:
            noun = "row" if self.report.groups is None else "group"
            count = f"{self.units[scope]:.0f} {noun}{'s' * bool(self.units[scope] != 1)}"
            is_of_class = self.report.groups is None and self.units[scope] < numbers.n_rows[scope]
            return f"It rests on {count}{' of one class' * bool(is_of_class)}, too few for a test."
        for sentence, marks in self.suspicions.items():
            if scope and marks[scope]:
                return f"{sentence}, but no test can be sure. {self.deciders(scope)}".strip()
        return UNDEFINED
