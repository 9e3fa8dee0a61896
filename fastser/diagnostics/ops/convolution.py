"""The fused convolution's cases. ADoGT's training step is its contest."""

import torch
from torch import Tensor

from fastser.diagnostics.contest import Contest
from fastser.diagnostics.equivalence import Case
from fastser.ops.convolution import conv_relu


def case(
    lengths: list[int], bins: int, channels: int, filters: int, size: int, stride: int, pool: bool
) -> Case:
    def inputs() -> list[Tensor]:
        rows = torch.randn(sum(lengths), bins, channels)
        weight = torch.randn(filters, channels, size, size) / (size * channels**0.5)
        return [tensor.requires_grad_(pool) for tensor in (rows, weight, torch.randn(filters))]

    def run(rows: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        return conv_relu(rows, torch.tensor(lengths), weight, bias, stride, pool)

    layer = "pooled" if pool else f"stride {stride}"
    return Case("conv_relu", f"{size}x{size}, {channels} to {filters}, {layer}", inputs, run)


CASES = [
    case([41, 8, 1, 23], bins=129, channels=1, filters=16, size=5, stride=1, pool=True),
    case([20, 3, 51], bins=14, channels=16, filters=32, size=3, stride=1, pool=True),
    case([7, 2], bins=5, channels=3, filters=37, size=3, stride=1, pool=True),
    case([19, 1, 30], bins=33, channels=5, filters=21, size=3, stride=2, pool=False),
    case([6, 13], bins=17, channels=32, filters=64, size=3, stride=1, pool=False),
]
CONTESTS: list[Contest] = []
