"""The forward 3x3 convolution by Winograd's F(2x2, 3x3). See the legend in bands.py.

    tile      a 2x2 block of outputs, which is also one pooling window
    spread    (channel vector, 16, BLOCK, LANES): each tile's 4x4 input patch, transformed
    panels    (16, filter panel, channels, WIDTH): the filters, transformed
    products  (BLOCK, 16 * WIDTH): the two multiplied, for one panel

A tile takes 16 products per channel and filter where the direct form takes 36.
"""

from typing import Any

import numpy as np

from fastser.kernels.numba import scratch
from fastser.kernels.numba.bands import fetch_share, fill_band, store_active, store_pooled
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.simd import LANES, load, load_wide, splat_wide, store
from fastser.kernels.numba.tiles import WIDTH, add_outer, as_panels, repeated, shifted, spaced

FEWEST_CHANNELS = 8  # Below that, the transforms cost more than they save.
BLOCK = LANES // 2  # Tiles at a time: their sums take half of the registers.

_STRETCH = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_TAPS_TO_POINTS = np.kron(_STRETCH, _STRETCH).astype(np.float32)


def panels(by_tap: np.ndarray) -> np.ndarray:
    """From the filters as (9, channels, filters)."""
    # A small product per channel: one large product would wake the threads of NumPy's BLAS.
    by_channel = _TAPS_TO_POINTS @ np.ascontiguousarray(by_tap.swapaxes(0, 1))
    return as_panels(by_channel.swapaxes(0, 1))


@inline
def _spread(d: Any) -> Any:
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]


@inline
def _collect(m: Any) -> Any:
    return m[0] + m[1] + m[2], m[1] - m[2] - m[3]


@inline
def _load_four(array: Any, first: int, step: int) -> Any:
    a, b = load(array, first), load(array, first + step)
    return a, b, load(array, first + 2 * step), load(array, first + 3 * step)


@inline
def _spread_patch(spread: Any, slot: int, band: Any, line: int, corner: int, channels: int) -> None:
    for channel in range(0, channels, LANES):
        a = _spread(_load_four(band, corner + channel, channels))
        b = _spread(_load_four(band, corner + channel + line, channels))
        c = _spread(_load_four(band, corner + channel + 2 * line, channels))
        d = _spread(_load_four(band, corner + channel + 3 * line, channels))
        first = 16 * BLOCK * channel + slot * LANES
        for x in range(4):
            column = _spread((a[x], b[x], c[x], d[x]))
            for y in range(4):
                store(spread, first + (4 * y + x) * BLOCK * LANES, column[y])


@inline
def _multiply(products: Any, spread: Any, panels: Any, panel: int) -> None:
    channels, slots = panels.shape[2], spaced(0, LANES, BLOCK, BLOCK)
    for point in range(16):
        tile = repeated(splat_wide(products, 0, WIDTH), BLOCK)
        for first in range(0, channels, LANES):
            corner = (16 * first + point * LANES) * BLOCK
            for lane in range(min(LANES, channels - first)):
                weights = load_wide(panels, (point, panel, first + lane, 0), WIDTH)
                tile = add_outer(tile, spread, shifted(slots, corner + lane), weights)
        for slot in range(BLOCK):
            store(products, (16 * slot + point) * WIDTH, tile[slot])


@inline
def _collect_tile(products: Any, first: int, bias: Any) -> Any:
    a = _collect(_load_four(products, first, WIDTH))
    b = _collect(_load_four(products, first + 4 * WIDTH, WIDTH))
    c = _collect(_load_four(products, first + 8 * WIDTH, WIDTH))
    d = _collect(_load_four(products, first + 12 * WIDTH, WIDTH))
    left, right = _collect((a[0], b[0], c[0], d[0])), _collect((a[1], b[1], c[1], d[1]))
    return left[0] + bias, right[0] + bias, left[1] + bias, right[1] + bias


@inline
def _finish_block(
    output: Any,
    winners: Any,
    places: Any,
    filled: int,
    spread: Any,
    products: Any,
    panels: Any,
    biases: Any,
    pool: bool,
) -> None:
    """`places` holds each tile's first output row and column, and how many rows it may write."""
    _, width, filters = output.shape
    for panel in range(panels.shape[1]):
        _multiply(products, spread, panels, panel)
        for slot in range(filled):
            row, column, height = places[slot, 0], places[slot, 1], places[slot, 2]
            for lane in range(0, min(WIDTH, filters - panel * WIDTH), LANES):
                first = panel * WIDTH + lane
                tile = _collect_tile(products, 16 * slot * WIDTH + lane, load(biases, first))
                if pool:
                    store_pooled(output, winners, (row, column, first), tile)
                    continue
                for i in range(4):
                    if i // 2 < height and column + i % 2 < width:
                        store_active(output, (row + i // 2, column + i % 2, first), tile[i])


@kernel
def convolve(
    start: int,
    stop: int,
    output: Any,
    winners: Any,
    rows: Any,
    offsets: Any,
    new_offsets: Any,
    biases: Any,
    line: int,
    channels: int,
    pool: bool,
    panels: Any,
) -> None:
    """Computes the tiles whose first output row is from `start` to `stop`."""
    band, length, width = scratch.zeros(4 * line, rows.dtype), rows.shape[1], output.shape[1]
    spread = scratch.zeros(16 * BLOCK * (channels + -channels % LANES), rows.dtype)
    products = scratch.empty(BLOCK * 16 * WIDTH, rows.dtype)
    places, filled = scratch.empty((BLOCK, 3), np.int64), 0
    step = 1 if pool else 2  # The outputs that a tile leaves, each way.
    for clip in range(len(offsets) - 1):
        first, end = new_offsets[clip], new_offsets[clip + 1]
        for row in range(first, min(end, stop), step):
            if row < start:
                continue
            top = offsets[clip] + (row - first) * 2 // step - 1
            fill_band(band, line, channels, rows, top, offsets[clip], offsets[clip + 1])
            for column in range(0, width, step):
                corner = column * 2 // step * channels
                fetch_share(rows, (top + 4) * length + 2 * corner, 4 * channels, 0, 1)
                _spread_patch(spread, filled, band, line, corner, channels)
                places[filled, 0], places[filled, 1], places[filled, 2] = row, column, end - row
                filled += 1
                if filled == BLOCK or (row + step >= min(end, stop) and column + step >= width):
                    _finish_block(
                        output, winners, places, filled, spread, products, panels, biases, pool
                    )
                    filled = 0
