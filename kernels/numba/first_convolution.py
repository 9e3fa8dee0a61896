"""The weights' gradient of a pooled convolution over one channel. See the legend in bands.py.

    band   (frequency, size + 1), flat: on its side, so that a window's four inputs lie together
    sums   (taps + 1, filters): the weights' gradient, and then the bias's

A patch of one channel is too narrow to fill a vector, so the lanes are filters, and each picks the
input under its own winner.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import intp
from numba.extending import intrinsic

from fastser.kernels.numba import scratch
from fastser.kernels.numba.bands import SILENT, add_in_double, fetch_share
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.simd import (
    LANES,
    Vector,
    convert,
    load,
    load_part,
    splat,
    store,
    vector_pointer,
    where,
)
from fastser.kernels.numba.threads import run_parallel
from fastser.kernels.numba.tiles import element

REACH = 8  # The values that a lane can pick from.
LARGEST_SIZE = REACH - 3
TAPS = 5  # At a time.


def gradients(size: int, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(filters, size, size) and (filters,), from the five arrays that `_visit_taps` starts with."""
    height, _, filters = arrays[0].shape
    taps = (np.arange(size)[:, None] + np.arange(size) * (size + 1)).ravel()
    groups = np.resize(taps, len(taps) + -len(taps) % TAPS)
    sums = np.sum(run_parallel(_visit_taps, height, *arrays, groups, size, grain=16), axis=0)
    return sums[: len(taps), :filters].T, sums[-1, :filters]


@intrinsic
def _pick(_: Any, array: Any, first: Any, choices: Any) -> Any:
    """Lane by lane, `array[first + choice]`. LLVM makes one permutation of this."""
    result = Vector(array.dtype, choices.width)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = Vector(array.dtype, REACH)
        table = builder.load(
            vector_pointer(context, builder, array, args[0], args[1:2], source), align=1
        )
        picked = ir.Constant(context.get_value_type(result), ir.Undefined)
        for lane in map(ir.IntType(32), range(result.width)):
            value = builder.extract_element(table, builder.extract_element(args[2], lane))
            picked = builder.insert_element(picked, value, lane)
        return picked

    return result(array, intp, choices), generate


@inline
def _fill_band(band: Any, rows: Any, top: int, size: int, first: int, end: int) -> None:
    for line in range(size + 1):
        inside = first <= top + line < end
        for x in range(rows.shape[1]):
            place = np.uint64((x + size // 2) * (size + 1) + line)
            band[place] = element(rows, (top + line, x)) if inside else 0


@inline
def _read_row(
    choices: Any, live: Any, upstream: Any, winners: Any, row: int, first: int, size: int
) -> Any:
    """For a vector of filters, each winner's place in its window and gradient; and their sum."""
    (_, width, filters), total = winners.shape, splat(live, 0)
    for column in range(width):
        winner = convert(load_part(winners, (row, column, first), filters - first), np.int32)
        gradient = load_part(upstream, (row, column, first), filters - first)
        gradient = where(winner < SILENT, gradient, 0)
        store(choices, column * LANES, (winner & 1) * (size + 1) + ((winner >> 1) & 1))
        store(live, column * LANES, gradient)
        total += gradient
    return total


@kernel
def _visit_taps(
    start: int,
    stop: int,
    upstream: Any,
    winners: Any,
    rows: Any,
    offsets: Any,
    new_offsets: Any,
    taps: Any,
    size: int,
) -> Any:
    """The sums over pooled rows `start` to `stop`."""
    (_, width, filters), bins = winners.shape, rows.shape[1]
    band = scratch.zeros((bins + size) * (size + 1) + REACH, rows.dtype)
    choices, live = scratch.empty(width * LANES, np.int32), scratch.empty(width * LANES, rows.dtype)
    sums = scratch.zeros((len(taps) + 1, filters + -filters % LANES), np.float64)
    pooled, groups = width * filters, len(taps) // TAPS
    for clip in range(len(offsets) - 1):
        for row in range(max(start, new_offsets[clip]), min(stop, new_offsets[clip + 1])):
            top = offsets[clip] + 2 * (row - new_offsets[clip]) - size // 2
            _fill_band(band, rows, top, size, offsets[clip], offsets[clip + 1])
            for first in range(0, filters, LANES):
                total = _read_row(choices, live, upstream, winners, row, first, size)
                add_in_double(sums, (len(taps), first), total)
                for group in range(groups):
                    fetch_share(rows, (top + size + 1) * bins, 2 * bins, group, groups)
                    fetch_share(upstream, (row + 1) * pooled, pooled, group, groups)
                    fetch_share(winners, (row + 1) * pooled, pooled, group, groups)
                    t = group * TAPS
                    a = b = c = d = e = splat(band, 0)
                    for column in range(width):
                        choice, gradient = load(choices, column * LANES), load(live, column * LANES)
                        corner = 2 * column * (size + 1)
                        a += _pick(band, corner + element(taps, t), choice) * gradient
                        b += _pick(band, corner + element(taps, t + 1), choice) * gradient
                        c += _pick(band, corner + element(taps, t + 2), choice) * gradient
                        d += _pick(band, corner + element(taps, t + 3), choice) * gradient
                        e += _pick(band, corner + element(taps, t + 4), choice) * gradient
                    for tap in range(TAPS):
                        add_in_double(sums, (t + tap, first), (a, b, c, d, e)[tap])
    return sums
