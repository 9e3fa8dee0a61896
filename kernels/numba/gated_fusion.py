"""Gated fusion in Numba.

N rows, D columns a branch. xc, xa and the gate's logits are (N, D), the weight is (D, 2D) and the
fused output (N, 2D). Everything between the products is one pass each way. In float32 a thread
also does the products, a block of rows at a time, so that no pass leaves the cache. That stops
paying past 512 columns, and in the half types, where torch's products are twice as fast.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastser.kernels.numba import runs, scratch
from fastser.kernels.numba.arrays import as_array, empty
from fastser.kernels.numba.elementary import maximum, sigmoid, tanh
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.lanes import prefetch
from fastser.kernels.numba.simd import LANES, load, load_wide_part, store, store_part, where
from fastser.kernels.numba.threads import run_parallel
from fastser.kernels.numba.tiles import WIDTH, as_panels, multiply_tall, pack

_TANH, _RELU, _IDENTITY = range(3)
_CODES = {"tanh": _TANH, "relu": _RELU, "identity": _IDENTITY}
_VALUES_PER_THREAD = 1 << 16
_BLOCK, _WIDEST = 256, 512
_STRIDE = 4 * LANES  # An exponential is one long chain; four side by side take 40% less time.
_LOOKAHEAD, _CACHE_LINE = 512, 16  # In float32 values.


@inline
def _look_ahead(array: np.ndarray, index: tuple[int, int]) -> None:
    """The hardware loses track of eight streams: with hints, the backward pass takes half."""
    ahead = index[0] * array.shape[1] + index[1] + _LOOKAHEAD
    for line in range(0, _STRIDE, _CACHE_LINE):
        prefetch(array, ahead + line)


@inline
def _read(array: np.ndarray, index: tuple[int, int], count: int) -> Any:
    _look_ahead(array, index)
    return load_wide_part(array, index, count, _STRIDE)


@inline
def _write(array: np.ndarray, index: tuple[int, int], vector: Any, count: int) -> None:
    _look_ahead(array, index)
    store_part(array, index, vector, count)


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
        for column in range(0, width, _STRIDE):
            at, left = (row, column), width - column
            gate = sigmoid(_read(logits, at, left))
            gated_c = gate * _read(xc, at, left)
            gated_a = (1 - gate) * _read(xa, at, left)
            _write(fused, at, _activate(gated_c, activation), left)
            _write(fused, (row, width + column), _activate(gated_a, activation), left)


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
        for column in range(0, width, _STRIDE):
            at, left = (row, column), width - column
            gate = sigmoid(_read(logits, at, left))
            c, a = _read(xc, at, left), _read(xa, at, left)
            grad_c = _read(grad_fused, at, left)
            grad_a = _read(grad_fused, (row, width + column), left)
            grad_c = _through_activation(grad_c, gate * c, activation)
            grad_a = _through_activation(grad_a, (1 - gate) * a, activation)
            _write(grad_xc, at, grad_c * gate, left)
            _write(grad_xa, at, grad_a * (1 - gate), left)
            _write(grad_logits, at, (grad_c * c - grad_a * a) * gate * (1 - gate), left)


@kernel
def _forward_blocks(
    start: int,
    stop: int,
    activation: int,
    xc: np.ndarray,
    xa: np.ndarray,
    logits: np.ndarray,
    fused: np.ndarray,
    bias: np.ndarray,
    panels: np.ndarray,
) -> None:
    width = xc.shape[1]
    for first in range(start, stop, _BLOCK // 4):
        count = min(_BLOCK // 4, stop - first)
        for row in range(first, first + count):
            runs.copy(logits[row], bias, width)
        multiply_tall(logits[first:], xc[first:], panels[0], count, width, width, True)
        multiply_tall(logits[first:], xa[first:], panels[1], count, width, width, True)
        _forward_rows(first, first + count, activation, xc, xa, logits, fused)


@kernel
def _backward_blocks(
    start: int,
    stop: int,
    activation: int,
    grad_fused: np.ndarray,
    xc: np.ndarray,
    xa: np.ndarray,
    logits: np.ndarray,
    grad_xc: np.ndarray,
    grad_xa: np.ndarray,
    panels: np.ndarray,
) -> np.ndarray:
    """These rows' share of the weight's gradient (D, 2D), with the bias's in one more row."""
    width = xc.shape[1]
    sums, part = (
        scratch.zeros((width + 1, 2 * width), xc.dtype),
        scratch.empty((width, width), xc.dtype),
    )
    grad_logits = scratch.empty((_BLOCK, width), xc.dtype)
    x_panels = scratch.empty((width // WIDTH, _BLOCK, WIDTH), xc.dtype)
    for first in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - first)
        inputs, grads = (xc[first:], xa[first:]), (grad_xc[first:], grad_xa[first:])
        _backward_rows(
            np.int64(0),
            count,
            activation,
            grad_fused[first:],
            *inputs,
            logits[first:],
            *grads,
            grad_logits,
        )
        for branch in range(2):
            multiply_tall(grads[branch], grad_logits, panels[branch], count, width, width, True)
            pack(x_panels, inputs[branch][:count])
            # Each block's sum starts from zero: one long chain of additions would lose bits.
            multiply_tall(part, grad_logits.T, x_panels, width, count, width, False)
            for unit in range(width):
                _add(sums[unit, branch * width :], part[unit])
        for row in range(count):
            _add(sums[width], grad_logits[row])
    return sums


@inline
def _add(sums: np.ndarray, values: np.ndarray) -> None:
    for column in range(0, len(values), LANES):
        store(sums, column, load(sums, column) + load(values, column))


def does_products(xc: Tensor, weight: Tensor) -> bool:
    """Whether the kernels multiply. For few rows, rearranging the weight would not pay."""
    count, width = xc.shape
    suits = weight.dtype == torch.float32 and width % WIDTH == 0
    return suits and width <= min(_WIDEST, 2 * count)


def _launch(rows_kernel: Any, activation: str, *tensors: Tensor) -> list[Any]:
    """Half types are widened on the way in, so the outputs must be of `_wide_type` already."""
    count, width = tensors[0].shape
    arrays = [as_array(tensor.float() if tensor.itemsize < 4 else tensor) for tensor in tensors]
    grain = -(-_VALUES_PER_THREAD // width)
    if rows_kernel in (_forward_blocks, _backward_blocks):
        grain = -(-grain // 8)  # The products make a row that much more work.
    return run_parallel(rows_kernel, count, _CODES[activation], *arrays, grain=grain)


def _panels(halves: Tensor) -> Tensor:
    return torch.from_numpy(as_panels(halves.numpy(force=True)))


def _wide_type(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.itemsize < 4 else tensor.dtype


def forward(
    xc: Tensor, xa: Tensor, weight: Tensor, bias: Tensor, activation: str
) -> tuple[Tensor, Tensor]:
    """Return the fused rows, in the inputs' type, and the gate's logits, in the weight's."""
    count, width = xc.shape
    logits, fused = empty(xc.shape, weight.dtype), empty((count, 2 * width), _wide_type(xc))
    if does_products(xc, weight):
        panels = _panels(weight.T.unflatten(0, (2, width)))
        _launch(_forward_blocks, activation, xc, xa, logits, fused, bias, panels)
        return fused, logits
    torch.addmm(bias, xc.to(weight.dtype), weight[:, :width].T, out=logits)
    logits.addmm_(xa.to(weight.dtype), weight[:, width:].T)
    _launch(_forward_rows, activation, xc, xa, logits, fused)
    return fused.to(xc.dtype), logits


def fuse(xc: Tensor, xa: Tensor, logits: Tensor, activation: str) -> Tensor:
    """The fused rows in float32, where the caller has the gate's logits."""
    fused = empty((xc.shape[0], 2 * xc.shape[1]))
    _launch(_forward_rows, activation, xc, xa, logits, fused)
    return fused


def backward(
    grad_fused: Tensor, xc: Tensor, xa: Tensor, logits: Tensor, activation: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of xc and xa with the gate held still, and that of the logits."""
    grad_xc, grad_xa, grad_logits = (empty(xc.shape, _wide_type(xc)) for _ in range(3))
    _launch(_backward_rows, activation, grad_fused, xc, xa, logits, grad_xc, grad_xa, grad_logits)
    return grad_xc.to(xc.dtype), grad_xa.to(xa.dtype), grad_logits.to(logits.dtype)


def parameter_gradients(grad_logits: Tensor, xc: Tensor, xa: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients of the weight and the bias, in the logits' type."""
    width = xc.shape[1]
    grad_weight = grad_logits.new_empty(width, 2 * width)
    for x, half in zip((xc, xa), grad_weight.chunk(2, 1), strict=True):
        torch.mm(grad_logits.T, x.to(grad_logits.dtype), out=half)
    return grad_weight, grad_logits.sum(0)


def backward_with_products(
    grad_fused: Tensor, xc: Tensor, xa: Tensor, logits: Tensor, weight: Tensor, activation: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the whole gradients of xc, xa, the weight and the bias."""
    width, grads = xc.shape[1], (empty(xc.shape), empty(xc.shape))
    panels = _panels(weight.unflatten(1, (2, width)).transpose(0, 1))
    shares = _launch(_backward_blocks, activation, grad_fused, xc, xa, logits, *grads, panels)
    sums = torch.from_numpy(sum(shares[1:], shares[0]))
    return *grads, sums[:width], sums[width, :width].clone()
