"""Convolution, bias, ReLU and max-pool over packed clips, forward. See the legend in bands.py.

    panels  (filter panel, size * size * channels, WIDTH)

A register tile is the four positions of one pooling window, so the full-size activation never
reaches memory. Without a pool it is four rows at one frequency. The design stops paying when a
panel outgrows the first-level cache, at about 64 channels.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastser.kernels.numba import winograd
from fastser.kernels.numba.arrays import as_array, empty
from fastser.kernels.numba.bands import (
    fill_band,
    line_length,
    patch_offsets,
    store_active,
    store_pooled,
)
from fastser.kernels.numba.jit import kernel
from fastser.kernels.numba.simd import load_wide
from fastser.kernels.numba.threads import run_parallel
from fastser.kernels.numba.tiles import WIDTH, add_outer, as_panels, element


def forward(
    rows: Tensor,
    weight: Tensor,
    bias: Tensor,
    offsets: np.ndarray,
    new_offsets: np.ndarray,
    width: int,
    stride: int,
    pool: bool,
) -> tuple[Tensor, Tensor]:
    """The output (time, width, filters) and, with `pool`, its winners."""
    height, (filters, channels, size, _) = int(new_offsets[-1]), weight.shape
    output = empty((height, width, filters), rows.dtype)
    winners = empty((height * pool, width, filters), torch.uint8)
    line = line_length(rows.shape[1], channels, size)
    by_tap = as_array(weight).transpose(2, 3, 1, 0).reshape(size * size, channels, filters)
    arrays = map(as_array, (output, winners, rows.flatten(1)))
    common = (*arrays, offsets, new_offsets, as_panels(as_array(bias)[None]), line, channels, pool)
    if size == 3 and stride == 1 and channels >= winograd.FEWEST_CHANNELS:
        run_parallel(winograd.convolve, height, *common, winograd.panels(by_tap), grain=8)
    else:
        panels, taps = as_panels(by_tap.reshape(-1, filters)), patch_offsets(line, size, channels)
        run_parallel(_convolve, height, *common, panels, taps, size, stride, grain=8)
    return output, winners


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
    band = np.zeros((size + (1 if pool else 3 * stride), line), rows.dtype)
    flat_band = band.ravel()
    # From the tile's first position in the band to the other three.
    b, c, d = (channels, down, down + channels) if pool else (down, 2 * down, 3 * down)
    for clip in range(len(offsets) - 1):
        end = min(stop, new_offsets[clip + 1])
        for row in range(max(start, new_offsets[clip]), end, 1 if pool else 4):
            top = offsets[clip] + (row - new_offsets[clip]) * shrink - reach
            fill_band(band, rows, top, offsets[clip], offsets[clip + 1], reach * channels)
            for panel in range(len(panels)):
                bias = load_wide(biases, (panel, 0, 0), WIDTH)
                for column in range(output.shape[1]):
                    corner = column * shrink * channels
                    tile = (bias, bias, bias, bias)
                    for tap in range(len(taps)):
                        a = corner + element(taps, tap)
                        weights = load_wide(panels, (panel, tap, 0), WIDTH)
                        tile = add_outer(tile, flat_band, (a, a + b, a + c, a + d), weights)
                    if pool:
                        store_pooled(output, winners, (row, column, panel * WIDTH), tile)
                    else:
                        for below in range(min(4, end - row)):
                            store_active(output, (row + below, column, panel * WIDTH), tile[below])
