"""The lengths of a batch of clips: their checks, which kernels then trust, and index arithmetic."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from fastser.errors import InputError


def checked_lengths(
    lengths: Tensor | Sequence[int], count: int, most: int, least: int = 1, name: str = "lengths"
) -> Tensor:
    """`lengths` as int64 on the host, if they are `count` integers from `least` to `most`."""
    # A copy, because autograd cannot keep a tensor made in inference mode or changed later.
    lengths = _integers(lengths, count, name).to("cpu", torch.int64, copy=True)
    shortest, longest = map(int, lengths.aminmax())
    if shortest < least or longest > most:
        clip = int(((lengths < least) | (lengths > most)).nonzero()[0])
        bound = f"at least {least}" if lengths[clip] < least else f"at most {most}"
        raise InputError(f"{name}[{clip}] is {int(lengths[clip])}, but must be {bound}")
    return lengths


def device_lengths(
    lengths: Tensor | Sequence[int], padded: Tensor, least: int = 1, name: str = "lengths"
) -> Tensor:
    """The `lengths` of `padded` (clips, steps, ...) as int64 beside it, without waiting for it.

    They are checked where looking costs nothing. Elsewhere one that is out of range becomes 0.
    """
    count, most = padded.shape[:2]
    lengths = _integers(lengths, count, name)
    if lengths.is_cpu and not is_traced():
        lengths = checked_lengths(lengths, count, most, least, name)
        return lengths.to(padded.device, non_blocking=True)
    return zero_outside(lengths.to(padded.device, torch.int64), least, most)


def zero_outside(lengths: Tensor, least: int, most: int) -> Tensor:
    return lengths * ((lengths >= least) & (lengths <= most))


def is_traced() -> bool:
    """Whether this call is being turned into a graph, which must hold for other lengths too."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def _integers(lengths: Tensor | Sequence[int], count: int, name: str) -> Tensor:
    if not isinstance(lengths, Tensor):
        lengths = torch.as_tensor(lengths, device="cpu")
    if count == 0:
        raise InputError("the batch holds no clips")
    if lengths.shape != (count,) or lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise InputError(
            f"{name} must be {count} integers, one per clip; "
            f"got {lengths.dtype} of shape {tuple(lengths.shape)}"
        )
    return lengths


def row_offsets(lengths: np.ndarray, rows: int) -> np.ndarray:
    """(clips + 1,): where each clip starts among `rows` packed rows, and where the last ends."""
    sizes = lengths.tolist()
    if lengths.ndim != 1 or min(sizes, default=0) < 0 or sum(sizes) != rows:
        raise InputError(f"lengths must be non-negative and add up to the {rows} rows given")
    return np.array([0, *accumulate(sizes)], np.int64)


def first_rows(lengths: Tensor) -> Tensor:
    """Where each clip starts when they lie end to end."""
    return lengths.cumsum(0) - lengths


def row_index(starts: Tensor, lengths: Tensor, device: torch.device) -> Tensor:
    """`starts[b] + t` for every clip `b` and step `t < lengths[b]`, in that order."""
    shift = (starts - first_rows(lengths)).repeat_interleave(lengths)
    return (shift + torch.arange(len(shift), device="cpu")).to(device, non_blocking=True)


def take_rows(rows: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
    """Pack the `lengths` rows that follow each of `starts`."""
    return rows.index_select(0, row_index(starts, lengths, rows.device))


def spread_rows(rows: Tensor, starts: Tensor, lengths: Tensor, height: int) -> Tensor:
    """The inverse of `take_rows`: `height` rows, zero between the clips."""
    canvas = rows.new_zeros(height, *rows.shape[1:])
    return canvas.index_copy_(0, row_index(starts, lengths, rows.device), rows)
