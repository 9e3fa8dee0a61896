"""Dropout with PyTorch's own masks, drawn three times as fast on the CPU."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from fastser.ops.dispatch import is_eager_float32

_FRACTION_BITS = 53
_FEWEST_VALUES = 1 << 13


def dropout(rows: Tensor, probability: float) -> Tensor:
    """`F.dropout` in training: the same result, and the same state of the generator after it."""
    pays = 0 < probability < 1 and is_eager_float32(rows) and rows.numel() >= _FEWEST_VALUES
    if not (pays and rows.is_contiguous() and _draws_like_torch()):
        return F.dropout(rows, probability)
    return rows * _kept(rows.shape, 1 - probability).float().div_(1 - probability)


def _kept(shape: torch.Size, share: float, generator: torch.Generator | None = None) -> Tensor:
    """`bernoulli_` reads the same bits as a fraction, but one value at a time."""
    bits = torch.empty(shape, dtype=torch.int64, device="cpu").random_(generator=generator)
    return bits.bitwise_and_(2**_FRACTION_BITS - 1) < math.ceil(share * 2**_FRACTION_BITS)


@cache
def _draws_like_torch() -> bool:
    """Some builds of PyTorch leave the draw to MKL, which is quick but has its own generator."""
    ours, theirs = (torch.Generator("cpu").manual_seed(0) for _ in range(2))
    expected = torch.empty(_FEWEST_VALUES, device="cpu").bernoulli_(0.7, generator=theirs)
    found = _kept(expected.shape, 0.7, ours)
    return torch.equal(found, expected.bool()) and torch.equal(ours.get_state(), theirs.get_state())
