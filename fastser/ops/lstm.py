"""A stack of LSTM or GRU layers: the choice of back end, and each one's order of rows.

Numba takes a `PackedSequence`'s rows, step by step. Triton and the reference on slots take a slot
for each clip. Any input is put in that order once, for all the layers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from fastser.clips import Clips, Slots, full_lengths
from fastser.errors import InputError
from fastser.lengths import row_index, row_offsets
from fastser.ops.backends import requested_backend
from fastser.ops.dispatch import (
    choose_backend,
    is_cpu_inference,
    kernels_for,
    meets_triton,
    product_dtype,
)
from fastser.ops.dropout import dropout
from fastser.ops.product import has_onednn
from fastser.ops.recurrence import (
    MOST_TRITON_UNITS,
    State,
    Weights,
    first_step,
    kernel_layer,
    slotted_layer,
    step_offsets,
)

Steps: TypeAlias = Tensor | PackedSequence | Clips  # A tensor is (steps, batch, width).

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
        if data.dtype == torch.float64 or stack.size > MOST_TRITON_UNITS:
            uncovered = f"float64 input or more than {MOST_TRITON_UNITS} units"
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

    layer = partial(slotted_layer, slots.lengths, backend)
    state = state or _zeros(slots.rows, slots.lengths.shape[0], stack)
    rows, state = _through_layers(layer, slots.rows, state, stack)
    return restore(slots.with_rows(rows)), state


def _unpacked(packed: PackedSequence) -> tuple[Slots, Tensor]:
    """The sequences in slots, in their first order, and where each packed row went."""
    data, batch_sizes, order, rank = packed
    count, steps = int(batch_sizes[0]), len(batch_sizes)
    step_offsets(batch_sizes, len(data), count)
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
        rows, state = _through_layers(first_step, rows, state, stack)
    else:
        layer = partial(kernel_layer, batch_sizes, isinstance(steps, Slots), backend)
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
