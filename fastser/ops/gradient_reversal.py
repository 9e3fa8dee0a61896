"""Gradient reversal. It needs no kernel: a copy forward and one product backward."""

from typing import Any

import torch
from torch import Tensor

from fastser.reference import gradient_reversal as reference


class ReverseGradient(torch.autograd.Function):
    """`apply(x, coefficient)` copies `x`, so that an in-place operation may follow."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, coefficient: float | Tensor = 1.0) -> Tensor:
        ctx.coefficient = coefficient
        return x.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad * -ctx.coefficient, None


def reverse_gradient(x: Tensor, coefficient: float | Tensor = 1.0) -> Tensor:
    """Return a copy of `x` whose gradient is `-coefficient` times the incoming one.

    `torch.compile` treats a zero-dimensional tensor as an input, where a float may be a constant.
    """
    if torch.compiler.is_exporting():
        return reference.reverse_gradient(x, coefficient)
    return ReverseGradient.apply(x, coefficient)
