"""An LSTM over one sequence at a time, without gradients, on its weights as they are stored.

    gates   (rows, 4 * size): the input's share of the gates, in PyTorch's order
    state   (2, size): the hidden state and the cell, advanced in place
    output  (rows, directions, size)

The size and the input's width are multiples of `LANES`. Each step reads the
whole hidden weight, so from a few sequences on lstm.py is faster. This does not import torch.
"""

from typing import Any

from fastser.kernels.numba import dots, scratch
from fastser.kernels.numba.elementary import sigmoid, tanh
from fastser.kernels.numba.jit import kernel
from fastser.kernels.numba.simd import LANES, load, store


@kernel
def recur(
    output: Any, way: int, first: int, end: int, gates: Any, weight: Any, bias: Any, state: Any
) -> None:
    """Take the rows from `first` to `end`; backwards if `way` is 1."""
    size = state.shape[1]
    shares = scratch.empty(4 * size, gates.dtype)
    for turn in range(end - first):
        row = end - 1 - turn if way else first + turn
        dots.multiply_row(shares, state, weight, bias, turn)
        for unit in range(0, 4 * size, LANES):
            store(shares, unit, load(shares, unit) + load(gates, (row, unit)))
        for unit in range(0, size, LANES):
            admit, keep = sigmoid(load(shares, unit)), sigmoid(load(shares, size + unit))
            cell = keep * load(state, (1, unit)) + admit * tanh(load(shares, 2 * size + unit))
            hidden = sigmoid(load(shares, 3 * size + unit)) * tanh(cell)
            store(state, (1, unit), cell)
            store(state, (0, unit), hidden)
            store(output, (row, way, unit), hidden)


@kernel
def layer(
    start: int, stop: int, output: Any, states: Any, rows: Any, weights: Any, offsets: Any
) -> None:
    """The directions from `start` to `stop`, each with PyTorch's four `weights`, of packed clips.

    `states` is (directions, clips, 2, size).
    """
    count, _, size = output.shape
    gates = scratch.empty((count, 4 * size), rows.dtype)
    for way in range(start, stop):
        input_weight, hidden_weight, input_bias, hidden_bias = weights[way]
        dots.multiply(0, 4 * size // dots.WIDTH, gates, rows, input_weight, input_bias)
        for clip in range(len(offsets) - 1):
            first, end = offsets[clip], offsets[clip + 1]
            recur(output, way, first, end, gates, hidden_weight, hidden_bias, states[way, clip])
