"""Index arithmetic for clips packed end to end along time. Lengths are int64 on the host."""

import torch
from torch import Tensor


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


def pad(rows: Tensor, lengths: Tensor, steps: int) -> Tensor:
    """(rows, ...) to (clips, steps, ...), zero past each clip's end."""
    starts = torch.arange(len(lengths), device="cpu") * steps
    return spread_rows(rows, starts, lengths, len(lengths) * steps).unflatten(0, (-1, steps))


def unpad(padded: Tensor, lengths: Tensor) -> Tensor:
    """(clips, steps, ...) to (rows, ...)."""
    starts = torch.arange(len(lengths), device="cpu") * padded.shape[1]
    return take_rows(padded.flatten(0, 1), starts, lengths)
