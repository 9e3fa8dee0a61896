"""Launchers for inference on a clip or two, whose kernels read the weights as they are stored.

Nothing derived from a weight is kept, so no change to one can go unnoticed.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fastser.kernels.numba import dots, one_sequence
from fastser.kernels.numba.arrays import as_array, empty
from fastser.kernels.numba.simd import LANES
from fastser.kernels.numba.threads import run_parallel

MOST_ROWS, MOST_CLIPS = 192, 3
SHALLOWEST = 128
SMALLEST_PRODUCT = 1 << 19  # Multiply-adds. PyTorch is done with fewer before a kernel has begun.


def suits_linear(rows: Tensor, weight: Tensor, bias: Tensor) -> bool:
    if rows.ndim != 2 or not _fits(weight, bias, rows.shape[1]):
        return False
    count, depth = rows.shape
    return count <= MOST_ROWS and depth >= SHALLOWEST and count * weight.numel() >= SMALLEST_PRODUCT


def linear(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    columns = weight.shape[0]
    output = empty((rows.shape[0], columns))
    arrays = output.numpy(), as_array(rows), as_array(weight), as_array(bias)
    run_parallel(dots.multiply, -(-columns // dots.WIDTH), *arrays)
    return output


def suits_lstm(
    rows: Tensor, lengths: Tensor, weights: Sequence[Sequence[Tensor]], directions: int
) -> bool:
    """The caller has checked that each pair of weights has four rows for each hidden unit."""
    if rows.ndim != 2 or lengths.numel() > MOST_CLIPS or len(weights[0]) != 4:
        return False
    size = weights[0][1].shape[1]
    return all(
        _fits(input_weight, input_bias, rows.shape[1] if index < directions else directions * size)
        and _fits(hidden_weight, hidden_bias, size)
        for index, (input_weight, hidden_weight, input_bias, hidden_bias) in enumerate(weights)
    )


def lstm(
    rows: Tensor, offsets: np.ndarray, weights: Sequence[Sequence[Tensor]], directions: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The last layer's output, and each layer's last hidden state and cell, starting from rest."""
    count, size = rows.shape[0], weights[0][1].shape[1]
    states = np.zeros((len(weights), len(offsets) - 1, 2, size), np.float32)
    for first in range(0, len(weights), directions):
        own, inputs = slice(first, first + directions), as_array(rows)
        rows = empty((count, directions * size))
        output = rows.numpy().reshape(count, directions, size)
        arrays = tuple([tuple(map(as_array, tensors)) for tensors in weights[own]])
        run_parallel(one_sequence.layer, directions, output, states[own], inputs, arrays, offsets)
    hidden, cell = (torch.from_numpy(states[:, :, part].copy()) for part in range(2))
    return rows, hidden, cell


def _fits(weight: Tensor, bias: Tensor, depth: int) -> bool:
    return weight.shape == (*bias.shape, depth) and weight.ndim == 2 and depth % LANES == 0
