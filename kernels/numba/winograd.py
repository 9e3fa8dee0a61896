"""The forward 3x3 convolution by Winograd's F(2x2, 3x3). See the legend in bands.py.

    tile      a 2x2 block of outputs, which is also one pooling window
    spread    (16, BLOCK, channels): each tile's 4x4 input patch, transformed
    panels    (16, filter panel, channels, WIDTH): the filters, transformed
    products  (BLOCK, 16 * WIDTH): the two multiplied, for one panel

A tile takes 16 products per channel and filter where the direct form takes 36.
"""

from typing import Any

import numpy as np

from fastser.kernels.numba.bands import fill_band, store_active, store_pooled
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.simd import LANES, load, load_wide, splat_wide, store
from fastser.kernels.numba.tiles import WIDTH, add_outer, as_panels

FEWEST_CHANNELS = 8  # Below that, the transforms cost more than they save.
BLOCK = 8  # Tiles at a time: `spread` and `products` then stay in the first-level cache.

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
def _load_four(array: Any, row: int, first: int, step: int) -> Any:
    a, b = load(array, (row, first)), load(array, (row, first + step))
    return a, b, load(array, (row, first + 2 * step)), load(array, (row, first + 3 * step))


@inline
def _spread_patch(spread: Any, slot: int, band: Any, corner: int, channels: int) -> None:
    for channel in range(0, channels, LANES):
        a = _spread(_load_four(band, 0, corner + channel, channels))
        b = _spread(_load_four(band, 1, corner + channel, channels))
        c = _spread(_load_four(band, 2, corner + channel, channels))
        d = _spread(_load_four(band, 3, corner + channel, channels))
        for x in range(4):
            column = _spread((a[x], b[x], c[x], d[x]))
            for y in range(4):
                store(spread, (4 * y + x, slot, channel), column[y])


@inline
def _multiply(products: Any, spread: Any, panels: Any, panel: int, channels: int) -> None:
    zero = splat_wide(products, 0, WIDTH)
    for point in range(16):
        for s in range(0, BLOCK, 4):
            tile = (zero, zero, zero, zero)
            for k in range(channels):
                slots = ((point, s, k), (point, s + 1, k), (point, s + 2, k), (point, s + 3, k))
                tile = add_outer(
                    tile, spread, slots, load_wide(panels, (point, panel, k, 0), WIDTH)
                )
            for i in range(4):
                store(products, (s + i, point * WIDTH), tile[i])


@inline
def _collect_tile(products: Any, slot: int, lane: int, bias: Any) -> Any:
    a = _collect(_load_four(products, slot, lane, WIDTH))
    b = _collect(_load_four(products, slot, lane + 4 * WIDTH, WIDTH))
    c = _collect(_load_four(products, slot, lane + 8 * WIDTH, WIDTH))
    d = _collect(_load_four(products, slot, lane + 12 * WIDTH, WIDTH))
    left, right = _collect((a[0], b[0], c[0], d[0])), _collect((a[1], b[1], c[1], d[1]))
    return left[0] + bias, right[0] + bias, left[1] + bias, right[1] + bias


@kernel
def _finish_block(
    output: Any,
    winners: Any,
    places: Any,
    spread: Any,
    products: Any,
    panels: Any,
    biases: Any,
    pool: bool,
) -> None:
    """`places` holds each tile's first output row and column, and how many rows it may write."""
    _, width, filters = output.shape
    for panel in range(len(biases)):
        _multiply(products, spread, panels, panel, panels.shape[2])
        for slot in range(len(places)):
            row, column, height = places[slot, 0], places[slot, 1], places[slot, 2]
            for lane in range(0, min(WIDTH, filters - panel * WIDTH), LANES):
                tile = _collect_tile(products, slot, lane, load(biases, (panel, 0, lane)))
                first = panel * WIDTH + lane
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
    band = np.zeros((4, line), rows.dtype)
    spread = np.zeros((16, BLOCK, channels + -channels % LANES), rows.dtype)
    products = np.empty((BLOCK, 16 * WIDTH), rows.dtype)
    places, filled = np.empty((BLOCK, 3), np.int64), 0
    step = 1 if pool else 2  # The outputs that a tile leaves, each way.
    for clip in range(len(offsets) - 1):
        first, end = new_offsets[clip], new_offsets[clip + 1]
        for row in range(first, min(end, stop), step):
            if row < start:
                continue
            top = offsets[clip] + (row - first) * 2 // step - 1
            fill_band(band, rows, top, offsets[clip], offsets[clip + 1], channels)
            for column in range(0, output.shape[1], step):
                _spread_patch(spread, filled, band, column * 2 // step * channels, channels)
                places[filled, 0], places[filled, 1], places[filled, 2] = row, column, end - row
                filled += 1
                if filled == BLOCK:
                    _finish_block(output, winners, places, spread, products, panels, biases, pool)
                    filled = 0
    _finish_block(output, winners, places[:filled], spread, products, panels, biases, pool)
