"""An LSTM's or GRU's recurrence over a packed sequence: every step's product and cell in one call.

    gates    (rows, directions, 4 or 3 * size): the input's share of the gates, in PyTorch's order
    offsets  step t is rows offsets[t] to offsets[t + 1], the longest sequences first
    states   (directions, batch, size)
    history  (directions, rows, size): the state that each row started from

A GRU has no cell. In its place go the candidate's hidden bias, which stays as it is, and in the
cells' history the candidate's hidden share, which the reset gate scales.

Sequences and directions are independent, so a thread takes one direction of every `groups`-th
sequence through all steps without meeting the others. The hidden weights are read once a step,
so the design stops paying when they outgrow the caches, at about 1024 units.
"""

from typing import Any

import numpy as np
from torch import Tensor

from fastser.kernels.numba import runs, scratch
from fastser.kernels.numba.arrays import as_array, empty
from fastser.kernels.numba.elementary import sigmoid, tanh
from fastser.kernels.numba.internals import awaits_caching
from fastser.kernels.numba.jit import in_shares, inline, kernel
from fastser.kernels.numba.simd import LANES, load_part, store_part
from fastser.kernels.numba.streams import prefetch
from fastser.kernels.numba.threads import run_parallel, thread_count
from fastser.kernels.numba.tiles import as_panels, multiply, whole_panels

LARGEST_GROUP = 64  # Its gates and the weights then share the second-level cache.


def forward(
    gates: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor, offsets: np.ndarray
) -> list[Tensor]:
    """The output, the last states, the activated gates and the hidden and cell histories."""
    rows, (directions, _, size) = len(gates), hidden.shape
    output = empty((rows, directions * size), gates.dtype)
    histories = [empty((directions, rows, size), gates.dtype) for _ in range(2)]
    results = [_copy(hidden), _copy(cell), empty(gates.shape, gates.dtype), *histories]
    panels = as_panels(as_array(weight).swapaxes(1, 2))
    _run(_advance, panels, offsets, hidden, output.view(rows, directions, size), *results, gates)
    return [output, *results]


def backward(
    upstream: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weight: Tensor,
    activations: Tensor,
    hiddens: Tensor,
    cells: Tensor,
    offsets: np.ndarray,
) -> list[Tensor]:
    """From the gradients of the output and the last states, those of the gates and first states."""
    results = [empty(activations.shape, activations.dtype), _copy(hidden), _copy(cell)]
    upstream = upstream.unflatten(1, (len(hidden), -1))
    panels = as_panels(as_array(weight))
    _run(_retreat, panels, offsets, hidden, *results, upstream, activations, hiddens, cells)
    return results


def is_yet_to_be_cached() -> bool:
    """Whether the kernel cache could hold the backward pass, and does not."""
    return awaits_caching(in_shares(_retreat))


def _copy(state: Tensor) -> Tensor:
    return state.new_empty(state.shape).copy_(state)


def _run(
    recur: Any, panels: np.ndarray, offsets: np.ndarray, state: Tensor, *tensors: Tensor
) -> None:
    directions, batch, _ = state.shape
    # Under four sequences a group would leave its tile's rows idle.
    per_direction = min(-(-thread_count() // directions), -(-batch // 4))
    groups = per_direction * -(-batch // (per_direction * LARGEST_GROUP))
    run_parallel(recur, directions * groups, groups, *map(as_array, tensors), panels, offsets)


@inline
def _step_rows(offsets: Any, turn: int, backwards: bool, group: int, groups: int) -> Any:
    """The group's first row in the `turn`-th step taken, and how many of its sequences are live."""
    step = len(offsets) - 2 - turn if backwards else turn
    live = offsets[step + 1] - offsets[step]
    return offsets[step] + group, (live - group + groups - 1) // groups


@inline
def _fetch(rows: Any, index: int) -> None:
    """Ask for `rows[index]`, counted over all axes but the last."""
    for unit in range(0, rows.shape[2], LANES):
        prefetch(rows, index * rows.shape[2] + unit)


@inline
def _load_three(gates: Any, unit: int, size: int) -> Any:
    left = size - unit
    return (
        load_part(gates, unit, left),
        load_part(gates, size + unit, left),
        load_part(gates, 2 * size + unit, left),
    )


@inline
def _load_four(gates: Any, unit: int, size: int) -> Any:
    i, f, g = _load_three(gates, unit, size)
    return i, f, g, load_part(gates, 3 * size + unit, size - unit)


@inline
def _store_gates(gates: Any, unit: int, size: int, values: Any) -> None:
    for gate in range(len(values)):
        store_part(gates, gate * size + unit, values[gate], size - unit)


@inline
def _lstm_step(
    hidden: Any, cell: Any, activations: Any, old_cell: Any, gates: Any, recurrent: Any
) -> None:
    size = len(cell)
    for unit in range(0, size, LANES):
        left = size - unit
        x, h = _load_four(gates, unit, size), _load_four(recurrent, unit, size)
        i, f = sigmoid(x[0] + h[0]), sigmoid(x[1] + h[1])
        g, o = tanh(x[2] + h[2]), sigmoid(x[3] + h[3])
        _store_gates(activations, unit, size, (i, f, g, o))
        before = load_part(cell, unit, left)
        after = f * before + i * g
        store_part(old_cell, unit, before, left)
        store_part(cell, unit, after, left)
        store_part(hidden, unit, o * tanh(after), left)


@inline
def _lstm_undo(
    d_step: Any, d_hidden: Any, d_cell: Any, upstream: Any, activations: Any, old_cell: Any
) -> None:
    size = len(d_cell)
    for unit in range(0, size, LANES):
        left = size - unit
        i, f, g, o = _load_four(activations, unit, size)
        before = load_part(old_cell, unit, left)
        squashed = tanh(f * before + i * g)
        dh = load_part(d_hidden, unit, left) + load_part(upstream, unit, left)
        dc = load_part(d_cell, unit, left) + dh * o * (1 - squashed * squashed)
        store_part(d_cell, unit, dc * f, left)
        d_input, d_forget = dc * g * i * (1 - i), dc * before * f * (1 - f)
        d_candidate, d_output = dc * i * (1 - g * g), dh * squashed * o * (1 - o)
        _store_gates(d_step, unit, size, (d_input, d_forget, d_candidate, d_output))


@inline
def _gru_step(
    hidden: Any, bias: Any, activations: Any, shares: Any, gates: Any, recurrent: Any
) -> None:
    size = len(bias)
    for unit in range(0, size, LANES):
        left = size - unit
        x, h = _load_three(gates, unit, size), _load_three(recurrent, unit, size)
        share = h[2] + load_part(bias, unit, left)
        r, z = sigmoid(x[0] + h[0]), sigmoid(x[1] + h[1])
        n = tanh(x[2] + r * share)
        _store_gates(activations, unit, size, (r, z, n))
        store_part(shares, unit, share, left)
        store_part(hidden, unit, n + z * (load_part(hidden, unit, left) - n), left)


@inline
def _gru_undo(
    d_step: Any,
    d_hidden: Any,
    d_bias: Any,
    upstream: Any,
    activations: Any,
    shares: Any,
    before: Any,
    d_gates: Any,
) -> None:
    """Leaves in `d_hidden` the part that goes round the product."""
    size = len(d_bias)
    for unit in range(0, size, LANES):
        left = size - unit
        r, z, n = _load_three(activations, unit, size)
        dh = load_part(d_hidden, unit, left) + load_part(upstream, unit, left)
        d_candidate = dh * (1 - z) * (1 - n * n)
        d_share = d_candidate * r
        d_reset = d_share * load_part(shares, unit, left) * (1 - r)
        d_update = dh * (load_part(before, unit, left) - n) * z * (1 - z)
        _store_gates(d_gates, unit, size, (d_reset, d_update, d_candidate))
        _store_gates(d_step, unit, size, (d_reset, d_update, d_share))
        store_part(d_bias, unit, load_part(d_bias, unit, left) + d_share, left)
        store_part(d_hidden, unit, dh * z, left)


@kernel
def _advance(
    start: int,
    stop: int,
    groups: int,
    output: Any,
    hidden: Any,
    cell: Any,
    activations: Any,
    hiddens: Any,
    cells: Any,
    gates: Any,
    panels: Any,
    offsets: Any,
) -> None:
    (_, batch, size), width = hidden.shape, gates.shape[2]
    state = scratch.empty((batch // groups + 1, size), gates.dtype)
    recurrent = scratch.empty((len(state), whole_panels(width)), gates.dtype)
    for task in range(start, stop):
        way, group = task // groups, task % groups
        for sequence in range(group, batch, groups):
            runs.copy(state[sequence // groups], hidden[way, sequence], size)
        for turn in range(len(offsets) - 1):
            first, live = _step_rows(offsets, turn, way == 1, group, groups)
            multiply(recurrent, state, panels[way], live, size, width, False)
            for member in range(live):
                row, sequence = first + member * groups, group + member * groups
                _fetch(gates, (row + groups) * len(hidden) + way)
                runs.copy(hiddens[way, row], state[member], size)
                kept = activations[row, way], cells[way, row]
                shares = gates[row, way], recurrent[member]
                if width == 3 * size:
                    _gru_step(state[member], cell[way, sequence], *kept, *shares)
                else:
                    _lstm_step(state[member], cell[way, sequence], *kept, *shares)
                runs.copy(output[row, way], state[member], size)
        for sequence in range(group, batch, groups):
            runs.copy(hidden[way, sequence], state[sequence // groups], size)


@kernel
def _retreat(
    start: int,
    stop: int,
    groups: int,
    d_gates: Any,
    d_hidden: Any,
    d_cell: Any,
    upstream: Any,
    activations: Any,
    hiddens: Any,
    cells: Any,
    panels: Any,
    offsets: Any,
) -> None:
    (_, batch, size), width = d_hidden.shape, d_gates.shape[2]
    is_gru = width == 3 * size
    d_state = scratch.zeros((batch // groups + 1, whole_panels(size)), d_gates.dtype)
    d_step = scratch.empty((len(d_state), width), d_gates.dtype)
    for task in range(start, stop):
        way, group = task // groups, task % groups
        for sequence in range(group, batch, groups):
            runs.copy(d_state[sequence // groups], d_hidden[way, sequence], size)
        for turn in range(len(offsets) - 1):
            first, live = _step_rows(offsets, turn, way == 0, group, groups)
            for member in range(live):
                row, sequence = first + member * groups, group + member * groups
                _fetch(activations, (row + groups) * len(d_hidden) + way)
                _fetch(upstream, (row + groups) * len(d_hidden) + way)
                _fetch(cells, way * len(upstream) + row + groups)
                states = d_state[member], d_cell[way, sequence]
                known = upstream[row, way], activations[row, way], cells[way, row]
                if is_gru:
                    _gru_undo(d_step[member], *states, *known, hiddens[way, row], d_gates[row, way])
                else:
                    _lstm_undo(d_step[member], *states, *known)
                    runs.copy(d_gates[row, way], d_step[member], width)
            multiply(d_state, d_step, panels[way], live, width, size, is_gru)
        for sequence in range(group, batch, groups):
            runs.copy(d_hidden[way, sequence], d_state[sequence // groups], size)
