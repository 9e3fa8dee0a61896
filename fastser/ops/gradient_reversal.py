"""Gradient reversal. It needs no kernel: a copy forward and one product backward."""

from typing import Any

import torch
from torch import Tensor

from fastser.ops.dispatch import needs_standard_operators
from fastser.reference import gradient_reversal as reference


def host_scalar(value: float) -> Tensor:
    """A number that `torch.compile` takes as an input, and that multiplies on any device.

    Keep it as a plain attribute: `.half()` would round a buffer.
    """
    return torch.ones((), dtype=torch.float64, device="cpu") * float(value)


class ReverseGradient(torch.autograd.Function):
    """`apply(x, coefficient)` copies `x`, so that an in-place operation may follow."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, coefficient: float | Tensor = 1.0) -> Tensor:
        ctx.coefficient = (
            coefficient if isinstance(coefficient, Tensor) else host_scalar(coefficient)
        )
        return x.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad * -ctx.coefficient, None


def reverse_gradient(x: Tensor, coefficient: float | Tensor = 1.0) -> Tensor:
    """Return a copy of `x` whose gradient is `-coefficient` times the incoming one."""
    # Graphs and `torch.func` would lose or refuse a custom backward pass.
    if torch.compiler.is_compiling() or needs_standard_operators():
        return reference.reverse_gradient(x, coefficient)
    return ReverseGradient.apply(x, coefficient) if torch.is_grad_enabled() else x.clone()
