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
from fastser.kernels.numba.simd import LANES, load, load_part, store, store_part, where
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


@inline
def _open_gates(logits: np.ndarray, row: int, gates: np.ndarray) -> None:
    """A row's G and 1 - G. Chained to the activation in one loop, they would stall the core."""
    for column in range(0, logits.shape[1], LANES):
        gate = sigmoid(load_part(logits, (row, column), logits.shape[1] - column))
        store(gates, (0, column), gate)
        store(gates, (1, column), 1 - gate)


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
    gates = np.empty((2, width + LANES), xc.dtype)
    for row in range(start, stop):
        _open_gates(logits, row, gates)
        for branch, x in enumerate((xc, xa)):
            for column in range(0, width, LANES):
                left = width - column
                gated = load(gates, (branch, column)) * load_part(x, (row, column), left)
                store_part(
                    fused, (row, branch * width + column), _activate(gated, activation), left
                )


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
    gates, pulls = np.empty((2, width + LANES), xc.dtype), np.empty((2, width + LANES), xc.dtype)
    for row in range(start, stop):
        _open_gates(logits, row, gates)
        for branch, (x, grad_x) in enumerate(((xc, grad_xc), (xa, grad_xa))):
            for column in range(0, width, LANES):
                left = width - column
                gate, value = load(gates, (branch, column)), load_part(x, (row, column), left)
                grad = load_part(grad_fused, (row, branch * width + column), left)
                grad = _through_activation(grad, gate * value, activation)
                store_part(grad_x, (row, column), grad * gate, left)
                store(pulls, (branch, column), grad * value)
        for column in range(0, width, LANES):
            slope = load(gates, (0, column)) * load(gates, (1, column))
            pull = load(pulls, (0, column)) - load(pulls, (1, column))
            store_part(grad_logits, (row, column), slope * pull, width - column)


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
