"""Zero mean and unit deviation over each clip."""

import numpy as np
import torch
from torch import Tensor

from fastser.clips import Clips, Slots
from fastser.lengths import checked_lengths, row_offsets
from fastser.ops.dispatch import choose_backend, is_eager_float32, kernels_for
from fastser.ops.first_use import Draw, first_use
from fastser.ops.library import kernel_op
from fastser.reference import standardisation as reference


def standardise(clips: Clips, dtype: torch.dtype | None = None, pack: bool = False) -> Clips:
    """Rows (bins,), less their clip's one mean and over its one deviation, in `dtype`.

    What lies past a clip's end may be anything, and comes out as zero, or with `pack` not at all.
    """
    rows, dtype = clips.rows, dtype or clips.rows.dtype
    # The kernel has no backward pass: a spectrogram seldom needs one.
    tracked = torch.is_grad_enabled() and rows.requires_grad
    if pack or not isinstance(clips, Slots):
        kernels = ("numba",) if is_eager_float32(rows) and not tracked else ()
        if choose_backend("standardise", rows.device, kernels) == "numba":
            return Clips(_standardise_and_pack(clips).to(dtype), clips.lengths)
        clips = clips.packed()
    covered = isinstance(clips, Slots) and not tracked and rows.dtype != torch.float64
    if choose_backend("standardise", rows.device, ("triton",) if covered else ()) == "reference":
        return clips.with_rows(reference.standardise(clips).rows.to(dtype))
    return clips.with_rows(_standardise(rows.detach(), clips.lengths, dtype))


def _standardise_and_pack(clips: Clips) -> Tensor:
    lengths = clips.lengths.numpy()
    if isinstance(clips, Slots):
        lengths = checked_lengths(clips.lengths, len(lengths), clips.steps, least=0).numpy()
        offsets, starts = row_offsets(lengths, lengths.sum()), np.arange(len(lengths)) * clips.steps
    else:
        offsets = row_offsets(lengths, len(clips.rows))
        starts = offsets[:-1]
    kernels = kernels_for("standardisation", "numba")
    return kernels.forward(clips.rows, starts, offsets, reference.EPSILON)


@first_use("standardise")
def _check_first_use(draw: Draw) -> Tensor:
    return standardise(Slots.from_padded(draw(2, 70, 129, grad=False), [70, 9])).rows


@kernel_op(lambda rows, lengths, dtype: rows.new_empty(rows.shape, dtype=dtype))
def _standardise(rows: Tensor, lengths: Tensor, dtype: torch.dtype) -> Tensor:
    _check_first_use("triton", rows)
    kernels = kernels_for("standardisation", "triton")
    return kernels.forward(rows.contiguous(), lengths.contiguous(), reference.EPSILON, dtype)
