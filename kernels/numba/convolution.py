"""Convolution, bias, ReLU and max-pool over packed clips, forward.

    rows     (time, frequency * channels); clip b is rows offsets[b] to offsets[b + 1]
    band     the few input rows under one output row, between margins of zeros
    panels   (filter panel, size * size * channels, WIDTH)
    winners  which corner of each 2x2 window won, or SILENT where ReLU cut it off

A register tile is the four positions of one pooling window, so the full-size activation never
reaches memory. Without a pool it is four rows at one frequency. The design stops paying when a
panel outgrows the first-level cache, at about 64 channels.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastser.kernels.numba import runs
from fastser.kernels.numba.arrays import as_array, empty
from fastser.kernels.numba.elementary import maximum
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.simd import LANES, convert, load_wide, splat, store_part, where
from fastser.kernels.numba.threads import run_parallel
from fastser.kernels.numba.tiles import WIDTH, add_outer, as_panels, element

SILENT = 4


def forward(
    rows: Tensor,
    weight: Tensor,
    bias: Tensor,
    offsets: Tensor,
    new_offsets: Tensor,
    width: int,
    stride: int,
    pool: bool,
) -> tuple[Tensor, Tensor]:
    """The output (time, width, filters) and, with `pool`, its winners."""
    height, (filters, channels, size, _) = int(new_offsets[-1]), weight.shape
    output = empty((height, width, filters), rows.dtype)
    winners = empty((height * pool, width, filters), torch.uint8)
    panels = as_panels(weight.permute(2, 3, 1, 0).flatten(0, 2))
    tensors = (
        output,
        winners,
        rows.flatten(1),
        offsets,
        new_offsets,
        panels,
        as_panels(bias[None]),
    )
    arrays = [as_array(tensor) for tensor in tensors]

    def run_share(start: int, stop: int) -> None:
        band = new_band(rows, size, size + (1 if pool else 3 * stride))
        taps = patch_offsets(band, size, channels)
        _convolve(start, stop, *arrays, band, taps, size, channels, stride, pool)

    run_parallel(run_share, height, grain=8)
    return output, winners


def new_band(rows: Tensor, size: int, height: int) -> np.ndarray:
    """Zeros for `height` rows with their margins, and a vector's slack after each."""
    length = (rows.shape[1] + size - 1) * rows.shape[2] + LANES
    return rows.new_zeros(height, length + -length % LANES).numpy()


def patch_offsets(band: np.ndarray, size: int, channels: int, step: int = 1) -> np.ndarray:
    """Every `step`-th element of each line of a filter's patch, counted from its corner."""
    return (np.arange(size)[:, None] * band.shape[1] + np.arange(0, size * channels, step)).ravel()


@inline
def fill_band(band: Any, rows: Any, top: int, first: int, end: int, margin: int) -> None:
    """Copy the rows from `top` on into the band; zeros for those outside `first` to `end`."""
    for line in range(len(band)):
        if first <= top + line < end:
            runs.copy(band[line, margin:], rows[top + line], rows.shape[1])
        else:
            runs.clear(band[line], band.shape[1])


@inline
def _pool(tile: Any) -> Any:
    """The largest of the four after ReLU, and which it was; the first of equals, as in PyTorch."""
    a, b, c, d = tile
    best, winner = maximum(a, 0), where(a > 0, splat(a, 0), SILENT)
    best, winner = maximum(best, b), where(b > best, 1, winner)
    best, winner = maximum(best, c), where(c > best, 2, winner)
    best, winner = maximum(best, d), where(d > best, 3, winner)
    rest = b + c + d  # `maximum` passes on only a NaN in its first argument.
    return where(rest == rest, best, rest), convert(convert(winner, np.int32), np.uint8)


@kernel
def _convolve(
    start: int,
    stop: int,
    output: Any,
    winners: Any,
    rows: Any,
    offsets: Any,
    new_offsets: Any,
    panels: Any,
    biases: Any,
    band: Any,
    taps: Any,
    size: int,
    channels: int,
    stride: int,
    pool: bool,
) -> None:
    _, width, filters = output.shape
    reach, shrink, line = size // 2, 2 if pool else stride, band.shape[1]
    flat_band = band.ravel()
    # From the tile's first position in the band to the other three.
    b, c, d = (
        (channels, line, line + channels)
        if pool
        else (stride * line, 2 * stride * line, 3 * stride * line)
    )
    for clip in range(len(offsets) - 1):
        end = min(stop, new_offsets[clip + 1])
        for row in range(max(start, new_offsets[clip]), end, 1 if pool else 4):
            top = offsets[clip] + (row - new_offsets[clip]) * shrink - reach
            fill_band(band, rows, top, offsets[clip], offsets[clip + 1], reach * channels)
            for panel in range(len(panels)):
                bias = load_wide(biases, (panel, 0, 0), WIDTH)
                first, left = panel * WIDTH, filters - panel * WIDTH
                for column in range(width):
                    corner = column * shrink * channels
                    tile = (bias, bias, bias, bias)
                    for tap in range(len(taps)):
                        a = corner + element(taps, tap)
                        weights = load_wide(panels, (panel, tap, 0), WIDTH)
                        tile = add_outer(tile, flat_band, (a, a + b, a + c, a + d), weights)
                    if pool:
                        best, winner = _pool(tile)
                        store_part(output, (row, column, first), best, left)
                        store_part(winners, (row, column, first), winner, left)
                    else:
                        for down in range(min(4, end - row)):
                            store_part(
                                output, (row + down, column, first), maximum(tile[down], 0), left
                            )
