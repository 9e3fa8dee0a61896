"""Convolution, bias, ReLU and max-pool over packed clips, backward. See the legend in bands.py.

    pieces   the runs that cover one filter's patch of the band, as offsets from its corner
    taps     (filters, pieces * RUN): the weights, or their gradient, in that layout

Of each 2x2 window only the winner has a gradient, and only if ReLU let it through. So this lists
the winners of each filter and visits just their patches: at most a quarter of the dense work.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fastser.kernels.numba import first_convolution, scratch
from fastser.kernels.numba.arrays import as_array, empty
from fastser.kernels.numba.bands import (
    SILENT,
    add_in_double,
    fetch_share,
    fill_band,
    line_length,
    patch_offsets,
)
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.simd import (
    LANES,
    load,
    splat,
    store,
    store_part,
)
from fastser.kernels.numba.threads import run_parallel
from fastser.kernels.numba.tiles import element, repeated

RUN = 3 * LANES  # Three runs at a time are the whole of a 3x3 patch over one vector of channels.
ROWS_PER_SUM = 64  # Float32 sums move to float64 this often, or a batch's would lose three digits.


def backward(
    upstream: Tensor,
    winners: Tensor,
    rows: Tensor,
    weight: Tensor,
    offsets: np.ndarray,
    new_offsets: np.ndarray,
    for_rows: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the rows (empty unless `for_rows`), the weight and the bias."""
    filters, channels, size, _ = weight.shape
    row_gradient = empty((len(rows) * for_rows, *rows.shape[1:]), rows.dtype)
    arrays = *map(as_array, (upstream, winners, rows.flatten(1))), offsets, new_offsets
    if for_rows or channels > 1 or size > first_convolution.LARGEST_SIZE:
        by_line, bias_sums = _by_winner(as_array(row_gradient.flatten(1)), weight, *arrays)
    else:
        by_line, bias_sums = first_convolution.gradients(size, *arrays)
    # The dense sum would also multiply a NaN input by the losers' zeros, under every tap.
    by_tap = torch.from_numpy(by_line).reshape(filters, size, size, channels).permute(0, 3, 1, 2)
    by_tap = by_tap + 0 * by_tap.sum((2, 3), keepdim=True)
    return row_gradient, by_tap.contiguous().to(rows.dtype), torch.tensor(bias_sums).to(rows)


def _by_winner(row_gradient: np.ndarray, weight: Tensor, *arrays: np.ndarray) -> tuple[Any, Any]:
    (filters, channels, size, _), (height, length) = weight.shape, arrays[2].shape
    span, line = size * channels, line_length(length // channels, channels, size) + RUN
    lines = F.pad(weight.detach().permute(0, 2, 3, 1).flatten(2), (0, -span % RUN)).flatten(1)
    taps = as_array(F.pad(lines, (0, -lines.shape[1] % (3 * RUN))))
    # Repeats fill up the last three; their weights are zero.
    pieces = np.resize(patch_offsets(line, size, channels, RUN), taps.shape[1] // RUN)
    arguments = *arrays, row_gradient, taps.ravel(), pieces, line, size, channels
    shares = run_parallel(_visit_winners, height, *arguments, grain=32)
    tap_sums, bias_sums = (np.sum(parts, axis=0) for parts in zip(*shares, strict=True))
    by_line = tap_sums.reshape(taps.shape)[:, : lines.shape[1]].reshape(filters, size, -1)
    return by_line[..., :span], bias_sums


@inline
def _list_winners(
    corners: Any, gradients: Any, upstream: Any, winners: Any, at: Any, channels: int, line: int
) -> int:
    """Where in the band each live winner's patch starts, and its gradient; returns their number.

    The even columns come first: a patch that overlapped the last would wait for its stores.
    """
    (row, filter_), count = at, 0
    for parity in range(2):
        for half in range((winners.shape[1] + 1 - parity) >> 1):
            column = 2 * half + parity
            winner = np.int64(element(winners, (row, column, filter_)))
            slot = np.uint64(count)
            corners[slot] = (winner >> 1) * line + (2 * column + (winner & 1)) * channels
            gradients[slot] = element(upstream, (row, column, filter_))
            count += winner != SILENT
    return count


@inline
def _load_run(array: Any, first: int) -> Any:
    return load(array, first), load(array, first + LANES), load(array, first + 2 * LANES)


@inline
def _plus(sums: Any, run: Any, factor: Any) -> Any:
    return sums[0] + run[0] * factor, sums[1] + run[1] * factor, sums[2] + run[2] * factor


@inline
def _add_to(array: Any, first: int, run: Any, factor: Any) -> None:
    a, b, c = _plus(_load_run(array, first), run, factor)
    store(array, first, a)
    store(array, first + LANES, b)
    store(array, first + 2 * LANES, c)


@inline
def _visit_patches(
    bands: Any, taps: Any, tap_gradient: Any, filter_: int, pieces: Any, listed: Any
) -> Any:
    """Each winner's gradient times its patch adds to the filter's, and times the filter to its own.

    Returns the sum of those gradients.
    """
    (band, band_gradient), (corners, gradients, count) = bands, listed
    total = band.dtype.type(0)
    for piece in range(0, len(pieces), 3):
        p0, p1, p2 = element(pieces, piece), element(pieces, piece + 1), element(pieces, piece + 2)
        t = (filter_ * len(pieces) + piece) * RUN
        w0, w1, w2 = _load_run(taps, t), _load_run(taps, t + RUN), _load_run(taps, t + 2 * RUN)
        s0 = s1 = s2 = repeated(splat(band, 0), 3)
        total = band.dtype.type(0)
        for index in range(count):
            corner, gradient = element(corners, index), element(gradients, index)
            s0 = _plus(s0, _load_run(band, corner + p0), gradient)
            s1 = _plus(s1, _load_run(band, corner + p1), gradient)
            s2 = _plus(s2, _load_run(band, corner + p2), gradient)
            _add_to(band_gradient, corner + p0, w0, gradient)
            _add_to(band_gradient, corner + p1, w1, gradient)
            _add_to(band_gradient, corner + p2, w2, gradient)
            total += gradient
        one = band.dtype.type(1)
        _add_to(tap_gradient, t, s0, one)
        _add_to(tap_gradient, t + RUN, s1, one)
        _add_to(tap_gradient, t + 2 * RUN, s2, one)
    return total


@inline
def _pass_on(row_gradient: Any, band: Any, line: int, margin: int, top: int, clip: Any) -> None:
    """No later window reaches the band's first two rows. They leave it, and the rest move up."""
    length = row_gradient.shape[1]
    for row in range(max(top, clip[0]), min(top + 2, clip[1], len(row_gradient))):
        for start in range(0, length, LANES):
            values = load(band, (row - top) * line + margin + start)
            store_part(row_gradient, (row, start), values, length - start)
    for start in range(0, len(band), LANES):
        later = start + 2 * line
        store(band, start, load(band, later) if later < len(band) else splat(band, 0))


@inline
def _drain(totals: Any, recent: Any) -> None:
    for start in range(0, len(recent), LANES):
        add_in_double(totals, start, load(recent, start))
        store(recent, start, splat(recent, 0))


@kernel
def _visit_winners(
    start: int,
    stop: int,
    upstream: Any,
    winners: Any,
    rows: Any,
    offsets: Any,
    new_offsets: Any,
    row_gradient: Any,
    taps: Any,
    pieces: Any,
    line: int,
    size: int,
    channels: int,
) -> Any:
    """The taps' and the bias's sums over the clips that start from row `start` to `stop`.

    Whole clips, so that no two threads add to one row.
    """
    (_, width, filters), length = winners.shape, rows.shape[1]
    margin, pooled = size // 2 * channels, width * filters
    corners, gradients = scratch.empty(width, np.int64), scratch.empty(width, rows.dtype)
    band = scratch.zeros((size + 1) * line, rows.dtype)
    band_gradient = scratch.zeros(len(band), rows.dtype)
    tap_gradient = scratch.zeros(taps.shape, rows.dtype)
    tap_sums, bias_sums = scratch.zeros(taps.shape, np.float64), scratch.zeros(filters, np.float64)
    for clip in range(len(offsets) - 1):
        first, end = offsets[clip], offsets[clip + 1]
        if not start <= first < stop:
            continue
        # Past the last window the loop goes on, until the band's gradient is empty.
        for top in range(first - size // 2, end + size // 2, 2):
            row = new_offsets[clip] + (top + size // 2 - first) // 2
            if row < new_offsets[clip + 1]:
                fill_band(band, line, margin, rows, top, first, end)
                for f in range(filters):
                    fetch_share(rows, (top + size + 1) * length, 2 * length, f, filters)
                    fetch_share(row_gradient, top * length, 2 * length, f, filters)
                    fetch_share(upstream, (row + 1) * pooled, pooled, f, filters)
                    fetch_share(winners, (row + 1) * pooled, pooled, f, filters)
                    count = _list_winners(
                        corners, gradients, upstream, winners, (row, f), channels, line
                    )
                    bands, listed = (band, band_gradient), (corners, gradients, count)
                    bias_sums[f] += _visit_patches(bands, taps, tap_gradient, f, pieces, listed)
                if row % ROWS_PER_SUM == 0:
                    _drain(tap_sums, tap_gradient)
            _pass_on(row_gradient, band_gradient, line, margin, top, (first, end))
    _drain(tap_sums, tap_gradient)
    return tap_sums, bias_sums
