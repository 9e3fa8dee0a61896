"""One LSTM or GRU layer on the kernels: its input's gates, its recurrence, and autograd."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastser.clips import Slots
from fastser.errors import InputError
from fastser.lengths import row_offsets
from fastser.ops.backends import requested_backend
from fastser.ops.dispatch import (
    is_eager_float32,
    kernels_for,
)
from fastser.ops.first_order import refuse_second_derivatives, through_reference
from fastser.ops.first_use import Draw, first_use
from fastser.ops.library import kernel_op
from fastser.ops.product import linear
from fastser.reference import lstm as reference

State: TypeAlias = tuple[Tensor, ...]  # Hidden, an LSTM's cell: (layers * directions, batch, size).
Weights: TypeAlias = Sequence[Sequence[Tensor]]

MOST_TRITON_UNITS = 128


def slotted_layer(
    lengths: Tensor, backend: str, rows: Tensor, weights: Weights, *state: Tensor
) -> list[Tensor]:
    """The output and the last states of clips in slots, from Triton or the reference."""
    if backend == "reference":
        return reference.recurrent_layer(Slots(rows, lengths), weights, *state)
    return kernel_layer(lengths, False, backend, rows, weights, *state)


@first_use("LSTM")
def _check_first_use(draw: Draw) -> list[Tensor]:
    size, rows = MOST_TRITON_UNITS, draw(9, 8)
    weights = [[draw(4 * size, 8, scale=1 / 4), draw(4 * size, size, scale=1 / 16)] for _ in "><"]
    lengths, state = torch.tensor([3, 1, 2], device=draw.device), rows.new_zeros(2, 2, 3, size)
    return slotted_layer(lengths, requested_backend(), rows, weights, *state)


def kernel_layer(
    sizes: Tensor,
    spare: bool,
    backend: str,
    rows: Tensor,
    weights: Weights,
    *state: Tensor,
) -> list[Tensor]:
    """`sizes` are Triton's lengths or Numba's batch sizes, which may leave `spare` rows over."""
    input_weights, hidden_weights, *biases = zip(*weights, strict=True)
    hidden, (bias, cell) = state[0], _gate_biases(biases, state)
    gates = _input_gates(rows, input_weights, bias)
    # The gates' type and the states' differ under autocast.
    kept = state[-1].dtype
    result = gates.dtype if backend == "triton" else torch.promote_types(gates.dtype, kept)
    precision = torch.promote_types(result, torch.float32)
    products = result if backend == "triton" else precision
    operands = gates.to(products), torch.stack(hidden_weights).to(products)
    states = hidden.to(precision), cell.to(precision)
    outputs = _Recurrence.apply(*operands, *states, sizes, spare, backend)
    return [t.to(result) for t in outputs[: 1 + len(state)]]


def first_step(rows: Tensor, weights: Weights, *zeros: Tensor) -> list[Tensor]:
    """A layer's one step from rest. It needs neither the hidden weights nor a forget gate."""
    input_weights, hidden_weights, *biases = zip(*weights, strict=True)
    bias, under_reset = _gate_biases(biases, zeros)
    size, is_lstm = zeros[0].shape[2], len(zeros) == 2
    # Weight decay and DistributedDataParallel expect a gradient of zero, not a missing one.
    idle = torch.stack([weight[:0].sum() for weight in hidden_weights]).sum()
    bias = idle.expand(len(weights) * input_weights[0].shape[0]) if bias is None else bias + idle
    if is_lstm and rows.shape[0] >= 256:  # With fewer, the copy would cost more than it saves.
        input_weights = (_without_forget(input_weights, size),)
        bias = _without_forget(bias.chunk(len(weights)), size)
    gates = _input_gates(rows, input_weights, bias)
    result = torch.promote_types(gates.dtype, zeros[0].dtype)
    gates = gates.to(torch.promote_types(result, torch.float32))
    gates = gates.reshape(rows.shape[0], len(weights), -1, size)
    if is_lstm:
        states = (_FirstCell.apply if is_eager_float32(gates) else reference.first_cell)(gates)
    else:
        reset, update, share = gates.unbind(2)
        candidate = (share + reset.sigmoid() * under_reset.transpose(0, 1)).tanh()
        states = ((-update).sigmoid() * candidate,)
    states = [state.to(result) for state in states]
    return [states[0].flatten(1), *(state.transpose(0, 1) for state in states)]


class _FirstCell(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gates: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(gates)
        return tuple(kernels_for("first_cell", "numba").forward(gates))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Tensor | None:
        if torch.is_grad_enabled():
            return through_reference(reference.first_cell, ctx.saved_tensors, *upstream)[0]
        return kernels_for("first_cell", "numba").backward(*ctx.saved_tensors, *upstream)


def _without_forget(by_direction: Sequence[Tensor], size: int) -> Tensor:
    gates = [tensor.split([size, size, 2 * size]) for tensor in by_direction]
    return torch.cat([part for before, _, after in gates for part in (before, after)])


def _gate_biases(biases: Weights, state: State) -> tuple[Tensor | None, Tensor]:
    """What adds to the input's gates; and an LSTM's cell, or a GRU's bias under the reset gate."""
    if len(state) == 2:
        # Added after joining, both biases would get views of one gradient as their `.grad`.
        return torch.cat(list(map(torch.add, *biases))) if biases else None, state[1]
    hidden = state[0]
    if not biases:
        return None, torch.zeros_like(hidden)
    size, recurrent = hidden.shape[2], torch.stack(list(biases[1]))
    bias = torch.cat(list(biases[0])) + F.pad(recurrent[:, :-size], (0, size)).flatten()
    return bias, recurrent[:, None, -size:].expand_as(hidden)


def _input_gates(rows: Tensor, weights: tuple[Tensor, ...], bias: Tensor | None) -> Tensor:
    """(rows, directions, gates * size), for all steps at once."""
    if len(weights) == 1:
        return linear(rows, weights[0], bias)[:, None]
    if not rows.is_cpu or torch.compiler.is_compiling() or rows.shape[0] >= rows.shape[1]:
        return linear(rows, torch.cat(weights), bias).unflatten(1, (len(weights), -1))
    # For a clip or two, the results are less to copy than the weights.
    parts = [None] * len(weights) if bias is None else bias.chunk(len(weights))
    return torch.stack([linear(rows, *pair) for pair in zip(weights, parts, strict=True)], 1)


def step_offsets(batch_sizes: Tensor, rows: int, batch: int, spare: bool = False) -> np.ndarray:
    sizes = batch_sizes.numpy()
    if sizes[0] > batch or (sizes[0] < batch and not spare) or (sizes[1:] > sizes[:-1]).any():
        raise InputError(f"batch_sizes must start at the batch size, {batch}, and never rise")
    return row_offsets(sizes, min(rows, int(sizes.sum())) if spare else rows)


def _empty_outputs(gates: Tensor, weight: Tensor, hidden: Tensor, *_: Any) -> list[Tensor]:
    rows, directions, size = gates.shape[0], hidden.shape[0], hidden.shape[2]
    states = [hidden.new_empty(hidden.shape) for _ in range(2)]
    histories = [like.new_empty(directions, rows, size) for like in (gates, hidden)]
    output = gates.new_empty(rows, directions * size)
    return [output, *states, gates.new_empty(gates.shape), *histories]


@kernel_op(_empty_outputs)
def _lstm_forward(
    gates: Tensor,
    weight: Tensor,
    hidden: Tensor,
    cell: Tensor,
    sizes: Tensor,
    spare: bool,
    backend: str,
) -> list[Tensor]:
    kernels = kernels_for("lstm", backend)
    if backend == "triton":
        _check_first_use(backend, gates)
        return kernels.forward(gates, weight, hidden, cell, sizes)
    offsets = step_offsets(sizes, len(gates), hidden.shape[1], spare)
    results = kernels.forward(gates, weight, hidden, cell, offsets)
    output, activations, hiddens = results[0], results[3], results[4]
    end = offsets[-1]  # The spare rows reach the next layer, and the weights' gradient.
    output[end:], activations[end:], hiddens[:, end:] = 0, 0, 0
    return results


def _empty_gradients(
    upstream: list[Tensor], weight: Tensor, activations: Tensor, *_: Any
) -> list[Tensor]:
    return [like.new_empty(like.shape) for like in (activations, *upstream[1:])]


@kernel_op(_empty_gradients)
def _lstm_backward(
    upstream: list[Tensor],
    weight: Tensor,
    activations: Tensor,
    hiddens: Tensor,
    cells: Tensor,
    last_cell: Tensor,
    sizes: Tensor,
    spare: bool,
    backend: str,
) -> list[Tensor]:
    kernels = kernels_for("lstm", backend)
    if backend == "triton":
        return kernels.backward(*upstream, weight, activations, cells, last_cell, sizes)
    offsets = step_offsets(sizes, len(activations), last_cell.shape[1], spare)
    gradients = kernels.backward(*upstream, weight, activations, hiddens, cells, offsets)
    gradients[0][offsets[-1] :] = 0
    return gradients


def _hidden_share(gates: Tensor, activations: Tensor, hiddens: Tensor) -> Tensor:
    """From the gates' gradient, the hidden product's. A GRU's reset gate scales a third of it."""
    size = hiddens.shape[1]
    if gates.shape[1] == 4 * size:
        return gates
    return torch.cat([gates[:, :-size], gates[:, -size:] * activations[:, :size]], 1)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        gates: Tensor,
        weight: Tensor,
        hidden: Tensor,
        cell: Tensor,
        sizes: Tensor,
        *choices: Any,
    ) -> tuple[Tensor, Tensor, Tensor]:
        output, hidden, cell, *history = _lstm_forward(gates, weight, hidden, cell, sizes, *choices)
        ctx.save_for_backward(weight, *history, cell, sizes)
        ctx.choices = choices
        return output, hidden, cell

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("An LSTM or GRU")
        weight, activations, hiddens, *rest = ctx.saved_tensors
        gates, hidden, cell = _lstm_backward(
            list(upstream), weight, activations, hiddens, *rest, *ctx.choices
        )
        with torch.autocast(gates.device.type, enabled=False):
            products = [
                linear(_hidden_share(gates[:, way], activations[:, way], before).T, before.T)
                for way, before in enumerate(hiddens)
            ]
        return gates, torch.stack(products), hidden, cell, None, None, None
