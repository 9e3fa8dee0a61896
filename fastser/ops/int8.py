"""A frozen linear layer in 8-bit integers, which VNNI multiplies twice as fast as bfloat16."""

from functools import cached_property

import torch
from torch import Tensor, nn

from fastser.ops.dispatch import choose_backend, kernels_for
from fastser.reference import int8 as reference


class Int8Linear(nn.Module):
    """`F.linear` on the CPU and optionally GELU, for inference. No row affects another's result."""

    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> None:
        super().__init__()
        levels, steps = reference.quantised_weight(weight.detach().float())
        bias = torch.zeros_like(steps) if bias is None else bias.detach().float()
        self._levels, self._gelu = levels.to(torch.int8), gelu
        self._columns = torch.stack([steps, steps * levels.sum(1), bias])

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.detach().float()
        if choose_backend("int8_linear", rows.device, ("numba",)) == "reference":
            steps, _, bias = self._columns
            return reference.int8_linear(rows, self._levels, steps, bias, self._gelu)
        linear = kernels_for("int8", "numba").linear
        output: Tensor = linear(rows.flatten(0, -2), self._packed, len(self._levels), self._gelu)
        return output.unflatten(0, rows.shape[:-1])

    @cached_property
    def _packed(self) -> object:
        return kernels_for("int8", "numba").pack(self._levels, self._columns)
