"""Log spectrograms as the images that the convolutional encoders take."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastser.errors import InputError
from fastser.nn import Clips
from fastser.ops.lengths import checked_lengths
from fastser.reference.ragged import unpad

BINS = 129
FRAMES_PER_STEP = 8  # Both encoders halve time three times.
MIN_FRAMES = FRAMES_PER_STEP


def as_clips(spec: Tensor | Clips, frames: Tensor | Sequence[int] | None = None) -> Clips:
    """Checked `Clips` of (frames, 129), from themselves or from (batch, frames, 129)."""
    packed = isinstance(spec, Clips)
    values, frames = spec if isinstance(spec, Clips) else (spec, frames)
    if values.ndim != 3 - packed or values.shape[-1] != BINS or not values.is_floating_point():
        raise InputError(
            f"spec must hold floats of shape ({'' if packed else 'batch, '}frames, {BINS}); "
            f"got {values.dtype} of shape {tuple(values.shape)}"
        )
    most = values.shape[-2]
    frames = [most] * len(values) if frames is None else frames
    count = len(frames) if packed else len(values)
    frames = checked_lengths(frames, count, most, MIN_FRAMES, "frames")
    return Clips(values if packed else unpad(values, frames), frames)


def standardised_images(clips: Clips) -> Clips:
    """(frames, 129, 1), with zero mean and unit deviation over each clip."""
    mean = clips.with_rows(clips.rows.mean(1, keepdim=True)).mean()
    centred = clips.rows - clips.repeat_per_step(mean)
    precision = torch.promote_types(centred.dtype, torch.float32)  # float16 squares overflow.
    energy = torch.linalg.vector_norm(centred, dim=1, keepdim=True, dtype=precision).square()
    scale = (clips.with_rows(energy).mean() / BINS + 1e-5).rsqrt().to(centred.dtype)
    return clips.with_rows((centred * clips.repeat_per_step(scale)).unsqueeze(2))
