"""The cases of the linear layer and the optimiser on a card. ADoGT's step is their contest."""

from functools import partial

import torch
from torch import Tensor

from fastser.diagnostics.contest import Contest
from fastser.diagnostics.equivalence import HALF_FLOATS, Case
from fastser.ops.adadelta import take_steps
from fastser.ops.product import linear


def linear_case(rows: int, width: int, units: int) -> Case:
    def inputs() -> list[Tensor]:
        drawn = torch.randn(rows, width), torch.randn(units, width) / width**0.5, torch.randn(units)
        return [tensor.requires_grad_() for tensor in drawn]

    name = f"{rows} rows, {width} to {units}"
    return Case("linear", name, inputs, linear, ("triton",), HALF_FLOATS)


def _gradients(*sizes: int) -> list[Tensor]:
    return [torch.randn(4, size) / 100 for size in sizes]


CASES = [
    linear_case(1030, 144, 80),
    linear_case(37, 67, 3),
    Case(
        "Adadelta",
        "four steps of three tensors",
        partial(_gradients, 1, 4099, 2048),
        take_steps,
        ("numba", "triton"),
        (torch.float32,),
    ),
]
CONTESTS: list[Contest] = []
