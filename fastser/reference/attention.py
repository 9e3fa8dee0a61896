"""Self-attention within each of a batch of packed clips."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastser.reference.ragged import pad, unpad


def self_attention(projected: Tensor, lengths: Tensor) -> Tensor:
    """(rows, 3, heads, width) of queries, keys and values, to (rows, heads, width)."""
    steps = int(lengths.max())
    query, key, value = pad(projected, lengths, steps).permute(2, 0, 3, 1, 4)
    valid = torch.arange(steps, device="cpu") < lengths[:, None, None, None]
    mixed = F.scaled_dot_product_attention(
        query, key, value, valid.to(query.device, non_blocking=True)
    )
    return unpad(mixed.transpose(1, 2), lengths)
