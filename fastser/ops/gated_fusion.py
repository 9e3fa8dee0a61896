"""Gated fusion: checks, choice of back end and autograd."""

from typing import Any

import torch
from torch import Tensor

from fastser.errors import InputError
from fastser.ops.dispatch import choose_backend, is_cpu_inference, kernels_for
from fastser.ops.first_order import refuse_second_derivatives
from fastser.ops.first_use import Draw, first_use
from fastser.ops.library import kernel_op
from fastser.ops.product import linear
from fastser.reference import gated_fusion as reference
from fastser.reference.gated_fusion import ACTIVATIONS, Activation


def _fake_forward(xc: Tensor, xa: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return xc.new_empty(xc.shape[0], weight.shape[1]), weight.new_empty(xc.shape)


@kernel_op(_fake_forward)
def _gated_fusion_forward(
    xc: Tensor, xa: Tensor, weight: Tensor, bias: Tensor, activation: str, backend: str
) -> tuple[Tensor, Tensor]:
    _check_first_use(backend, weight)
    tensors = xc.contiguous(), xa.contiguous(), weight.contiguous(), bias.contiguous()
    return kernels_for("gated_fusion", backend).forward(*tensors, activation)


def _fake_backward(
    grad_fused: Tensor, xc: Tensor, xa: Tensor, logits: Tensor, weight: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    width = xc.shape[1]
    return (
        xc.new_empty(xc.shape),
        xa.new_empty(xa.shape),
        weight.new_empty(width, 2 * width),
        weight.new_empty(width),
    )


@kernel_op(_fake_backward)
def _gated_fusion_backward(
    grad_fused: Tensor,
    xc: Tensor,
    xa: Tensor,
    logits: Tensor,
    weight: Tensor,
    activation: str,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    kernels, xc, xa = kernels_for("gated_fusion", backend), xc.contiguous(), xa.contiguous()
    tensors = grad_fused.contiguous(), xc, xa, logits.contiguous()
    if backend == "numba" and kernels.does_products(xc, weight):
        return kernels.backward_with_products(*tensors, weight, activation)
    grad_xc, grad_xa, grad_logits = kernels.backward(*tensors, activation)
    for grad_x, weight_half in zip((grad_xc, grad_xa), weight.chunk(2, 1), strict=True):
        if grad_x.dtype == weight.dtype:
            grad_x.addmm_(grad_logits, weight_half)
        else:
            grad_x += grad_logits @ weight_half
    return grad_xc, grad_xa, *kernels.parameter_gradients(grad_logits, xc, xa)


class _GatedFusion(torch.autograd.Function):
    """Keeps the inputs and the logits; the backward pass recomputes the gate and activations."""

    @staticmethod
    def forward(
        ctx: Any, xc: Tensor, xa: Tensor, weight: Tensor, bias: Tensor, *choices: str
    ) -> Tensor:
        fused, logits = _gated_fusion_forward(xc, xa, weight, bias, *choices)
        ctx.save_for_backward(xc, xa, logits, weight)
        ctx.choices = choices
        return fused

    @staticmethod
    def backward(ctx: Any, grad_fused: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("gated fusion")
        return *_gated_fusion_backward(grad_fused, *ctx.saved_tensors, *ctx.choices), None, None


def gated_fusion(
    xc: Tensor, xa: Tensor, weight: Tensor, bias: Tensor, activation: Activation = "tanh"
) -> Tensor:
    """Blend two branches through a learned gate.

    With `G = sigmoid(weight @ [xc, xa] + bias)`, returns `[f(G * xc), f((1 - G) * xa)]`.
    Under autocast the gate's product runs in the low precision and the rest in the inputs' own.

    Args:
        xc, xa: (..., D).
        weight: (D, 2D).
        bias: (D,).
        activation: f, one of "tanh", "relu" and "identity".

    Returns:
        (..., 2D).
    """
    check_activation(activation)
    _check_shapes(xc, xa, weight, bias)
    direct = xc.ndim == 2 and is_cpu_inference(xc, xa, weight, bias)
    if direct and xc.shape[0] <= kernels_for("few_rows", "numba").MOST_ROWS:
        logits = linear(torch.cat([xc, xa], 1), weight, bias)
        return kernels_for("gated_fusion", "numba").fuse(xc, xa, logits, activation)
    device = xc.device
    if not xc.is_meta and torch.is_autocast_enabled(device.type):
        xc, xa, weight, bias = _autocast(xc, xa, weight, bias)
    elif not (xc.is_floating_point() and xc.dtype == xa.dtype == weight.dtype == bias.dtype):
        found = ", ".join(str(tensor.dtype) for tensor in (xc, xa, weight, bias))
        raise InputError(f"xc, xa, weight and bias must share a floating-point type, not {found}")

    uncovered = "float64 input" if xc.is_cuda and xc.dtype == torch.float64 else None
    backend = choose_backend("gated_fusion", device, ("numba", "triton"), uncovered)
    if backend == "reference":
        return reference.gated_fusion(xc, xa, weight, bias, activation)
    if xc.ndim == 2:
        return _GatedFusion.apply(xc, xa, weight, bias, activation, backend)
    width = xc.shape[-1]
    rows_c, rows_a = xc.reshape(-1, width), xa.reshape(-1, width)
    fused = _GatedFusion.apply(rows_c, rows_a, weight, bias, activation, backend)
    return fused.view(*xc.shape[:-1], 2 * width)


@first_use("gated_fusion")
def _check_first_use(draw: Draw) -> Tensor:
    return gated_fusion(draw(150, 80), draw(150, 80), draw(80, 160, scale=1 / 16), draw(80))


def check_activation(activation: str) -> None:
    if activation not in ACTIVATIONS:
        raise InputError(f"activation must be one of {', '.join(ACTIVATIONS)}, not {activation!r}")


def _check_shapes(xc: Tensor, xa: Tensor, weight: Tensor, bias: Tensor) -> None:
    if xc.ndim == 0 or xc.shape[-1] == 0:
        raise InputError(f"xc must have shape (..., D) with D at least 1, not {tuple(xc.shape)}")
    width = xc.shape[-1]
    for name, tensor, shape in (
        ("xa", xa, xc.shape),
        ("weight", weight, (width, 2 * width)),
        ("bias", bias, (width,)),
    ):
        if not isinstance(tensor, Tensor):
            raise InputError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.shape != shape:
            raise InputError(
                f"{name} must have shape {tuple(shape)} to go with xc, not {tuple(tensor.shape)}"
            )
        if tensor.device != xc.device:
            raise InputError(f"{name} is on {tensor.device} but xc is on {xc.device}")


def _autocast(xc: Tensor, xa: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    """The types that autocast gives the reference's operators. It leaves float64 alone."""
    low = torch.get_autocast_dtype(xc.device.type)
    common = torch.promote_types(torch.promote_types(xc.dtype, xa.dtype), low)
    product = common if common == torch.float64 else low
    return xc.to(common), xa.to(common), weight.to(product), bias.to(product)
