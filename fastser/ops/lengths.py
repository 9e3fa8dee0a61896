"""Checks on the lengths of a batch of clips, which kernels then trust for their addresses."""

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
    lengths = torch.as_tensor(lengths, device="cpu")
    if count == 0:
        raise InputError("the batch holds no clips")
    if lengths.shape != (count,) or lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise InputError(
            f"{name} must be {count} integers, one per clip; "
            f"got {lengths.dtype} of shape {tuple(lengths.shape)}"
        )
    # A copy, because autograd cannot keep a tensor made in inference mode or changed later.
    lengths = lengths.to(torch.int64, copy=True)
    outside = (lengths < least) | (lengths > most)
    if outside.any():
        clip = int(outside.nonzero()[0])
        bound = f"at least {least}" if lengths[clip] < least else f"at most {most}"
        raise InputError(f"{name}[{clip}] is {int(lengths[clip])}, but must be {bound}")
    return lengths


def row_offsets(lengths: np.ndarray, rows: int) -> np.ndarray:
    """(clips + 1,): where each clip starts among `rows` packed rows, and where the last ends."""
    sizes = lengths.tolist()
    if lengths.ndim != 1 or min(sizes, default=0) < 0 or sum(sizes) != rows:
        raise InputError(f"lengths must be non-negative and add up to the {rows} rows given")
    return np.array([0, *accumulate(sizes)], np.int64)
