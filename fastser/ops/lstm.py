"""A stack of LSTM or GRU layers: the choice of back end, each one's order of rows, and autograd.

Numba takes a `PackedSequence`'s rows, step by step. Triton and the reference on slots take a slot
for each clip. Any input is put in that order once, for all the layers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from fastser.clips import Clips, Slots, full_lengths
from fastser.errors import InputError
from fastser.lengths import row_index, row_offsets
from fastser.ops.backends import requested_backend
from fastser.ops.dispatch import (
    choose_backend,
    is_cpu_inference,
    is_eager_float32,
    kernels_for,
    meets_triton,
    product_dtype,
)
from fastser.ops.dropout import dropout
from fastser.ops.first_order import refuse_second_derivatives, through_reference
from fastser.ops.first_use import Draw, first_use
from fastser.ops.library import kernel_op
from fastser.ops.product import has_onednn, linear
from fastser.reference import lstm as reference

Steps: TypeAlias = Tensor | PackedSequence | Clips  # A tensor is (steps, batch, width).
State: TypeAlias = tuple[Tensor, ...]  # Hidden, an LSTM's cell: (layers * directions, batch, size).
Weights: TypeAlias = Sequence[Sequence[Tensor]]

_MOST_TRITON_UNITS = 128
_FEWEST_TRITON_STEPS = 256


class Stack(NamedTuple):
    """`weights` holds PyTorch's two to five tensors for each layer and direction."""

    weights: Weights
    size: int
    directions: int
    dropout: float  # Between the layers; 0 in evaluation.
    mode: str = "LSTM"  # Or "GRU".

    @property
    def projects(self) -> bool:
        return len(self.weights[0]) % 2 == 1


def lstm_backend(steps: Steps, state: State | None, stack: Stack) -> str:
    """The back end for this call. Left to choose, it takes a kernel only where that wins."""
    data, dense = rows_of(steps), isinstance(steps, Tensor)
    uncovered = "proj_size" if stack.projects else "complex input" if data.is_complex() else None
    if meets_triton(data.device):
        if data.dtype == torch.float64 or stack.size > _MOST_TRITON_UNITS:
            uncovered = f"float64 input or more than {_MOST_TRITON_UNITS} units"
        # cuDNN's whole pass over a short sequence takes less than our launches take the host.
        short = data.shape[0] < _FEWEST_TRITON_STEPS
        loses = dense and (short or product_dtype(data) == torch.float32)
    else:
        # Under autocast, PyTorch raises on processors without the type.
        loses = dense and not _wins_dense(data, state, stack) and product_dtype(data) == data.dtype
    kernels = ("numba", "triton") if stack.mode == "LSTM" else ("numba",)
    backend = choose_backend(stack.mode, data.device, kernels, uncovered)
    return "reference" if loses and requested_backend() == "auto" else backend


def _is_one_product(steps: Steps, state: State | None) -> bool:
    """Whether this is one step from a zero state, in which the hidden weights play no part."""
    return state is None and isinstance(steps, Tensor) and steps.shape[0] == 1


def _wins_dense(steps: Tensor, state: State | None, stack: Stack) -> bool:
    """Whether the CPU kernel beats PyTorch on a batch that is not packed, as measured."""
    rows, size = steps.shape[:-1].numel(), stack.size
    if _is_one_product(steps, state):
        return rows * size**2 >= 1 << 22
    if stack.mode == "LSTM" and has_onednn() and steps.dtype == torch.float32:
        # oneDNN's is fused too, and falls behind only when it keeps a long history for backward.
        return torch.is_grad_enabled() and size <= 512 and rows * stack.directions * size >= 1 << 19
    # PyTorch launches a dozen operators a step; the kernel must first rearrange the weights.
    fewest_steps = (8 + size**2 // 4096) * (1 if torch.is_grad_enabled() else 2)
    return rows >= 512 + 2 * size or steps.shape[0] >= fewest_steps


def rows_of(steps: Steps) -> Tensor:
    return steps if isinstance(steps, Tensor) else steps[0]


def lstm(steps: Steps, state: State | None, stack: Stack, backend: str) -> tuple[Any, State]:
    """The last layer's output, in the form of `steps`, and each clip's last state."""
    if backend != "reference":
        _check_weights(stack)
    if backend == "triton" or (backend == "reference" and isinstance(steps, Slots)):
        return _on_slots(steps, state, stack, backend)
    if type(steps) is Clips:
        if min(steps.lengths.tolist(), default=0) < 1:  # PyTorch's own can crash on an empty one.
            raise InputError(f"the {stack.mode} needs clips whose lengths are all at least 1")
        if backend == "numba" and state is None and _are_few(steps, stack):
            return _clip_by_clip(steps, stack)
    return _by_step(steps, state, stack, backend)


def _are_few(clips: Clips, stack: Stack) -> bool:
    """Whether these clips need no gradients, and are too few to repay rearranging the weights."""
    return (
        stack.mode == "LSTM"
        and not stack.dropout
        and is_cpu_inference(clips.rows, *chain(*stack.weights))
        and kernels_for("few_rows", "numba").suits_lstm(*clips, stack.weights, stack.directions)
    )


def _clip_by_clip(clips: Clips, stack: Stack) -> tuple[Clips, State]:
    offsets = row_offsets(clips.lengths.numpy(), clips.rows.shape[0])
    kernels = kernels_for("few_rows", "numba")
    rows, *state = kernels.lstm(clips.rows, offsets, stack.weights, stack.directions)
    return clips.with_rows(rows), tuple(state)


def _check_weights(stack: Stack) -> None:
    width = stack.size * (4 if stack.mode == "LSTM" else 3)
    for input_weight, hidden_weight, *_ in stack.weights:
        if input_weight.shape[0] != width or hidden_weight.shape != (width, stack.size):
            raise InputError(f"the {stack.mode}'s weights do not fit its hidden size, {stack.size}")


@first_use("LSTM")
def _check_first_use(draw: Draw) -> list[Tensor]:
    size = _MOST_TRITON_UNITS
    weights = [[draw(4 * size, 8, scale=1 / 4), draw(4 * size, size, scale=1 / 16)] for _ in "><"]
    clips = Clips(draw(6, 8), torch.tensor([3, 1, 2], device="cpu"))
    stack = Stack(weights, size, directions=2, dropout=0.0)
    output, state = lstm(clips, None, stack, lstm_backend(clips, None, stack))
    return [output.rows, *state]


def _on_slots(steps: Steps, state: State | None, stack: Stack, backend: str) -> tuple[Any, State]:
    restore: Callable[[Slots], Steps]
    if isinstance(steps, Clips):
        slots = steps.slotted()
        restore = lambda output: steps.with_padded(output.grid())  # noqa: E731
    elif isinstance(steps, Tensor):
        by_clip = steps.transpose(0, 1)
        slots = Slots(by_clip.flatten(0, 1), full_lengths(by_clip))
        restore = lambda output: output.grid().transpose(0, 1)  # noqa: E731
    else:
        slots, places = _unpacked(steps)
        restore = lambda output: steps._replace(data=output.rows.index_select(0, places))  # noqa: E731

    def layer(rows: Tensor, weights: Weights, *state: Tensor) -> Sequence[Tensor]:
        if backend == "reference":
            return reference.recurrent_layer(slots.with_rows(rows), weights, *state)
        return _kernel_layer(slots.lengths, False, backend, rows, weights, *state)

    state = state or _zeros(slots.rows, slots.lengths.shape[0], stack)
    rows, state = _through_layers(layer, slots.rows, state, stack)
    return restore(slots.with_rows(rows)), state


def _unpacked(packed: PackedSequence) -> tuple[Slots, Tensor]:
    """The sequences in slots, in their first order, and where each packed row went."""
    data, batch_sizes, order, rank = packed
    count, steps = int(batch_sizes[0]), len(batch_sizes)
    _step_offsets(batch_sizes, len(data), count)
    lengths = (batch_sizes > torch.arange(count, device="cpu")[:, None]).sum(1)
    lengths = lengths.to(data.device, non_blocking=True)
    clip = row_index(torch.zeros_like(batch_sizes), batch_sizes, data.device)
    if order is not None:
        clip, lengths = order[clip], lengths[rank]
    step = torch.repeat_interleave(batch_sizes).to(data.device, non_blocking=True)
    places = clip * steps + step
    rows = data.new_zeros(count * steps, data.shape[1]).index_copy_(0, places, data)
    return Slots(rows, lengths), places


def _by_step(steps: Steps, state: State | None, stack: Stack, backend: str) -> tuple[Any, State]:
    order = rank = None
    if isinstance(steps, Tensor):
        (length, batch, _), rows = steps.shape, steps.flatten(0, 1)
        batch_sizes = torch.full((length,), batch, device="cpu")
    elif isinstance(steps, Clips):
        batch_sizes, order, rank, places = _packing(steps)
        rows = torch.empty_like(steps.rows).index_copy_(0, places, steps.rows)
        batch = steps.lengths.shape[0]
    else:
        (rows, batch_sizes, order, rank), batch = steps, int(steps.batch_sizes[0])

    from_rest = _is_one_product(steps, state)
    state = _permuted(state, order) if state else _zeros(rows, batch, stack)
    if backend == "reference":
        rows, state = _stock(rows, batch_sizes, state, stack)
    elif from_rest:
        rows, state = _through_layers(_first_step, rows, state, stack)
    else:
        layer = partial(_kernel_layer, batch_sizes, isinstance(steps, Slots), backend)
        rows, state = _through_layers(layer, rows, state, stack)
    state = _permuted(state, rank)

    if isinstance(steps, Tensor):
        return rows.unflatten(0, (length, batch)), state
    if isinstance(steps, Clips):
        return steps.with_rows(rows.index_select(0, places)), state
    return PackedSequence(rows, batch_sizes, order, rank), state


def _packing(clips: Clips) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A `PackedSequence`'s batch sizes and two orders, and the place in it of each row.

    One gather then packs the clips, where `pack_padded_sequence` copies step by step. The rows of
    slots that belong to no clip come last, so two layers meet the same dropout in both layouts.
    """
    lengths = clips.lengths
    order = lengths.sort(descending=True).indices
    rank = order.argsort()
    live = lengths[order] > torch.arange(clips.steps, device="cpu")[:, None]
    places = (~live).flatten().argsort(stable=True).argsort().view_as(live).T[rank]
    places = clips.with_padded(places).rows
    on_device = (t.to(clips.rows.device, non_blocking=True) for t in (order, rank, places))
    return live.sum(1), *on_device  # type: ignore[return-value]


def _permuted(state: State, order: Tensor | None) -> State:
    if order is None:
        return state
    return tuple(part.index_select(1, order) for part in state)


def _zeros(rows: Tensor, batch: int, stack: Stack) -> State:
    shape = len(stack.weights), batch
    outputs = stack.weights[0][-1].shape[0] if stack.projects else stack.size
    hidden = rows.new_zeros(*shape, outputs)
    return (hidden, rows.new_zeros(*shape, stack.size)) if stack.mode == "LSTM" else (hidden,)


def _stock(rows: Tensor, batch_sizes: Tensor, state: State, stack: Stack) -> tuple[Tensor, State]:
    recur: Any = torch.lstm if stack.mode == "LSTM" else torch.gru
    output, *last = recur(
        rows,
        batch_sizes,
        state if stack.mode == "LSTM" else state[0],
        [tensor for tensors in stack.weights for tensor in tensors],
        has_biases=len(stack.weights[0]) > 3,
        num_layers=len(stack.weights) // stack.directions,
        dropout=stack.dropout,
        train=stack.dropout > 0 or torch.is_grad_enabled(),
        bidirectional=stack.directions == 2,
    )
    return output, tuple(last)


def _through_layers(
    layer: Callable[..., Sequence[Tensor]], rows: Tensor, state: State, stack: Stack
) -> tuple[Tensor, State]:
    states = []
    for first in range(0, len(stack.weights), stack.directions):
        own = slice(first, first + stack.directions)
        rows = dropout(rows, stack.dropout) if first and stack.dropout else rows
        rows, *last = layer(rows, stack.weights[own], *(part[own] for part in state))
        states.append(last)
    return rows, tuple(torch.cat(parts) for parts in zip(*states, strict=True))


def _kernel_layer(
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


def _first_step(rows: Tensor, weights: Weights, *zeros: Tensor) -> list[Tensor]:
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


def _step_offsets(batch_sizes: Tensor, rows: int, batch: int, spare: bool = False) -> np.ndarray:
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
    offsets = _step_offsets(sizes, len(gates), hidden.shape[1], spare)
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
    offsets = _step_offsets(sizes, len(activations), last_cell.shape[1], spare)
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
