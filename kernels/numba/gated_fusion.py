"""Gated fusion in Numba.

N rows, D columns a branch. xc, xa and the gate's logits are (N, D), the weight is (D, 2D) and the
fused output (N, 2D). torch does the products; everything between them is one pass each way.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastser.kernels.numba.arrays import as_array, empty
from fastser.kernels.numba.elementary import maximum, sigmoid, tanh
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.simd import LANES, load_part, store_part, where
from fastser.kernels.numba.threads import run_parallel

_TANH, _RELU, _IDENTITY = range(3)
_CODES = {"tanh": _TANH, "relu": _RELU, "identity": _IDENTITY}
_VALUES_PER_THREAD = 1 << 14


@inline
def _activate(x: Any, activation: int) -> Any:
    if activation == _TANH:
        return tanh(x)
    return maximum(x, 0) if activation == _RELU else x


@inline
def _through_activation(grad: Any, x: Any, activation: int) -> Any:
    if activation == _TANH:
        y = tanh(x)
        return grad * (1 - y * y)
    return where(x <= 0, 0, grad) if activation == _RELU else grad


@kernel
def _forward_rows(
    start: int,
    stop: int,
    activation: int,
    xc: np.ndarray,
    xa: np.ndarray,
    logits: np.ndarray,
    fused: np.ndarray,
) -> None:
    width = xc.shape[1]
    for row in range(start, stop):
        for column in range(0, width, LANES):
            at, left = (row, column), width - column
            gate = sigmoid(load_part(logits, at, left))
            gated_c = gate * load_part(xc, at, left)
            gated_a = (1 - gate) * load_part(xa, at, left)
            store_part(fused, at, _activate(gated_c, activation), left)
            store_part(fused, (row, width + column), _activate(gated_a, activation), left)


@kernel
def _backward_rows(
    start: int,
    stop: int,
    activation: int,
    grad_fused: np.ndarray,
    xc: np.ndarray,
    xa: np.ndarray,
    logits: np.ndarray,
    grad_xc: np.ndarray,
    grad_xa: np.ndarray,
    grad_logits: np.ndarray,
) -> None:
    width = xc.shape[1]
    for row in range(start, stop):
        for column in range(0, width, LANES):
            at, left = (row, column), width - column
            gate = sigmoid(load_part(logits, at, left))
            c, a = load_part(xc, at, left), load_part(xa, at, left)
            grad_c = load_part(grad_fused, at, left)
            grad_a = load_part(grad_fused, (row, width + column), left)
            grad_c = _through_activation(grad_c, gate * c, activation)
            grad_a = _through_activation(grad_a, (1 - gate) * a, activation)
            store_part(grad_xc, at, grad_c * gate, left)
            store_part(grad_xa, at, grad_a * (1 - gate), left)
            store_part(grad_logits, at, (grad_c * c - grad_a * a) * gate * (1 - gate), left)


def _launch(rows_kernel: Any, activation: str, *tensors: Tensor) -> None:
    """Half types are widened on the way in, so the outputs must be of `_wide_type` already."""
    count, width = tensors[0].shape
    arrays = [as_array(tensor.to(_wide_type(tensor))) for tensor in tensors]
    grain = -(-_VALUES_PER_THREAD // width)
    run_parallel(rows_kernel, count, _CODES[activation], *arrays, grain=grain)


def _wide_type(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def forward(
    xc: Tensor, xa: Tensor, weight: Tensor, bias: Tensor, activation: str
) -> tuple[Tensor, Tensor]:
    """Return the fused rows, in the inputs' type, and the gate's logits, in the weight's."""
    count, width = xc.shape
    logits = empty(xc.shape, weight.dtype)
    torch.addmm(bias, xc.to(weight.dtype), weight[:, :width].T, out=logits)
    logits.addmm_(xa.to(weight.dtype), weight[:, width:].T)
    fused = empty((count, 2 * width), _wide_type(xc))
    _launch(_forward_rows, activation, xc, xa, logits, fused)
    return fused.to(xc.dtype), logits


def backward(
    grad_fused: Tensor, xc: Tensor, xa: Tensor, logits: Tensor, activation: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of xc and xa with the gate held still, and that of the logits."""
    grad_xc, grad_xa, grad_logits = (empty(xc.shape, _wide_type(xc)) for _ in range(3))
    _launch(_backward_rows, activation, grad_fused, xc, xa, logits, grad_xc, grad_xa, grad_logits)
    return grad_xc.to(xc.dtype), grad_xa.to(xa.dtype), grad_logits.to(logits.dtype)
