"""Gradient reversal under the names and signatures that existing code uses.

Each returns a copy of its input, so that an in-place operation may follow.
"""

import torch
from torch import Tensor, nn

from fastser.nn import gradient_reversal as native
from fastser.ops.gradient_reversal import ReverseGradient, host_scalar, reverse_gradient

# All are called as `.apply(x, coefficient)`.
GradientReversalFunction = GradientReverseFunction = ReverseLayerF = ReverseGradient
revgrad = reverse_gradient


class GradientReversal(native.GradientReversal):
    """The form most often seen in speech emotion code; `lambda_` may be set at any time."""

    lambda_: float
    _setting = "lambda_"

    def __init__(self, lambda_: float = 1) -> None:
        super().__init__(lambda_)


class RevGrad(nn.Module):
    """`pytorch_revgrad.RevGrad`."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = torch.tensor(alpha)

    def forward(self, input_: Tensor) -> Tensor:
        return reverse_gradient(input_, self._alpha)


class WeightedGradientReversal(nn.Module):
    """pytorch-adapt's `GradientReversal`, whose coefficient is in the `state_dict`."""

    weight: Tensor

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("weight", torch.tensor([float(weight)]))

    def update_weight(self, new_weight: float) -> None:
        self.weight[0] = new_weight

    def forward(self, x: Tensor) -> Tensor:
        return reverse_gradient(x, self.weight[0].clone())


class GradientReverseLayer(nn.Module):
    """TLlib's `GradientReverseLayer`, which takes its coefficient with each call."""

    def forward(self, input: Tensor, coeff: float = 1.0) -> Tensor:
        return reverse_gradient(input, coeff)


class WarmStartGradientReverseLayer(nn.Module):
    """TLlib's layer whose coefficient rises from `lo` towards `hi` with each `step()`.

    As there, `auto_step` counts calls in evaluation mode too, and the `state_dict` is empty: set
    `iter_num` to resume a schedule.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        lo: float = 0.0,
        hi: float = 1.0,
        max_iters: float = 1000.0,
        auto_step: bool = False,
    ) -> None:
        super().__init__()
        self.alpha, self.lo, self.hi = alpha, lo, hi
        self.max_iters, self.auto_step = max_iters, auto_step
        self.iter_num = 0

    @property
    def iter_num(self) -> int:
        return int(self._iterations)

    @iter_num.setter
    def iter_num(self, value: int) -> None:
        self._iterations = host_scalar(value)

    def step(self) -> None:
        self._iterations = self._iterations + 1

    def forward(self, input: Tensor) -> Tensor:
        rise = 2 * torch.sigmoid(self.alpha * self._iterations / self.max_iters) - 1
        if self.auto_step:
            self.step()
        return reverse_gradient(input, self.lo + (self.hi - self.lo) * rise)
