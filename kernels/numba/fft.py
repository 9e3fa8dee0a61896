"""A real FFT of `LANES` frames at once, a frame per lane, so that no butterfly needs a shuffle.

    work        (n_fft, LANES)   row n is sample n of each frame; the transform overwrites it
    spectrum    (bins, LANES)    bins = n_fft // 2 + 1

With float64 arrays there are half as many lanes.
`work` should stay in the second-level cache, so the design stops at a few thousand points.
"""

from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastser.kernels.fft_plan import radices, twiddles
from fastser.kernels.numba.butterflies import butterfly
from fastser.kernels.numba.elementary import sqrt
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.lanes import Floats, load_row, prefetch, row_width, spread, store_row
from fastser.kernels.numba.transpose import STRIP, load_strip

FftPlan = tuple[NDArray[np.int64], Floats, NDArray[np.int64]]

_radix3, _radix4, _radix5, _radix8 = (butterfly(radix) for radix in (3, 4, 5, 8))
_last_radix8, _last_radix16 = (butterfly(radix, twiddled=False) for radix in (8, 16))


@cache
def make_plan(n_fft: int, dtype: DTypeLike = np.float32) -> FftPlan:
    """The radices in running order, the twiddles, and each point's final row in `work`."""
    plan = radices(n_fft)
    if plan is None:
        raise ValueError(f"no FFT of {n_fft} points")
    rows = 2 * np.arange(n_fft // 2).reshape(plan[::-1]).T.ravel()
    table = np.concatenate([part.T for part in twiddles(plan)], axis=None)
    return np.array(plan[::-1]), table.view(np.float64).astype(dtype), np.append(rows, 0)


@inline
def load_frames(
    work: Floats, samples: Floats, start: int, hop: int, count: int, window: Floats
) -> None:
    """Window `count` frames, from `samples[start]` on, into the first `len(window)` rows.

    The window's length is a multiple of four. Lanes from `count` on repeat the last frame.
    """
    size, lanes = window.shape[0], row_width(work)
    # The prefetcher cannot follow the lanes' interleaved reads, so the next block is named for it.
    ahead, pace = start + (lanes - 1) * hop + size, STRIP * lanes * hop // size
    for strip in range(size // STRIP):
        n = strip * STRIP
        prefetch(samples, ahead + strip * pace)
        a, b, c, d = load_strip(samples, start + n, hop, count)
        store_row(work, n, a * spread(window, n))
        store_row(work, n + 1, b * spread(window, n + 1))
        store_row(work, n + 2, c * spread(window, n + 2))
        store_row(work, n + 3, d * spread(window, n + 3))


@partial(kernel, _nrt=False)
def transform(work: Floats, plan: FftPlan) -> None:
    """Transform the frames in place; `read_bins` then gives the result."""
    passes, table, _ = plan
    points = span = work.shape[0] // 2
    for index in range(passes.shape[0] - 1):
        radix = passes[index]
        size, span = span, span // radix
        for first in range(0, points, size):
            if radix == 8:
                for k in range(span):
                    _radix8(work, first + k, span, table, span + 7 * k)
            elif radix == 5:
                for k in range(span):
                    _radix5(work, first + k, span, table, span + 4 * k)
            elif radix == 4:
                for k in range(span):
                    _radix4(work, first + k, span, table, span + 3 * k)
            else:
                for k in range(span):
                    _radix3(work, first + k, span, table, span + 2 * k)
    if span == 8:
        for first in range(0, points, 8):
            _last_radix8(work, first, 1, table, 0)
    else:
        for first in range(0, points, 16):
            _last_radix16(work, first, 1, table, 0)


@inline
def read_bins(work: Floats, plan: FftPlan, k: int) -> tuple[Any, Any, Any, Any]:
    """The real and imaginary parts of bin k, then of bin n_fft / 2 - k, for k up to n_fft / 4."""
    _, table, rows = plan
    points = work.shape[0] // 2
    low, high = rows[np.uint64(k)], rows[np.uint64(points - k)]
    low_re, low_im = load_row(work, low), load_row(work, low + 1)
    high_re, high_im = load_row(work, high), load_row(work, high + 1)
    turn_re, turn_im = spread(table, 2 * (points + k)), spread(table, 2 * (points + k) + 1)
    even_re, even_im = (low_re + high_re) * 0.5, (low_im - high_im) * 0.5
    gap_re, gap_im = low_re - high_re, low_im + high_im
    odd_re, odd_im = gap_re * turn_re - gap_im * turn_im, gap_re * turn_im + gap_im * turn_re
    return even_re + odd_re, even_im + odd_im, even_re - odd_re, odd_im - even_im


@inline
def read_power(work: Floats, plan: FftPlan, spectrum: Floats) -> None:
    """Write every bin's squared magnitude."""
    points = work.shape[0] // 2
    for k in range(points // 2 + 1):
        low_re, low_im, high_re, high_im = read_bins(work, plan, k)
        store_row(spectrum, k, low_re * low_re + low_im * low_im)
        store_row(spectrum, points - k, high_re * high_re + high_im * high_im)


@inline
def power_spectrum(work: Floats, plan: FftPlan, spectrum: Floats) -> None:
    """Transform the frames, and write every bin's squared magnitude."""
    transform(work, plan)
    read_power(work, plan, spectrum)


@inline
def read_levels(work: Floats, plan: FftPlan, power: int, levels: Floats) -> None:
    """Write magnitudes to the `power` 1 or 2; for 0, real and imaginary parts in turn."""
    points = work.shape[0] // 2
    if power == 2:
        read_power(work, plan, levels)
    elif power == 1:
        for k in range(points // 2 + 1):
            low_re, low_im, high_re, high_im = read_bins(work, plan, k)
            store_row(levels, k, sqrt(low_re * low_re + low_im * low_im))
            store_row(levels, points - k, sqrt(high_re * high_re + high_im * high_im))
    else:
        for k in range(points // 2 + 1):
            low_re, low_im, high_re, high_im = read_bins(work, plan, k)
            store_row(levels, 2 * k, low_re)
            store_row(levels, 2 * k + 1, low_im)
            store_row(levels, 2 * (points - k), high_re)
            store_row(levels, 2 * (points - k) + 1, high_im)
