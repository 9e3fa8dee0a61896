"""Gradient reversal as a module."""

import math
from typing import Any

from torch import Tensor, nn

from fastser.errors import InputError
from fastser.ops.gradient_reversal import host_scalar, reverse_gradient


class GradientReversal(nn.Module):
    """Pass values on unchanged, and multiply their gradient by `-coefficient`.

    `coefficient` may be set at every step, and a compiled model follows without recompiling.
    """

    coefficient: float
    _coefficient: Tensor
    _setting = "coefficient"

    def __init__(self, coefficient: float = 1.0) -> None:
        super().__init__()
        setattr(self, self._setting, coefficient)

    def __setattr__(self, name: str, value: Any) -> None:
        # Not a property: torch 2.11 silently skips a property's setter in compiled code.
        if name == self._setting:
            if not -math.inf < value < math.inf:
                raise InputError(f"{name} must be finite, not {value}")
            super().__setattr__("_coefficient", host_scalar(value))
        super().__setattr__(name, value)

    def forward(self, x: Tensor) -> Tensor:
        return reverse_gradient(x, self._coefficient)

    def extra_repr(self) -> str:
        return f"{self._setting}={getattr(self, self._setting)}"
