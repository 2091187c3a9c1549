import numpy as np
import pytest

from skevalopt.plot._thinning import thin_curve


@pytest.mark.parametrize("direction", [1, -1])
def test_every_strip_keeps_its_extremes(direction):
    generator = np.random.default_rng(0)
    x = np.r_[0, np.sort(generator.random(50_000) ** 3), 1][::direction]
    y = generator.normal(size=len(x))
    kept = thin_curve(x, y, resolution=64)
    assert len(kept) <= 256
    assert (kept[0], kept[-1]) == (0, len(x) - 1)
    assert (np.diff(kept) > 0).all()
    strips = np.minimum(x * 64, 63).astype(int)
    for strip in range(64):
        full, thin = y[strips == strip], y[kept][strips[kept] == strip]
        assert (thin.min(), thin.max()) == (full.min(), full.max())


def test_short_curves_are_kept_whole():
    assert thin_curve(np.arange(5), np.arange(5)).tolist() == [0, 1, 2, 3, 4]
