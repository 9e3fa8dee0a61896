"""Which clips each step sees. A batch follows from the seed and the step, so there is no state."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np


class Sampler:
    """Takes clips from several pools in turn, and from each pool in shuffled laps.

    With a pool per class, classes are balanced in every batch, and no clip comes twice before
    the others of its class have come once.
    """

    def __init__(self, pools: Sequence[np.ndarray], batch_size: int, rng: np.random.Generator):
        self._pools = pools
        self._batch_size = batch_size
        self._seed = int(rng.integers(2**63))
        self._shuffled = lru_cache(maxsize=2 * len(pools))(self._shuffle)

    def batch(self, step: int) -> np.ndarray:
        """The clips' numbers, (batch_size,), for a step that counts from 0."""
        slots = range(step * self._batch_size, (step + 1) * self._batch_size)
        return np.array([self._clip_in(slot) for slot in slots], dtype=np.int64)

    def _clip_in(self, slot: int) -> int:
        turn, pool = divmod(slot, len(self._pools))
        lap, place = divmod(turn, len(self._pools[pool]))
        return int(self._shuffled(pool, lap)[place])

    def _shuffle(self, pool: int, lap: int) -> np.ndarray:
        return np.random.default_rng([self._seed, pool, lap]).permutation(self._pools[pool])
