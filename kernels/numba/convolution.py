"""Convolution, bias, ReLU and max-pool over packed clips, forward. See the legend in bands.py.

    panels  (filter panel, size * size * channels, WIDTH)

A register tile is one vector of filters at the positions of two pooling windows, so the full-size
activation never reaches memory. Without a pool it is four rows at two frequencies. The design
stops paying when a panel outgrows the first-level cache, at about 64 channels.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastser.kernels.numba import scratch, winograd
from fastser.kernels.numba.arrays import as_array, empty
from fastser.kernels.numba.bands import (
    fetch_share,
    fill_band,
    line_length,
    patch_offsets,
    store_active,
    store_pooled,
)
from fastser.kernels.numba.jit import kernel
from fastser.kernels.numba.packed_weights import while_unchanged
from fastser.kernels.numba.simd import LANES, load
from fastser.kernels.numba.threads import run_parallel
from fastser.kernels.numba.tiles import WIDTH, add_outer, as_panels, element, repeated, shifted

_NO_WINNERS = torch.from_numpy(np.empty((0, 0, 0), np.uint8))


def forward(
    rows: Tensor,
    weight: Tensor,
    bias: Tensor,
    offsets: np.ndarray,
    new_offsets: np.ndarray,
    width: int,
    stride: int,
    pool: bool,
    with_winners: bool = True,
) -> tuple[Tensor, Tensor]:
    """The output (time, width, filters) and, with `pool`, its winners if they are wanted."""
    height, (filters, channels, size, _) = int(new_offsets[-1]), weight.shape
    output, (count, bins, _) = empty((height, width, filters), rows.dtype), rows.shape
    winners = empty((height * pool, width, filters), torch.uint8) if with_winners else _NO_WINNERS
    line = line_length(bins + 2 * stride, channels, size)  # A spare column's room.
    biases, panels = packed(weight, bias, stride)
    arrays = output.numpy(), winners.numpy(), as_array(rows).reshape(count, bins * channels)
    common = (*arrays, offsets, new_offsets, biases, line, channels, pool, panels)
    if panels.ndim == 4:
        run_parallel(winograd.convolve, height, *common, grain=8)
    else:
        taps = patch_offsets(line, size, channels)
        run_parallel(_convolve, height, *common, taps, size, stride, grain=8)
    return output, winners


@while_unchanged
def packed(weight: Tensor, bias: Tensor, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The bias and the filters as panels, which are Winograd's where that pays."""
    filters, channels, size, _ = weight.shape
    by_tap = as_array(weight).transpose(2, 3, 1, 0).reshape(size * size, channels, filters)
    biases = as_panels(as_array(bias)[None]).ravel()
    if size == 3 and stride == 1 and channels >= winograd.FEWEST_CHANNELS:
        return biases, winograd.panels(by_tap)
    return biases, as_panels(by_tap.reshape(-1, filters))


@kernel
def _convolve(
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
    taps: Any,
    size: int,
    stride: int,
) -> None:
    reach, shrink, down = size // 2, 2 if pool else stride, stride * line
    (_, width, filters), length = output.shape, rows.shape[1]
    height, advance = (size + 1, 2) if pool else (size + 3 * stride, 4 * stride)
    band = scratch.zeros(height * line, rows.dtype)
    # From the tile's first position in the band to the other seven.
    b, c, d = (channels, down, down + channels) if pool else (down, 2 * down, 3 * down)
    e = shrink * channels
    places = (0, b, c, d, e, e + b, e + c, e + d)
    for clip in range(len(offsets) - 1):
        end = min(stop, new_offsets[clip + 1])
        for row in range(max(start, new_offsets[clip]), end, 1 if pool else 4):
            top = offsets[clip] + (row - new_offsets[clip]) * shrink - reach
            fill_band(band, line, reach * channels, rows, top, offsets[clip], offsets[clip + 1])
            for first in range(0, filters, LANES):
                for column in range(0, width, 2):
                    if first == 0:
                        ahead = (top + height) * length
                        fetch_share(rows, ahead, advance * length, column // 2, (width + 1) // 2)
                    tile = repeated(load(biases, first), 8)
                    for tap in range(len(taps)):
                        weights = load(panels, (first // WIDTH, tap, first % WIDTH))
                        corners = shifted(places, column * e + element(taps, tap))
                        tile = add_outer(tile, band, corners, weights)
                    for beside in range(min(2, width - column)):
                        four = tile[4:] if beside else tile[:4]
                        if pool:
                            store_pooled(output, winners, (row, column + beside, first), four)
                            continue
                        for below in range(4):
                            if row + below < end:
                                index = row + below, column + beside, first
                                store_active(output, index, four[below])
