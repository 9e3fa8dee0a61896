"""A linear layer under autocast on a card, whose parameters get their gradients from one kernel.

PyTorch takes four: a product, a slow sum for the bias, and a cast back to float32 for each.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastser.ops.dispatch import choose_backend, kernels_for, meets_triton, product_dtype
from fastser.ops.first_use import Draw, first_use


def takes_half_linear(rows: Tensor, weight: Tensor, bias: Tensor) -> bool:
    """Whether this is a product in half precision, with parameters to train, that Triton meets."""
    if torch.compiler.is_compiling() or not meets_triton(rows.device):
        return False
    return (
        torch.is_grad_enabled()
        and weight.requires_grad
        and type(rows) is Tensor
        and rows.ndim == weight.ndim == 2
        and product_dtype(rows) in (torch.float16, torch.bfloat16)
        and product_dtype(rows) == product_dtype(weight)
        and bias.dtype == weight.dtype
        and bias.shape == weight.shape[:1]
        and choose_backend("linear", rows.device, ("triton",)) == "triton"
    )


def half_linear(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _HalfLinear.apply(rows.to(product_dtype(rows)).contiguous(), weight, bias)


class _HalfLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        _check_first_use("triton", rows)
        lowered = weight.to(rows.dtype)
        ctx.save_for_backward(rows, weight, lowered)
        return F.linear(rows, lowered, bias.to(rows.dtype))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, lowered = ctx.saved_tensors
        if torch.is_grad_enabled():  # For second derivatives.
            return upstream @ weight.to(rows.dtype), upstream.T @ rows, upstream.sum(0)
        kernels, upstream = kernels_for("product", "triton"), upstream.contiguous()
        d_rows = upstream @ lowered if ctx.needs_input_grad[0] else None
        return d_rows, *kernels.parameter_gradients(upstream, rows, dtype=weight.dtype)


@first_use("linear")
def _check_first_use(draw: Draw) -> Tensor:
    operands = draw(1100, 80), draw(48, 80, scale=1 / 8), draw(48)
    return (half_linear if takes_half_linear(*operands) else F.linear)(*operands)
