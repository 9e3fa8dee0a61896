"""What the convolution kernels share: the band of input under an output row, and the pool.

rows     (time, frequency * channels); clip b is rows offsets[b] to offsets[b + 1]
band     the few input rows under one output row, between margins of zeros; flat, `line` apart
winners  which corner of each 2x2 window won, or SILENT where ReLU cut it off
"""

from functools import lru_cache
from typing import Any

import numpy as np

from fastser.kernels.numba.elementary import maximum
from fastser.kernels.numba.jit import inline
from fastser.kernels.numba.simd import (
    LANES,
    convert,
    load,
    load_part,
    splat,
    store,
    store_part,
    where,
)
from fastser.kernels.numba.streams import prefetch

SILENT = 4


def line_length(bins: int, channels: int, size: int) -> int:
    """A band's row: the margins, a bin to even out an odd width, and a vector's slack."""
    length = (bins + size) * channels + LANES
    return length + -length % LANES


@lru_cache(maxsize=64)
def patch_offsets(line: int, size: int, channels: int, step: int = 1) -> np.ndarray:
    """Every `step`-th element of each line of a filter's patch, counted from its corner."""
    return (np.arange(size)[:, None] * line + np.arange(0, size * channels, step)).ravel()


@inline
def fill_band(band: Any, line: int, margin: int, rows: Any, top: int, first: int, end: int) -> None:
    """Copy the rows from `top` on into the band; zeros for those outside `first` to `end`."""
    length, whole = rows.shape[1], rows.shape[1] // LANES * LANES
    for row in range(top, top + len(band) // line):
        place, inside = (row - top) * line + margin, first <= row < end
        for start in range(0, whole if inside else 0, LANES):
            store(band, place + start, load(rows, (row, start)))
        for start in range(whole if inside else 0, length, LANES):
            values = load_part(rows, (row, start), length - start) if inside else splat(band, 0)
            store(band, place + start, values)


@inline
def fetch_share(array: Any, first: int, size: int, share: int, shares: int) -> None:
    """Ask for one part of `size` elements. All at once, the requests would stall the arithmetic."""
    step = 64 // array.itemsize
    for start in range(share * step, size, shares * step):
        prefetch(array, first + start)


@inline
def add_in_double(totals: Any, index: Any, vector: Any) -> None:
    store(totals, index, load(totals, index) + convert(vector, np.float64))


@inline
def store_pooled(output: Any, winners: Any, index: Any, window: Any) -> None:
    """Write the largest of the four after ReLU, and which it was: of equals the first.

    A NaN wins, and of several the last, as in PyTorch.
    """
    a, b, c, d = window
    of_one = maximum(a, 0)
    of_two = maximum(of_one, b)
    of_three = maximum(of_two, c)
    rest = b + c + d  # `maximum` passes on only a NaN in its first argument.
    left = output.shape[2] - index[2]
    store_part(output, index, where(rest == rest, maximum(of_three, d), rest), left)
    if winners.shape[0]:
        winner = where(b > of_one, 1, where(a > 0, splat(a, 0), SILENT))
        winner = where(d > of_three, 3, where(c > of_two, 2, winner))
        winner = where(b == b, where(a == a, winner, 0), 1)
        winner = where(d == d, where(c == c, winner, 2), 3)
        store_part(winners, index, convert(convert(winner, np.int32), np.uint8), left)


@inline
def store_active(output: Any, index: Any, vector: Any) -> None:
    """Write a vector of filters after ReLU."""
    store_part(output, index, maximum(vector, 0), output.shape[2] - index[2])
