"""One LSTM layer over a packed sequence, in both directions at once. `nn.LSTM` is its reference."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastser.errors import InputError
from fastser.ops.dispatch import kernels_for
from fastser.ops.first_order import refuse_second_derivatives
from fastser.ops.lengths import row_offsets
from fastser.ops.library import kernel_op


def lstm_layer(
    data: Tensor, batch_sizes: Tensor, weights: list[list[Tensor]], hidden: Tensor, cell: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The layer's output (rows, directions * size) and its last hidden and cell states.

    `data` and `batch_sizes` are a `PackedSequence`'s. `weights` holds `nn.LSTM`'s two or four
    tensors for each direction, and the states are (directions, batch, size).
    """
    input_weights, hidden_weights, *biases = zip(*weights, strict=True)
    bias = torch.cat(biases[0]) + torch.cat(biases[1]) if biases else None
    gates = _input_gates(data, input_weights, bias)
    result = torch.promote_types(gates.dtype, cell.dtype)  # They differ under autocast.
    precision = torch.promote_types(result, torch.float32)
    operands = (t.to(precision) for t in (gates, torch.stack(hidden_weights), hidden, cell))
    output, hidden, cell = (t.to(result) for t in _Recurrence.apply(*operands, batch_sizes))
    return output, hidden, cell


def _input_gates(data: Tensor, weights: tuple[Tensor, ...], bias: Tensor | None) -> Tensor:
    """(rows, directions, 4 * size), for all steps at once."""
    if data.shape[0] >= data.shape[1]:
        return F.linear(data, torch.cat(weights), bias).unflatten(1, (len(weights), -1))
    # For a clip or two, the results are less to copy than the weights.
    parts = [None] * len(weights) if bias is None else bias.chunk(len(weights))
    return torch.stack([F.linear(data, *pair) for pair in zip(weights, parts, strict=True)], 1)


def _step_offsets(batch_sizes: Tensor, rows: int, batch: int) -> np.ndarray:
    sizes = batch_sizes.numpy()
    if sizes[0] != batch or (sizes[1:] > sizes[:-1]).any():
        raise InputError(f"batch_sizes must start at the batch size, {batch}, and never rise")
    return row_offsets(sizes, rows)


def _empty_outputs(
    gates: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor, batch_sizes: Tensor
) -> list[Tensor]:
    rows, (directions, _, size) = gates.shape[0], hidden.shape
    history = (directions, rows, size)
    shapes = [(rows, directions * size), hidden.shape, cell.shape, gates.shape, history, history]
    return [gates.new_empty(shape) for shape in shapes]


@kernel_op(_empty_outputs)
def _lstm_forward(
    gates: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor, batch_sizes: Tensor
) -> list[Tensor]:
    directions, batch, size = hidden.shape
    if weight.shape != (directions, 4 * size, size) or gates.shape[1:] != weight.shape[:2]:
        raise InputError(f"the LSTM's weights do not fit its hidden size, {size}")
    offsets = _step_offsets(batch_sizes, len(gates), batch)
    return kernels_for("lstm", "numba").forward(gates, weight, hidden, cell, offsets)


def _empty_gradients(
    upstream: list[Tensor], weight: Tensor, activations: Tensor, *_: Tensor
) -> list[Tensor]:
    return [weight.new_empty(like.shape) for like in (activations, *upstream[1:])]


@kernel_op(_empty_gradients)
def _lstm_backward(
    upstream: list[Tensor], weight: Tensor, activations: Tensor, cells: Tensor, batch_sizes: Tensor
) -> list[Tensor]:
    offsets = _step_offsets(batch_sizes, len(activations), upstream[1].shape[1])
    return kernels_for("lstm", "numba").backward(*upstream, weight, activations, cells, offsets)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, gates: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor, batch_sizes: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        output, hidden, cell, *history = _lstm_forward(gates, weight, hidden, cell, batch_sizes)
        ctx.save_for_backward(weight, *history, batch_sizes)
        return output, hidden, cell

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("LSTM")
        weight, activations, hiddens, cells, batch_sizes = ctx.saved_tensors
        gates, hidden, cell = _lstm_backward(
            list(upstream), weight, activations, cells, batch_sizes
        )
        with torch.autocast("cpu", enabled=False):
            products = [gates[:, way].T @ previous for way, previous in enumerate(hiddens)]
        return gates, torch.stack(products), hidden, cell, None
