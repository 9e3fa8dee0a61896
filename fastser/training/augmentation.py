"""A new view of a clip each time that it is drawn: a random window, tempo and voice."""

import numpy as np
import torch

from fastser.models import MIN_FRAMES
from fastser.nn import Clips
from fastser.reference.ragged import first_rows
from fastser.training.runtime import to_device
from fastser.training.settings import TrainingSettings
from fastser.training.store import ClipStore


def random_views(
    store: ClipStore,
    clips: np.ndarray,
    settings: TrainingSettings,
    rng: np.random.Generator,
    share: slice = slice(None),
) -> Clips:
    """One view of each of `clips[share]`. `rng` draws for them all, so shares make one batch."""
    frames = store.frames[clips]
    tempos = (1 + settings.tempo) ** rng.uniform(-1, 1, len(clips))
    warps = (1 + settings.warp) ** rng.uniform(-1, 1, len(clips))
    lengths = np.clip(frames / tempos, MIN_FRAMES, settings.window).astype(np.int64)
    spans = np.minimum(np.rint(lengths * tempos).astype(np.int64), frames)
    starts = rng.integers(frames - spans + 1)
    windows = store.windows(clips[share], starts[share], spans[share])
    return warp(stretch(windows, lengths[share]), warps[share])


def stretch(clips: Clips, lengths: np.ndarray) -> Clips:
    """Give the clips these lengths, by dropping or repeating frames evenly."""
    firsts, spans = first_rows(clips.lengths).numpy(), clips.lengths.numpy()
    rows = [
        first + np.arange(length) * span // length
        for first, span, length in zip(firsts, spans, lengths, strict=True)
    ]
    index = to_device(np.concatenate(rows), clips.rows.device)
    return Clips(clips.rows.index_select(0, index), torch.from_numpy(lengths))


def warp(clips: Clips, factors: np.ndarray) -> Clips:
    """Multiply each clip's frequencies by its factor, as a shorter vocal tract would."""
    top, device = clips.rows.shape[1] - 1, clips.rows.device
    origins = np.minimum(np.arange(top + 1) / factors[:, None], top)
    below = np.minimum(origins.astype(np.int64), top - 1)
    index = clips.repeat_per_step(to_device(below, device))
    weight = clips.repeat_per_step(to_device((origins - below).astype(np.float32), device))
    lower, upper = clips.rows.gather(1, index), clips.rows[:, 1:].gather(1, index)
    return clips.with_rows(lower.lerp_(upper, weight))
