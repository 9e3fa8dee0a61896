"""Log spectrograms as the images that the convolutional encoders take."""

from collections.abc import Sequence

from torch import Tensor

from fastser.clips import Clips, Slots, full_lengths, prefers_slots
from fastser.errors import InputError
from fastser.lengths import checked_lengths, device_lengths, zero_outside
from fastser.ops.dispatch import product_dtype
from fastser.ops.standardisation import standardise

BINS = 129
FRAMES_PER_STEP = 8  # Both encoders halve time three times.
MIN_FRAMES = FRAMES_PER_STEP


def as_images(spec: Tensor | Clips, frames: Tensor | Sequence[int] | None = None) -> Clips:
    """(frames, 129, 1) with zero mean and unit deviation over each clip, in the device's layout.

    Frames that lie on a GPU are not looked at: a clip whose count is out of range becomes empty.
    """
    clips = _checked_clips(spec) if isinstance(spec, Clips) else _from_padded(spec, frames)
    # Each convolution on a GPU would lower its own copy.
    dtype = product_dtype(clips.rows) if clips.rows.is_cuda else None
    pack = not isinstance(spec, Slots) and not prefers_slots(clips.rows.device)
    images = standardise(clips, dtype, pack)
    return images.with_rows(images.rows.unsqueeze(2))


def _checked_clips(clips: Clips) -> Clips:
    _check_values(clips.rows, "frames")
    if isinstance(clips, Slots):
        return clips.with_lengths(zero_outside(clips.lengths, MIN_FRAMES, clips.steps))
    rows, frames = clips
    clips = Clips(rows, checked_lengths(frames, len(frames), len(rows), MIN_FRAMES, "frames"))
    return clips.slotted() if prefers_slots(rows.device) else clips


def _from_padded(spec: Tensor, frames: Tensor | Sequence[int] | None) -> Clips:
    _check_values(spec, "batch", "frames")
    frames = full_lengths(spec) if frames is None else frames
    if prefers_slots(spec.device):
        if spec.shape[1] < MIN_FRAMES:
            raise InputError(f"spec has {spec.shape[1]} frames, but needs at least {MIN_FRAMES}")
        return Slots(spec.flatten(0, 1), device_lengths(frames, spec, MIN_FRAMES, "frames"))
    frames = checked_lengths(frames, len(spec), spec.shape[1], MIN_FRAMES, "frames")
    return Slots(spec.flatten(0, 1), frames)


def _check_values(values: Tensor, *axes: str) -> None:
    if values.ndim != len(axes) + 1 or values.shape[-1] != BINS or not values.is_floating_point():
        raise InputError(
            f"spec must hold floats of shape ({', '.join(axes)}, {BINS}); "
            f"got {values.dtype} of shape {tuple(values.shape)}"
        )
