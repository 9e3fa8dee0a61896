"""Gated fusion as a module."""

import torch
from torch import Tensor, nn

from fastser.errors import InputError
from fastser.ops.gated_fusion import Activation, check_activation, gated_fusion


class GatedFusion(nn.Module):
    """Blend two branches, each (..., dim), into (..., 2 * dim); see `fastser.gated_fusion`.

    `weight` and `bias` are shaped and initialised as those of `nn.Linear(2 * dim, dim)`.
    """

    def __init__(self, dim: int, activation: Activation = "tanh") -> None:
        super().__init__()
        if dim < 1:
            raise InputError(f"dim must be at least 1, not {dim}")
        check_activation(activation)
        self.dim = dim
        self.activation = activation
        self.weight = nn.Parameter(torch.empty(dim, 2 * dim))
        self.bias = nn.Parameter(torch.empty(dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (2 * self.dim) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, xc: Tensor, xa: Tensor) -> Tensor:
        return gated_fusion(xc, xa, self.weight, self.bias, self.activation)

    def extra_repr(self) -> str:
        return f"{self.dim}, activation={self.activation!r}"
