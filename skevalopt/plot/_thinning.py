"""Thinning of long curves, with no visible change. Needs no drawing library."""

import numpy as np
from numpy.typing import NDArray

from skevalopt._base.arrays import Array

# Finer than the pixels of a full-page figure at 300 dpi.
RESOLUTION = 4000


def thin_curve(x: Array, y: Array, resolution: int = RESOLUTION) -> NDArray[np.intp]:
    """Return the increasing positions of the points to draw, at most ``4 * resolution``.

    `x` must be finite and monotonic, in either direction; `y` may jump about. The range of `x` is
    cut into `resolution` strips, and each keeps its first, last, lowest and highest point, so the
    thinned line covers the same heights in every strip as the full one.
    """
    n_points = len(x)
    if n_points <= 4 * resolution:
        return np.arange(n_points)
    if x[0] > x[-1]:
        return n_points - 1 - thin_curve(x[::-1], y[::-1], resolution)[::-1]
    edges = np.linspace(x[0], x[-1], resolution, endpoint=False)
    bounds = np.unique(np.r_[0, np.searchsorted(x, edges), n_points])
    kept = []
    for start, stop in zip(bounds[:-1].tolist(), bounds[1:].tolist(), strict=True):
        strip = y[start:stop]
        kept += [start, start + int(strip.argmin()), start + int(strip.argmax()), stop - 1]
    return np.unique(kept)
