"""Adadelta in one launch, where PyTorch passes over the weights a dozen times."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastser.ops.dispatch import choose_backend, kernels_for
from fastser.ops.first_use import Draw, first_use


class FusedAdadelta(torch.optim.Adadelta):
    """`torch.optim.Adadelta`, with its state, whose rate is a tensor beside the weights."""

    def __init__(self, weights: Sequence[Tensor], rate: float = 1.0, capturable: bool = True):
        rate_tensor = weights[0].new_full((), rate)
        super().__init__(weights, rate_tensor, foreach=capturable, capturable=capturable)

    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        weights = [weight for weight in group["params"] if weight.grad is not None]
        # PyTorch takes a weight's first step, and so lays out its state.
        covered = closure is None and all(map(self._is_covered, weights))
        kernels = ("numba", "triton") if covered else ()
        if (backend := choose_backend("Adadelta", group["lr"].device, kernels)) == "reference":
            return super().step(closure)
        _check_first_use(backend, group["lr"])
        parts = "square_avg", "acc_delta", "step"
        tensors = [[w, w.grad, *(self.state[w][part] for part in parts)] for w in weights]
        kernels_for("adadelta", backend).update(tensors, group["lr"], group["rho"], group["eps"])
        return torch.autograd.graph.increment_version(weights)

    def _is_covered(self, weight: Any) -> bool:
        dense = weight.is_contiguous() and weight.grad.is_contiguous()
        # The kernels take addresses on trust.
        state = self.state.get(weight, {})
        single = all(part.dtype == torch.float32 for part in (weight, *state.values()))
        return bool(state) and single and dense


def take_steps(*gradients: Tensor) -> list[Tensor]:
    """Weights that start at zero, after a step on each row of their `gradients`."""
    weights = [torch.zeros_like(rows[0]) for rows in gradients]
    optimizer = FusedAdadelta(weights, 0.5, capturable=weights[0].is_cuda)
    for step in zip(*gradients, strict=True):
        for weight, gradient in zip(weights, step, strict=True):
            weight.grad = gradient.contiguous()
        optimizer.step()
    return weights


@first_use("Adadelta")
def _check_first_use(draw: Draw) -> list[Tensor]:
    return take_steps(draw(3, 2100, grad=False), draw(3, 5, grad=False))
