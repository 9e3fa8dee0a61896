"""Gated fusion of two branches, as ADoGT defines it."""

from typing import Literal

import torch
from torch import Tensor

Activation = Literal["tanh", "relu", "identity"]

ACTIVATIONS = {"tanh": torch.tanh, "relu": torch.relu, "identity": lambda x: x}


def gated_fusion(
    xc: Tensor, xa: Tensor, weight: Tensor, bias: Tensor, activation: Activation = "tanh"
) -> Tensor:
    """Fuse `xc` and `xa`, both (..., D), into (..., 2D); `weight` is (D, 2D) and `bias` (D,)."""
    activate = ACTIVATIONS[activation]
    gate = torch.sigmoid(torch.nn.functional.linear(torch.cat([xc, xa], dim=-1), weight, bias))
    return torch.cat([activate(gate * xc), activate((1 - gate) * xa)], dim=-1)
