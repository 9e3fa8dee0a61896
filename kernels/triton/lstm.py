"""An LSTM layer's recurrence in Triton: all steps and both directions in one launch.

B clips lie in slots of T rows; D directions; H units, padded to BLOCK.

    gates    (B * T, D, 4H): the input's share of the gates, in PyTorch's order
    weight   (D, 4H, H), in the gates' type
    states   (D, B, H), float32
    history  (D, B * T, H): the state that each row started from

A program owns CLIPS clips of one direction and keeps their state in registers. Tiles are
(unit, clip), so that the weights are the products' left operand and CLIPS can be small. RESIDENT
weights are loaded once; otherwise each step reads them from the L2 cache. Past 128 units even one
gate's weights outgrow a multiprocessor.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastser.kernels.triton import card
from fastser.kernels.triton.elementary import may_approximate, sigmoid, tanh
from fastser.kernels.triton.tiles import launch


@triton.jit
def _place(lengths_ptr, B, T, H: tl.constexpr, BLOCK: tl.constexpr, CLIPS: tl.constexpr):
    """Each clip's length and first row, the way from row to row, and where its state lies."""
    direction = tl.program_id(1)
    clips = tl.program_id(0).to(tl.int64) * CLIPS + tl.arange(0, CLIPS)[None, :]
    lengths = tl.minimum(tl.load(lengths_ptr + clips, clips < B, other=0), T).to(tl.int32)
    units = tl.arange(0, BLOCK)[:, None]
    row = clips * T + direction * (lengths - 1)
    state_at = (direction * B + clips) * H + units
    return lengths, row, 1 - 2 * direction, state_at, _own(clips < B, H, BLOCK)


@triton.jit
def _own(clips, H: tl.constexpr, BLOCK: tl.constexpr):
    """The mask of these clips' real units."""
    if H < BLOCK:
        clips = clips & (tl.arange(0, BLOCK)[:, None] < H)
    return clips


@triton.jit
def _load_gates(at, inside, H: tl.constexpr):
    return (
        tl.load(at, inside, other=0.0),
        tl.load(at + H, inside, other=0.0),
        tl.load(at + 2 * H, inside, other=0.0),
        tl.load(at + 3 * H, inside, other=0.0),
    )


@triton.jit
def _store_gates(at, i, f, g, o, inside, H: tl.constexpr):
    tl.store(at, i, inside)
    tl.store(at + H, f, inside)
    tl.store(at + 2 * H, g, inside)
    tl.store(at + 3 * H, o, inside)


@triton.jit
def _weight(at, gate: tl.constexpr, H: tl.constexpr, BLOCK: tl.constexpr, ANEW: tl.constexpr):
    """One gate's weights. A volatile load cannot be hoisted out of the loop over the steps."""
    if H < BLOCK:
        real = tl.arange(0, BLOCK) < H
        weight = tl.load(at + gate * H * H, real[:, None] & real[None, :], other=0.0, volatile=ANEW)
    else:
        weight = tl.load(at + gate * H * H, volatile=ANEW)
    return weight


@triton.jit(do_not_specialize=["B", "T"])
def lstm_forward(
    gates_ptr,
    weight_ptr,
    hidden_ptr,
    cell_ptr,
    lengths_ptr,
    out_ptr,
    last_hidden_ptr,
    last_cell_ptr,
    activations_ptr,
    hiddens_ptr,
    cells_ptr,
    B,
    T,
    D: tl.constexpr,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
    CLIPS: tl.constexpr,
    RESIDENT: tl.constexpr,
    APPROXIMATE: tl.constexpr,
    PRECISION: tl.constexpr,
):
    lengths, row, move, state_at, present = _place(lengths_ptr, B, T, H, BLOCK, CLIPS)
    direction = tl.program_id(1).to(tl.int64)
    units = tl.arange(0, BLOCK)[:, None]
    gate_at = direction * 4 * H + units
    history_at = direction * B * T * H + units
    weight_at = weight_ptr + direction * 4 * H * H + (units * H + tl.arange(0, BLOCK)[None, :])
    if RESIDENT:
        wi, wf = _weight(weight_at, 0, H, BLOCK, False), _weight(weight_at, 1, H, BLOCK, False)
        wg, wo = _weight(weight_at, 2, H, BLOCK, False), _weight(weight_at, 3, H, BLOCK, False)
    h = tl.load(hidden_ptr + state_at, present, other=0.0).to(gates_ptr.dtype.element_ty)
    c = tl.load(cell_ptr + state_at, present, other=0.0)
    live = _own(lengths > 0, H, BLOCK)
    xi, xf, xg, xo = _load_gates(gates_ptr + row * D * 4 * H + gate_at, live, H)
    for step in range(tl.max(lengths)):
        live, more = _own(step < lengths, H, BLOCK), _own(step + 1 < lengths, H, BLOCK)
        i, f, g, o = xi.to(tl.float32), xf.to(tl.float32), xg.to(tl.float32), xo.to(tl.float32)
        # The next step's input is on its way while this step computes.
        xi, xf, xg, xo = _load_gates(gates_ptr + (row + move) * D * 4 * H + gate_at, more, H)
        i = tl.dot(wi if RESIDENT else _weight(weight_at, 0, H, BLOCK, True), h, i, PRECISION)
        f = tl.dot(wf if RESIDENT else _weight(weight_at, 1, H, BLOCK, True), h, f, PRECISION)
        g = tl.dot(wg if RESIDENT else _weight(weight_at, 2, H, BLOCK, True), h, g, PRECISION)
        o = tl.dot(wo if RESIDENT else _weight(weight_at, 3, H, BLOCK, True), h, o, PRECISION)
        i, f, o = sigmoid(i, APPROXIMATE), sigmoid(f, APPROXIMATE), sigmoid(o, APPROXIMATE)
        g = tanh(g, APPROXIMATE)
        tl.store(hiddens_ptr + row * H + history_at, h, live)
        tl.store(cells_ptr + row * H + history_at, c, live)
        c = tl.where(live, f * c + i * g, c)
        h = tl.where(live, (o * tanh(c, APPROXIMATE)).to(h.dtype), h)
        tl.store(out_ptr + (row * D + direction) * H + units, h, live)
        _store_gates(activations_ptr + row * D * 4 * H + gate_at, i, f, g, o, live, H)
        row += move
    tl.store(last_hidden_ptr + state_at, h, present)
    tl.store(last_cell_ptr + state_at, c, present)


@triton.jit(do_not_specialize=["B", "T"])
def lstm_backward(
    upstream_ptr,
    d_last_hidden_ptr,
    d_last_cell_ptr,
    weight_ptr,
    activations_ptr,
    cells_ptr,
    last_cell_ptr,
    lengths_ptr,
    d_gates_ptr,
    d_hidden_ptr,
    d_cell_ptr,
    B,
    T,
    D: tl.constexpr,
    H: tl.constexpr,
    BLOCK: tl.constexpr,
    CLIPS: tl.constexpr,
    RESIDENT: tl.constexpr,
    APPROXIMATE: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """Each clip walks back from its own last step."""
    lengths, row, move, state_at, present = _place(lengths_ptr, B, T, H, BLOCK, CLIPS)
    row += move * (lengths - 1)
    direction = tl.program_id(1).to(tl.int64)
    units = tl.arange(0, BLOCK)[:, None]
    gate_at = direction * 4 * H + units
    upstream_ptr += direction * H
    cells_ptr += direction * B * T * H
    weight_at = weight_ptr + direction * 4 * H * H + (units + tl.arange(0, BLOCK)[None, :] * H)
    if RESIDENT:
        wi, wf = _weight(weight_at, 0, H, BLOCK, False), _weight(weight_at, 1, H, BLOCK, False)
        wg, wo = _weight(weight_at, 2, H, BLOCK, False), _weight(weight_at, 3, H, BLOCK, False)
    dtype = d_gates_ptr.dtype.element_ty
    dh = tl.load(d_last_hidden_ptr + state_at, present, other=0.0)
    dc = tl.load(d_last_cell_ptr + state_at, present, other=0.0)
    c = tl.load(last_cell_ptr + state_at, present, other=0.0)
    live = _own(lengths > 0, H, BLOCK)
    xi, xf, xg, xo = _load_gates(activations_ptr + row * D * 4 * H + gate_at, live, H)
    upstream = tl.load(upstream_ptr + row * D * H + units, live, other=0.0)
    before = tl.load(cells_ptr + row * H + units, live, other=0.0)
    for step in range(tl.max(lengths)):
        live, more = _own(step < lengths, H, BLOCK), _own(step + 1 < lengths, H, BLOCK)
        i, f, g, o = xi.to(tl.float32), xf.to(tl.float32), xg.to(tl.float32), xo.to(tl.float32)
        dh += upstream.to(tl.float32)
        xi, xf, xg, xo = _load_gates(activations_ptr + (row - move) * D * 4 * H + gate_at, more, H)
        upstream = tl.load(upstream_ptr + (row - move) * D * H + units, more, other=0.0)
        earlier = tl.load(cells_ptr + (row - move) * H + units, more, other=0.0)
        squashed = tanh(c, APPROXIMATE)
        through = dc + dh * o * (1 - squashed * squashed)
        di = (through * g * i * (1 - i)).to(dtype)
        df = (through * before * f * (1 - f)).to(dtype)
        dg = (through * i * (1 - g * g)).to(dtype)
        do = (dh * squashed * o * (1 - o)).to(dtype)
        back = tl.zeros((BLOCK, CLIPS), tl.float32)
        back = tl.dot(
            wi if RESIDENT else _weight(weight_at, 0, H, BLOCK, True), di, back, PRECISION
        )
        back = tl.dot(
            wf if RESIDENT else _weight(weight_at, 1, H, BLOCK, True), df, back, PRECISION
        )
        back = tl.dot(
            wg if RESIDENT else _weight(weight_at, 2, H, BLOCK, True), dg, back, PRECISION
        )
        back = tl.dot(
            wo if RESIDENT else _weight(weight_at, 3, H, BLOCK, True), do, back, PRECISION
        )
        _store_gates(d_gates_ptr + row * D * 4 * H + gate_at, di, df, dg, do, live, H)
        dh, dc = tl.where(live, back, dh), tl.where(live, through * f, dc)
        c, before = before, earlier
        row -= move
    tl.store(d_hidden_ptr + state_at, dh, present)
    tl.store(d_cell_ptr + state_at, dc, present)


def forward(
    gates: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor, lengths: Tensor
) -> list[Tensor]:
    """The output, the last states, the activated gates and the hidden and cell histories."""
    rows, (directions, _, size) = len(gates), hidden.shape
    inputs = [tensor.contiguous() for tensor in (gates, weight, hidden, cell, lengths)]
    results = [
        gates.new_zeros(rows, directions * size),
        hidden.new_empty(hidden.shape),
        cell.new_empty(cell.shape),
        gates.new_empty(gates.shape),
        gates.new_zeros(directions, rows, size),  # The weights' gradient reads every row.
        cell.new_empty(directions, rows, size),
    ]
    _launch(lstm_forward, gates, hidden, *inputs, *results)
    return results


def backward(
    upstream: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weight: Tensor,
    activations: Tensor,
    cells: Tensor,
    last_cell: Tensor,
    lengths: Tensor,
) -> list[Tensor]:
    """From the gradients of the output and the last states, those of the gates and first states."""
    inputs = upstream, hidden, cell, weight, activations, cells, last_cell, lengths
    results = [torch.zeros_like(activations), *(cell.new_empty(cell.shape) for _ in range(2))]
    _launch(lstm_backward, activations, hidden, *(t.contiguous() for t in inputs), *results)
    return results


def _launch(kernel: Any, gates: Tensor, state: Tensor, *arrays: Tensor) -> None:
    directions, batch, size = state.shape
    block = max(triton.next_power_of_2(size), 16)
    weight_bytes = 4 * block * block * gates.element_size()
    resident = weight_bytes <= min(128 * 1024, 0.9 * card.shared_memory(gates.device))
    precision = card.product_precision(gates.dtype, "rnn")
    # About one program for each multiprocessor. Without tensor cores, more would spill.
    clips = 2 if batch <= 128 or precision == "ieee" else 8
    sizes = batch, len(gates) // batch, directions, size, block, clips
    grid = triton.cdiv(batch, clips), directions
    warps = 4 if gates.element_size() == 2 and resident else 8
    choices = resident, may_approximate(gates.dtype), precision
    launch(kernel, grid, *arrays, *sizes, *choices, num_warps=warps, num_stages=1)
