"""The directions of L-BFGS: from a first estimate of the curvature, corrected by each step."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from skevalopt._base.arrays import Array, Floats
from skevalopt._kernels import lasso
from skevalopt.linear_model._curvature import DAMPING, Curvature, Whitener, inverse_root
from skevalopt.linear_model._objective import Point

_FEWEST_PAIRS, _MOST_PAIRS = 10, 40
_MEMORY_VALUES = 1 << 17  # More pairs than the fewest are kept while they fit the cache.
_SWEEPS = 30  # of coordinate descent, after which solving for the non-zeros at once is faster
_MOST_SOLVES = 5


class Proposal(NamedTuple):
    step: Floats
    slope: float  # of the objective along the step. A full step promises to gain half of it.
    signs: Floats | None = None  # A parameter that would lose this sign stops at zero.


class Memory:
    """The last steps and the changes of gradient that they caused, in whitened coordinates.

    On wide tables, reading these takes longer than reading X, so they are float32. That bends a
    direction slightly, and moves no optimum. The first gradient should have a length of 1.
    """

    def __init__(self, size: int) -> None:
        room = 1 + min(max(_MEMORY_VALUES // size, _FEWEST_PAIRS), _MOST_PAIRS)
        self.pairs = np.empty((room, 2, size), np.float32)
        self.products = np.zeros((room, 2, room))  # of each vector with each change
        self.order: list[int] = []  # the places of the pairs, the oldest first
        self.spare, self.n_places = 0, 0

    @property
    def draft(self) -> Array:
        """Where to write the next step and its change of gradient."""
        return self.pairs[self.spare]

    def keep_draft(self) -> None:
        """Remember that pair, unless it shows no curvature or one that float32 cannot hold."""
        place, count = self.spare, max(self.n_places, self.spare + 1)
        products = (self._vectors(count) @ self.draft[1]).reshape(count, 2)
        if not (np.isfinite(products).all() and products[place].min() > 1e-30):
            self.draft[...] = 0
            return
        self.products[:count, :, place] = products
        self.products[place, 1, :count] = products[:, 1]
        self.order.append(place)
        self.n_places = count
        self.spare = self.order.pop(0) if count == len(self.pairs) else count

    def _vectors(self, count: int) -> Array:
        return self.pairs[:count].reshape(2 * count, -1)

    def step(self, gradient: Array, free: Array | None = None) -> Array:
        """Return the quasi-Newton step; with `free`, that of those parameters alone."""
        if not (order := self.order):
            return -gradient
        vectors, products = self._vectors(self.n_places), self.products
        if free is not None:
            vectors = vectors.take(free, axis=1)
            products = (vectors @ vectors[1::2].T).astype(float).reshape(self.n_places, 2, -1)
            order = [i for i in order if products[i, :, i].min() > 1e-6 * self.products[i, 0, i]]
            if not order:
                return -gradient
        along = (vectors @ gradient).astype(float).reshape(-1, 2)[order]

        # The compact form of Byrd, Nocedal and Schnabel, which reads the vectors only twice.
        crossed, changes = np.triu(products[order, 0][:, order]), products[order, 1][:, order]
        size = crossed[-1, -1] / changes[-1, -1]
        of_changes = lapack.dtrtrs(crossed, along[:, 0])[0]
        pulls = crossed.diagonal() * of_changes + size * (changes @ of_changes - along[:, 1])
        shares = np.zeros((self.n_places, 2), np.float32)
        shares[order, 0] = -lapack.dtrtrs(crossed, pulls, trans=1)[0]
        shares[order, 1] = size * of_changes
        return blas.saxpy(gradient, shares.ravel() @ vectors, a=-size)


class Directions:
    """Proposes steps. Each call follows a move of `length` times the last proposal."""

    def propose(self, point: Point, length: float) -> Proposal:
        raise NotImplementedError


class SmoothDirections(Directions):
    """L-BFGS itself."""

    def __init__(self, whitener: Whitener, point: Point) -> None:
        self.unit = float(np.linalg.norm(whitener.whiten(point.gradient))) or 1.0
        self.inward, self.outward = whitener.times(1 / self.unit), whitener.times(self.unit)
        self.memory = Memory(point.params.size)
        self.last: tuple[Array, Array] | None = None

    def propose(self, point: Point, length: float) -> Proposal:
        memory, gradient = self.memory, self.inward.whiten(point.gradient, np.float32)
        if self.last:
            np.multiply(self.last[0], np.float32(length), out=memory.draft[0])
            np.subtract(gradient, self.last[1], out=memory.draft[1])
            memory.keep_draft()
        step = memory.step(gradient)
        self.last = step, gradient
        coloured = self.outward.colour(step.reshape(point.params.shape))
        return Proposal(coloured, float(np.vdot(coloured, point.gradient)))


class OrthantDirections(Directions):
    """L-BFGS with an L1 penalty, for many parameters: none changes its sign within a step.

    This follows OWL-QN, by Andrew and Gao, but leaves the zeros that should stay out of the
    curvature, and lets non-zero parameters go wherever that sends them.
    """

    def __init__(self, diagonal: Floats, thresholds: Floats) -> None:
        self.factors, self.thresholds = 1 / np.sqrt(diagonal.ravel()), thresholds
        self.memory, self.unit = Memory(diagonal.size), 0.0
        self.last: Point | None = None

    def propose(self, point: Point, length: float) -> Proposal:
        params, gradient = point.params.ravel(), point.gradient.ravel()
        if self.last:
            moved, changed = (
                params - self.last.params.ravel(),
                gradient - self.last.gradient.ravel(),
            )
            np.divide(moved / self.factors, self.unit, out=self.memory.draft[0])
            np.divide(changed * self.factors, self.unit, out=self.memory.draft[1])
            self.memory.keep_draft()
        self.last = point
        free = np.flatnonzero((params != 0) | (abs(gradient) >= self.thresholds))
        own, thresholds, factors = params[free], self.thresholds[free], self.factors[free]
        own_signs = np.sign(np.where(own != 0, own, -gradient[free])) * (thresholds > 0)
        slopes = gradient[free] + thresholds * own_signs
        self.unit = self.unit or float(np.linalg.norm(slopes * factors)) or 1.0
        whitened = (slopes * factors / self.unit).astype(np.float32)
        own_step = self.memory.step(whitened, free) * factors * self.unit
        own_step[(own == 0) & (own_step * own_signs < 0)] = 0
        step, signs = np.zeros((2, *point.params.shape))
        step.ravel()[free], signs.ravel()[free] = own_step, own_signs
        return Proposal(step, own_step @ slopes, signs)


class ProximalDirections(Directions):
    """BFGS with an L1 penalty, for few parameters: a step minimises a quadratic plus L1."""

    def __init__(self, matrix: Floats, thresholds: Floats) -> None:
        self.matrix, self.thresholds = matrix, thresholds
        matrix.reshape(-1)[:: len(matrix) + 1] *= 1 + DAMPING
        self.last: Point | None = None
        self.corrected = False

    def propose(self, point: Point, length: float) -> Proposal:
        if self.last:
            self._correct(
                (point.params - self.last.params).ravel(),
                (point.gradient - self.last.gradient).ravel(),
            )
        self.last = point
        params, gradient = point.params.ravel(), point.gradient.ravel()
        goal = self._minimise(params, gradient)
        slope = gradient @ (goal - params) + self.thresholds @ (abs(goal) - abs(params))
        return Proposal((goal - params).reshape(point.params.shape), float(slope))

    def _correct(self, step: Floats, change: Floats) -> None:
        expected = self.matrix @ step
        seen, foreseen = step @ change, step @ expected
        if not 0 < 1e-8 * foreseen < seen:
            return
        if not self.corrected and seen < foreseen:  # Losses flatten as a whole as the fit improves.
            self.matrix *= seen / foreseen
            expected, foreseen = expected * (seen / foreseen), seen
        self.corrected = True
        pair = np.stack([change / np.sqrt(seen), expected / np.sqrt(foreseen)])
        self.matrix += (pair.T * [1, -1]) @ pair

    def _minimise(self, params: Floats, gradient: Floats) -> Floats:
        """Alternate coordinate descent, which finds the zeros, with exact steps on the others."""
        matrix, thresholds = self.matrix, self.thresholds
        goal, slopes = params.copy(), gradient.copy()
        enough = 1e-8 * lasso.sweep(matrix, thresholds, goal, slopes, 1, 0.0)
        for _ in range(_MOST_SOLVES):
            if lasso.sweep(matrix, thresholds, goal, slopes, _SWEEPS, enough) <= enough:
                break
            free = np.flatnonzero((goal != 0) | (thresholds == 0))
            goal[free] = _solve_keeping_signs(
                matrix[free][:, free], goal[free], slopes[free], thresholds[free]
            )
            slopes = gradient + matrix @ (goal - params)
        return goal


def _solve_keeping_signs(
    matrix: Floats, point: Floats, slopes: Floats, thresholds: Floats
) -> Floats:
    """Go towards the minimum for these signs. Each parameter that reaches zero on the way stays."""
    signs = np.sign(point) * (thresholds > 0)
    root = inverse_root(matrix)
    goal = point - root @ (root.T @ (slopes + thresholds * signs))
    while len(crossing := np.flatnonzero(goal * signs < 0)):
        shares = point[crossing] / (point[crossing] - goal[crossing])
        first = crossing[shares.argmin()]
        point += shares.min() * (goal - point)
        # Holding a parameter at zero takes one direction out of the inverse's root.
        held = root[first] / np.sqrt(root[first] @ root[first])
        column = root @ held
        goal -= column * (goal[first] / column[first])
        root = blas.dger(-1.0, column, held, a=root, overwrite_a=True)
        point[first] = goal[first] = root[first] = signs[first] = 0
    return goal


def directions_from(curvature: Curvature) -> Directions:
    """Return the directions that suit the penalty and the kind of curvature."""
    shape, lasso_by_column = curvature.objective.shape, curvature.objective.lasso
    if lasso_by_column is None:
        return SmoothDirections(curvature.whitener(), curvature.point)
    thresholds = np.repeat(lasso_by_column, shape[1])
    if curvature.recipe.kind == "diagonal":
        return OrthantDirections(curvature.diagonal(), thresholds)
    return ProximalDirections(curvature.matrix(), thresholds)
