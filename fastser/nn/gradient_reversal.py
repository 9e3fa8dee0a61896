"""Gradient reversal as a module."""

import math

import torch
from torch import Tensor, nn

from fastser.errors import InputError
from fastser.ops.gradient_reversal import reverse_gradient


def host_scalar(value: float) -> Tensor:
    """A number that `torch.compile` takes as an input, and that multiplies on any device.

    Keep it as a plain attribute: `.half()` would round a buffer.
    """
    return torch.ones((), dtype=torch.float64, device="cpu") * float(value)


class GradientReversal(nn.Module):
    """Pass values on unchanged, and multiply their gradient by `-coefficient`.

    `coefficient` may be set at every step, and a compiled model follows without recompiling.
    """

    def __init__(self, coefficient: float = 1.0) -> None:
        super().__init__()
        self.coefficient = coefficient

    @property
    def coefficient(self) -> float:
        return self._coefficient.item()

    @coefficient.setter
    def coefficient(self, value: float) -> None:
        if not -math.inf < value < math.inf:
            raise InputError(f"coefficient must be finite, not {value}")
        self._coefficient = host_scalar(value)

    def forward(self, x: Tensor) -> Tensor:
        return reverse_gradient(x, self._coefficient)

    def extra_repr(self) -> str:
        return f"coefficient={self.coefficient}"
