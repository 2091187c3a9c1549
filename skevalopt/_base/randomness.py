"""Random streams from a user's ``random_state``."""

from numbers import Integral

import numpy as np

from skevalopt._base.checks import InvalidOptionError

RandomState = int | np.random.RandomState | np.random.Generator | None


def draw_seed(random_state: RandomState) -> int:
    """Return an integer seed: an integer itself, else one draw from the given generator.

    None draws from NumPy's global generator, as in scikit-learn, so ``np.random.seed`` holds.
    """
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**63, dtype=np.int64))
    if isinstance(random_state, Integral) and random_state >= 0:
        return int(random_state)
    raise InvalidOptionError(
        "random_state must be None, a non-negative integer, or a NumPy Generator or RandomState, "
        f"got {random_state!r}."
    )


def stream(seed: int, index: int = 0) -> np.random.Generator:
    """Return stream number `index` of a seed. Streams are independent of each other."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(index,)))
