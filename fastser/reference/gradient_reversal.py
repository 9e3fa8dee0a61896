"""Gradient reversal (Ganin and Lempitsky, 2015)."""

from torch import Tensor


def reverse_gradient(x: Tensor, coefficient: float | Tensor = 1.0) -> Tensor:
    """Return the values of `x`, with a gradient of `-coefficient` times the incoming one."""
    constant = x.detach()
    zero = (x - constant).where(x.isfinite(), 0)
    return constant - coefficient * zero
