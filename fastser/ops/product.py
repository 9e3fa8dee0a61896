"""Matrix products, the fastest way that the machine has.

PyTorch gives float32 products to MKL, which leaves AVX-512 unused on AMD's processors. Our kernel
is twice as fast there. The choice rests on the processor and the operands' sizes, never on a
timing, so every run on one machine makes the same one.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastser.ops.dispatch import choose_backend, is_cpu_inference, is_eager_float32, kernels_for
from fastser.ops.half_linear import half_linear, takes_half_linear
from fastser.ops.torch_internals import constant_when_compiled

SMALLEST_PRODUCT = 1 << 23  # Multiply-adds. A smaller one would not repay the launch.
FEWEST_COLUMNS = 32  # Fewer would leave most of a tile idle.

_thread = threading.local()


@contextmanager
def bfloat16_products(enabled: bool = True) -> Iterator[None]:
    """In this thread, let `linear`'s kernel round its operands to bfloat16, backward too.

    Sums and results stay float32. That is more exact than autocast, and spares its conversions.
    """
    previous, _thread.rounds = _rounds(), enabled
    try:
        yield
    finally:
        _thread.rounds = previous


def _rounds() -> bool:
    return getattr(_thread, "rounds", False)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, gradients of any order included. `a @ b` is `linear(a, b.T)`.

    Large float32 products on the CPU and half-precision training on a card have kernels.
    """
    if is_cpu_inference(rows, weight, bias) and has_faster_product():
        kernels = kernels_for("few_rows", "numba")
        if kernels.suits_linear(rows, weight, bias):
            return kernels.linear(rows, weight, bias)
    if is_faster(rows, weight, bias):
        return _Linear.apply(rows, weight, bias)
    if bias is not None and takes_half_linear(rows, weight, bias):
        return half_linear(rows, weight, bias)
    return F.linear(rows, weight, bias)


def is_faster(rows: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether `linear` takes this product from PyTorch."""
    operands = (rows, weight) if bias is None else (rows, weight, bias)
    return (
        is_eager_float32(*operands)
        and weight.ndim == 2
        and weight.shape[0] >= FEWEST_COLUMNS
        and rows.numel() * weight.shape[0] >= SMALLEST_PRODUCT
        and rows.shape[-1:] == weight.shape[1:]
        and (bias is None or bias.shape == weight.shape[:1])
        and has_faster_product()
        and choose_backend("linear", rows.device, ("numba",)) == "numba"
    )


def has_faster_product() -> bool:
    """Whether `linear` has a faster way here than PyTorch's own."""
    return _mkl_holds_back()


@constant_when_compiled
def has_onednn() -> bool:
    """Whether PyTorch was built with oneDNN, and the user has left it on."""
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


@cache
def _mkl_holds_back() -> bool:
    if not torch.backends.mkl.is_available() or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    from llvmlite.binding import get_host_cpu_features

    return bool(get_host_cpu_features().get("sse4a"))  # Only AMD has these instructions.


def _multiply(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    flat = rows.reshape(-1, rows.shape[-1])
    product = kernels_for("product", "numba").multiply(flat, weight.T, bias, _rounds())
    return product.view(*rows.shape[:-1], -1)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        for_rows, for_weight, _ = ctx.needs_input_grad
        ctx.rounds = _rounds()
        ctx.save_for_backward(rows if for_weight else None, weight if for_rows else None)
        return _multiply(rows, weight, bias).detach()  # A view could not be changed in place.

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        flat = upstream.reshape(-1, upstream.shape[-1])
        with torch.autocast("cpu", enabled=False), bfloat16_products(ctx.rounds):
            return (
                None if weight is None else linear(upstream, weight.T),
                None if rows is None else linear(flat.T, rows.reshape(len(flat), -1).T),
                flat.sum(0) if ctx.needs_input_grad[2] else None,
            )
