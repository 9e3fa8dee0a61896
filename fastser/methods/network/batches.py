"""What each step sees: which clips, and a random window, tempo and voice for each.

A batch follows from the seed and the step, so there is no state.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fastser.methods.network.settings import TrainingSettings
from fastser.methods.network.store import ClipStore
from fastser.models import MIN_FRAMES
from fastser.models.images import FRAMES_PER_STEP
from fastser.nn import Clips, Slots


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


def draw_views(
    store: ClipStore,
    clips: np.ndarray,
    settings: TrainingSettings,
    rng: np.random.Generator,
    share: slice = slice(None),
) -> np.ndarray:
    """(4, views) for `clips[share]`: each view's first row in the store, span, length and warp.

    `rng` draws for all the clips, so that the shares make one batch.
    """
    frames = store.frames[clips]
    tempos = (1 + settings.tempo) ** rng.uniform(-1, 1, len(clips))
    warps = (1 + settings.warp) ** rng.uniform(-1, 1, len(clips))
    lengths = np.clip(frames / tempos, MIN_FRAMES, settings.window).astype(np.int64)
    spans = np.minimum(np.rint(lengths * tempos).astype(np.int64), frames)
    starts = rng.integers(frames - spans + 1)
    firsts = store.locate(clips[share], starts[share], spans[share])
    return np.stack([firsts, spans[share], lengths[share], warps[share]])


def longest_span(settings: TrainingSettings) -> int:
    """The most frames that one view is made from."""
    return math.ceil(settings.window * (1 + settings.tempo))


def render_views(rows: Tensor, views: Tensor, window: int, slotted: bool) -> Clips:
    """The frames of `draw_views`' result. For slots it lies beside `rows`, and is never read."""
    firsts, spans, lengths = views[:3].long()
    # Dropping or repeating frames evenly changes the tempo.
    steps = torch.arange(window, device=views.device).minimum(lengths[:, None] - 1)
    index = Slots((firsts[:, None] + steps * spans[:, None] // lengths[:, None]).flatten(), lengths)
    chosen = index.to(rows.device)
    warped = warp(chosen.with_rows(rows.index_select(0, chosen.rows)), views[3])
    return warped if slotted else Clips(warped.rows, lengths).with_padded(warped.grid())


def render_latent(latent: Tensor, views: Tensor, window: int, slotted: bool) -> Clips:
    """For each step of `render_views`' clips, the row of the store's `latent` at its middle."""
    firsts, spans, lengths = views[:3, :, None].long()
    steps = torch.arange(window // FRAMES_PER_STEP, device=views.device)
    middles = (steps * FRAMES_PER_STEP + FRAMES_PER_STEP // 2).minimum(lengths - 1)
    rows = (firsts + middles * spans // lengths) // FRAMES_PER_STEP
    index = Slots(rows.flatten(), lengths[:, 0] // FRAMES_PER_STEP)
    chosen = (index if slotted else index.packed()).to(latent.device)
    return chosen.with_rows(latent.index_select(0, chosen.rows))


def warp(clips: Clips, factors: Tensor) -> Clips:
    """Multiply each clip's frequencies by its factor, as a shorter vocal tract would."""
    top, device = clips.rows.shape[1] - 1, clips.rows.device
    origins = (torch.arange(top + 1, device=factors.device) / factors[:, None]).clamp(max=top)
    below = origins.long().clamp(max=top - 1)
    grid = clips.grid()
    index = below.to(device, non_blocking=True)[:, None].expand(grid.shape)
    weight = (origins - below).float().to(device, non_blocking=True)[:, None]
    lower, upper = grid.gather(2, index), grid[:, :, 1:].gather(2, index)
    return clips.with_padded(lower.lerp_(upper, weight))
