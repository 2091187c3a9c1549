"""Estimates of the objective's curvature, from which L-BFGS starts.

There are three kinds, from the cheapest to the closest:

- diagonal: each parameter's own curvature;
- shared: the columns' correlations, taken to be the same for every output;
- full: with several outputs, how each bends and how they pull on each other.

The last two read a sample of rows. Each is worth its cost only once the fit has run for as long.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.threads import map_tasks
from skevalopt._kernels import batch
from skevalopt.linear_model._coordinates import Coordinates
from skevalopt.linear_model._features import Matrix, row_work, spans_of
from skevalopt.linear_model._objective import Objective, Point
from skevalopt.linear_model._table import Table, sample_rows

MAX_MATRIX_SIDE = 1025  # 1,024 columns and the intercept: 8 MB
_LEAST_SAMPLE = 2048
_ROWS_A_COLUMN = 24  # in the smallest sample, whose eigenvalues are then within 50% of the truth
_BLOCK_VALUES = 1 << 15
_TAME_REACH = 16  # standard deviations
DAMPING = 1e-11  # of the diagonal, against the rounding errors of a singular matrix
_LEAST_CURVATURE = 1e-30
_WEAK_PENALTY = 0.1  # of the curvature that the rows give a column


class Recipe(NamedTuple):
    cost: float  # in iterations of L-BFGS
    kind: str
    sample_size: int = 0


def recipes_for(X: Matrix, shape: tuple[int, int], has_lasso: bool) -> list[Recipe]:
    """Return the estimates that suit this problem's size, the closest last."""
    (side, n_outputs), n_rows = shape, X.shape[0]
    size = side * n_outputs
    # Costs are in reads of one dense value, a little under a nanosecond.
    iteration = n_rows * row_work(X, n_outputs) + 30 * size + 400_000
    if has_lasso and size <= MAX_MATRIX_SIDE:
        iteration += 20 * size**2  # for the step on the matrix
    kinds = []
    if (size if has_lasso else side) <= MAX_MATRIX_SIDE:
        kinds.append(("shared", side, 0.05 if n_outputs == 1 else 0.5))
    if n_outputs > 1 and size <= MAX_MATRIX_SIDE:
        kinds.append(("full", size, 0.05))
    recipes = [Recipe(0.0, "diagonal")]
    for kind, width, factoring in kinds:
        sample_size = max(_LEAST_SAMPLE, _ROWS_A_COLUMN * side)
        while True:
            sample_size = min(sample_size, n_rows)
            cost = sample_size * (100 + width * (8 + 0.03 * width)) + factoring * width**3
            recipes.append(Recipe(cost / iteration, kind, sample_size))
            if sample_size == n_rows:
                break
            sample_size *= 4
    return recipes


@dataclass(frozen=True)
class Whitener:
    """A change of coordinates, step = T @ whitened step, that makes the curvature about 1."""

    basis: Floats | None  # mixes the columns or, if it is as large, all parameters
    factors: Floats | float  # then scale each parameter
    balanced: bool  # Steps sum to zero over the outputs, as the optimum of a softmax does.

    def times(self, factor: float) -> "Whitener":
        return replace(self, factors=self.factors * factor)

    def whiten(self, gradient: Floats, dtype: type = np.float64) -> Array:
        """Return a gradient in the whitened coordinates, flat."""
        shape = gradient.shape
        if self.balanced:
            gradient = balance(gradient)
        if self.basis is not None:
            gradient = (self.basis.T @ gradient.reshape(len(self.basis), -1)).reshape(shape)
        return np.multiply(gradient, self.factors, out=np.empty(shape, dtype)).ravel()

    def colour(self, whitened: Array) -> Floats:
        """Return the step for a whitened one."""
        step = np.multiply(whitened, self.factors, dtype=np.float64)
        if self.basis is not None:
            step = (self.basis @ step.reshape(len(self.basis), -1)).reshape(step.shape)
        return balance(step) if self.balanced else step


def balance(params: Floats) -> Floats:
    """Subtract from each row its mean over the outputs."""
    return params - (params @ np.full(params.shape[-1], 1 / params.shape[-1]))[..., None]


@dataclass(frozen=True)
class Curvature:
    """The curvature at a point. `table` weighs each row by about its own curvature there."""

    objective: Objective
    table: Table
    point: Point
    recipe: Recipe

    @property
    def _is_softmax(self) -> bool:
        target = self.objective.target
        return target.loss.is_softmax(target.n_outputs)

    @property
    def _by_output(self) -> Floats:
        return np.maximum(self.point.curvatures, _LEAST_CURVATURE)

    @cached_property
    def hides_flat_directions(self) -> bool:
        """Whether a diagonal stands for more nearly unpenalised columns than there are rows.

        Many directions then change no row's output, and feel only the penalty.
        """
        objective = self.objective
        if self.recipe.kind != "diagonal" or objective.lasso is not None or not objective.target.l2:
            return False
        n_free = np.count_nonzero(objective.ridge < _WEAK_PENALTY * self._by_output.mean())
        return bool(n_free > objective.X.shape[0] + 1)

    def diagonal(self) -> Floats:
        ridge = self.objective.ridge
        if not self.hides_flat_directions:
            return self._by_output + ridge
        # Those directions are equally flat, and so cost few iterations, in the user's own units.
        # Only the largest columns, far fewer than the rows, are scaled down from there.
        rank = 1 + self.objective.X.shape[0] // 10
        least = np.partition(ridge[:, 0], rank)[rank] or 1.0
        return self._by_output * np.maximum(ridge / least, 1) + ridge

    def whitener(self) -> Whitener:
        if self.recipe.kind == "diagonal":
            roots = np.sqrt(self.diagonal())
            return Whitener(None, np.reciprocal(roots, out=roots), self._is_softmax)
        if self.recipe.kind == "full" or self.objective.shape[1] == 1:
            return Whitener(inverse_root(self.matrix()), 1.0, self._is_softmax)
        usual = self._by_output.mean()
        basis, shares = joint_basis(usual * self._gram(), self.objective.ridge[:, 0])
        shares = shares[:, None]
        factors = 1 / np.sqrt(shares * self._by_output / usual + (1 - shares))
        return Whitener(basis, factors, self._is_softmax)

    def matrix(self) -> Floats:
        """Return the curvature in all parameters, in the order of ``params.ravel()``."""
        side, n_outputs = self.objective.shape
        matrix: Any
        if self.recipe.kind == "full":
            matrix = self._full_matrix()
        else:
            matrix = np.kron(self._gram(), np.diag(self._by_output))
        diagonal = matrix.reshape(-1)[:: side * n_outputs + 1]
        # Where the sample saw no curvature at all, the parameter's own is the better guess.
        diagonal += np.where(diagonal > 0, 0, np.tile(self._by_output, side))
        diagonal += np.repeat(self.objective.ridge, n_outputs)
        return matrix

    def _gram(self) -> Floats:
        """Return the weighted mean of the rows' outer products. It belongs to the table alone."""
        table, coordinates = self.table, self.objective.coordinates
        key = "gram", coordinates, self.recipe.sample_size
        if key not in table.learnt:
            rows, counts = _sample(table, coordinates, self.recipe.sample_size)
            weights = counts if table.weights is None else counts * table.weights[rows]

            def product(block: Floats, span: slice) -> Floats:
                block *= np.sqrt(weights[span] / table.moments.weight)[:, None]
                return block.T @ block

            table.learnt[key] = self._sum_blocks(product, rows, self.objective.shape[0])
        return table.learnt[key]

    def _full_matrix(self) -> Floats:
        target, (side, n_outputs) = self.objective.target, self.objective.shape
        rows, counts = _sample(self.table, self.objective.coordinates, self.recipe.sample_size)
        weights = target.gain / len(target.values) * counts
        if target.weights is not None:
            weights *= target.weights[rows]

        def product(block: Floats, span: slice) -> Floats:
            classes = target.values[rows[span]]
            _, slopes, curvatures = batch.differentiate_outputs(
                self.objective.kernel_loss, block @ self.point.params, classes
            )
            block *= np.sqrt(weights[span])[:, None]
            matrix = np.zeros((side, n_outputs, side, n_outputs))
            if self._is_softmax:
                chances = slopes + (classes[:, None] == np.arange(n_outputs))
                spread = (block[:, :, None] * chances[:, None]).reshape(len(block), -1)
                matrix -= (spread.T @ spread).reshape(matrix.shape)
            for k in range(n_outputs):
                matrix[:, k, :, k] = (block.T * curvatures[:, k]) @ block
            return matrix

        matrix = self._sum_blocks(product, rows, side * n_outputs)
        if self._is_softmax:
            # Raising all outputs alike has no curvature. Lend it some wherever no step should go.
            fixed = np.arange(side) if self.objective.lasso is None else np.array([side - 1])
            matrix[fixed, :, fixed, :] += (
                np.einsum("jkjk->j", matrix)[fixed, None, None] / n_outputs**2
            )
        return matrix.reshape(side * n_outputs, -1)

    def _sum_blocks(
        self, product: Callable[[Floats, slice], Floats], rows: Array, width: int
    ) -> Floats:
        """Add up `product` of blocks of these rows, in two halves that can run at once."""
        X, coordinates = self.objective.X, self.objective.coordinates
        size = max(width // 2, _BLOCK_VALUES // width)
        spans = [slice(start, start + size) for start in range(0, len(rows), size)]

        def total(spans: list[slice]) -> Any:
            return sum(product(coordinates.scaled_rows(X, rows[span]), span) for span in spans)

        first, *others = map_tasks(total, [half for half in (spans[::2], spans[1::2]) if half])
        return sum(others, first)


def grams_under(table: Table, coordinates: Coordinates, size: int, weightings: Floats) -> Floats:
    """Return the rows' summed outer products under each weighting, from one sample of `size`."""
    side = len(coordinates.scale)
    rows, counts = _sample(table, coordinates, size)
    grams, step = np.zeros((len(weightings), side, side)), max(side, 8 * _BLOCK_VALUES // side)
    for start in range(0, len(rows), step):
        span = slice(start, start + step)
        block = coordinates.scaled_rows(table.X, rows[span])
        for gram, weights in zip(grams, weightings, strict=True):
            own = weights[rows[span]] * counts[span]
            weighted = block[own > 0] * np.sqrt(own[own > 0])[:, None]
            gram += weighted.T @ weighted
    return grams


def is_tame(table: Table, coordinates: Coordinates) -> bool:
    """Say whether all columns lack rare and large values, so that no few rows decide anything."""
    return bool(
        (table.moments.reach[coordinates.columns] * coordinates.scale[:-1] <= _TAME_REACH).all()
    )


def _sample(table: Table, coordinates: Coordinates, size: int) -> tuple[Array, Floats]:
    """Return a sample of rows, and how many rows each stands for.

    A row's chance follows its weight times its squared length. Every column has the same share of
    the lengths, so the few rows that carry a rare flag or a heavy tail are sure to be drawn.
    """
    X, n_rows = table.X, table.X.shape[0]
    if size >= n_rows:
        rows = np.arange(n_rows) if table.weights is None else np.flatnonzero(table.weights)
        return rows, np.ones(len(rows))
    tame = is_tame(table, coordinates)
    if tame and table.weights is None:
        return sample_rows(n_rows, None, size), np.full(size, n_rows / size)
    chances = np.ones(n_rows)
    if not tame:
        columns, scale, shift = coordinates.columns, coordinates.scale, coordinates.shift
        map_tasks(
            lambda span: batch.Reader(X, 1, columns, scale, shift).measure(*span, chances),
            spans_of(n_rows, row_work(X, 1), len(scale)),
        )
        chances = np.nan_to_num(chances).clip(1, 1e200)
    if table.weights is not None:
        chances *= table.weights / table.weights.max()
    rows, draws = np.unique(sample_rows(n_rows, chances, size), return_counts=True)
    return rows, draws * chances.sum() / (size * chances[rows])


def joint_basis(gram: Floats, ridge: Floats) -> tuple[Floats, Floats]:
    """Return a basis that makes the correlations and the penalty diagonal, and so any mix of them.

    In it their sum is the identity. Also return the correlations' share of each diagonal entry.
    """
    basis = inverse_root(gram + np.diag(ridge))
    shares, rotation = np.linalg.eigh(basis.T @ gram @ basis)
    return basis @ rotation, shares.clip(0, 1)


def inverse_root(matrix: Floats) -> Floats:
    """Return T such that ``T @ T.T`` is the inverse of a curvature, damped if that is singular."""
    units = np.sqrt(matrix.diagonal() + 1e-300)
    scaled, damping = matrix / units / units[:, None], DAMPING
    while damping < 1:
        np.fill_diagonal(scaled, 1 + damping)
        root, failed = lapack.dpotrf(scaled.T, clean=True)
        if not failed:
            return lapack.dtrtri(root, overwrite_c=True)[0] / units[:, None]
        damping *= 100
    return np.diag(1 / units)
