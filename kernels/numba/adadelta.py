"""Adadelta's update of many tensors in one pass.

table  (tensors, 6): the addresses of a weight, its gradient, its two running means and its
       count of steps, and then its size
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from fastser.kernels.numba.internals import floats_at
from fastser.kernels.numba.jit import kernel
from fastser.kernels.numba.threads import run_parallel

_PARTS = 1024  # Of each tensor, for the threads to share.


def update(tensors: Sequence[Sequence[Tensor]], rate: Tensor, rho: float, eps: float) -> None:
    """Each of `tensors` is the five of a row of the table, all dense and float32."""
    table = np.array([[*(part.data_ptr() for part in five), five[0].numel()] for five in tensors])
    numbers = np.array([float(rate), rho, 1 - rho, eps], np.float32)
    run_parallel(_update, _PARTS, table.reshape(-1, 6).astype(np.int64), numbers)


@kernel
def _update(start: int, stop: int, table: Any, numbers: Any) -> None:
    rate, kept, fresh, eps = numbers[0], numbers[1], numbers[2], numbers[3]
    for row in range(len(table)):
        size = table[row, 5]
        weights, gradients = floats_at(table[row, 0], size), floats_at(table[row, 1], size)
        squares, deltas = floats_at(table[row, 2], size), floats_at(table[row, 3], size)
        for i in range(np.uint64(start * size // _PARTS), np.uint64(stop * size // _PARTS)):
            square = kept * squares[i] + fresh * gradients[i] * gradients[i]
            delta = np.sqrt((deltas[i] + eps) / (square + eps)) * gradients[i]
            squares[i], deltas[i] = square, kept * deltas[i] + fresh * delta * delta
            weights[i] -= rate * delta
        if start == 0:
            floats_at(table[row, 4], 1)[0] += 1
