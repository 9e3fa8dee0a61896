"""A large float32 matrix product, with either operand stored by rows or by columns.

    left    (rows, depth), flat, with its `steps` from one row and from one column to the next
    right   (depth, columns), likewise
    panels  (panel, DEPTH, WIDTH): a block of `right`, which stays in the second-level cache
    strip   (DEPTH, STRIP_ROWS): a block of a `left` that lies in columns, without its gaps
    paired  whether both are rounded to bfloat16 as they are copied, which halves their depth

Each element is summed in the same order, whatever the threads and the other rows. The design stops
paying below some 50 rows, where copying `right` takes longer than multiplying by it.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from torch import Tensor

from fastser.kernels.numba import scratch
from fastser.kernels.numba.arrays import as_array, empty
from fastser.kernels.numba.bfloat16 import add_outer_of_pairs, fold
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.simd import (
    LANES,
    load,
    load_part,
    load_wide,
    splat_wide,
    store,
    store_part,
)
from fastser.kernels.numba.streams import prefetch
from fastser.kernels.numba.threads import run_parallel, thread_count
from fastser.kernels.numba.tiles import add_outer, element, repeated, shifted, spaced
from fastser.kernels.numba.transpose import STRIP, load_strip

HEIGHT, WIDTH = 6, (4 if LANES == 16 else 2) * LANES  # A tile takes three registers in four.
DEPTH, BLOCK = 512, 256  # Of `right`: half of a 1 MB cache.
CHAIN = 256  # Longer sums in one register would lose more bits than PyTorch's.
STRIP_ROWS = 8 * HEIGHT


def multiply(left: Tensor, right: Tensor, bias: Tensor | None, paired: bool = False) -> Tensor:
    """`left @ right + bias`, none of them empty."""
    (rows, depth), columns = left.shape, right.shape[1]
    output, threads = empty((rows, columns)), thread_count()
    across, share = _shares(rows, columns, threads)
    biases = np.zeros(columns, np.float32) if bias is None else as_array(bias)
    operands = as_array(output).ravel(), *_flat(left), *_flat(right), biases
    run_parallel(_multiply, threads, across, share, rows, depth, paired, *operands)
    return output


@lru_cache(maxsize=1024)
def _shares(rows: int, columns: int, threads: int) -> tuple[int, tuple[int, int]]:
    """How many threads lie side by side, and the rows and columns of each one's share."""
    grids = [
        (across, (-(-rows * across // threads), -(-columns // (across * WIDTH)) * WIDTH))
        for across in range(1, threads + 1)
        if threads % across == 0
    ]
    # Beside its arithmetic, a share costs the fetching of its operands.
    return min(grids, key=lambda grid: (grid[1][0] + 64) * (grid[1][1] + 32))


def _flat(matrix: Tensor) -> tuple[np.ndarray, tuple[int, ...]]:
    if matrix.is_contiguous() or 1 not in matrix.stride():
        return as_array(matrix).ravel(), (matrix.shape[1], 1)
    (height, width), (down, across) = matrix.shape, matrix.stride()
    span = (height - 1) * down + (width - 1) * across + 1
    return matrix.detach().as_strided((span,), (1,)).numpy(force=True), (down, across)


@inline
def _pack_lines(
    target: Any, width: int, source: Any, corner: int, step: int, depth: int, count: int
) -> None:
    """Copy `count` values from each of `depth` lines into (panel, DEPTH, width)."""
    for k in range(depth):
        for panel in range(-(-count // width)):
            for lane in range(0, width, LANES):
                at, left = corner + k * step + panel * width + lane, count - panel * width - lane
                prefetch(source, at + 16 * step)
                if left > 0:
                    values = load(source, at) if left >= LANES else load_part(source, at, left)
                    store(target, (panel * DEPTH + k) * width + lane, values)


@inline
def _pack_across(panels: Any, source: Any, corner: int, step: int, depth: int, count: int) -> None:
    """As `_pack_lines`, from `count` lines of `depth` values."""
    whole = depth - depth % STRIP
    for first in range(0, count, LANES):
        at, place = corner + first * step, first // WIDTH * WIDTH * DEPTH + first % WIDTH
        for k in range(0, whole, STRIP):
            strip = load_strip(source, at + k, step, count - first)
            for i in range(STRIP):
                store(panels, place + (k + i) * WIDTH, strip[i])
        for k in range(whole, depth):
            for lane in range(min(LANES, count - first)):
                panels[place + k * WIDTH + lane] = element(source, at + lane * step + k)


@inline
def _sum_tile(
    left: Any, places: Any, step: int, panels: Any, first: int, depth: int, paired: bool
) -> Any:
    tile = repeated(splat_wide(panels, 0, WIDTH), HEIGHT)
    if paired:
        for k in range(depth):
            line = load_wide(panels, first + k * WIDTH, WIDTH)
            tile = add_outer_of_pairs(tile, left, shifted(places, k * step), line)
    else:
        for k in range(depth):
            line = load_wide(panels, first + k * WIDTH, WIDTH)
            tile = add_outer(tile, left, shifted(places, k * step), line)
    return tile


@inline
def _fetch(left: Any, corner: int, down: int, depth: int, turn: int, turns: int) -> None:
    """Ask for a share of a tile's rows. All at once, the requests would stall the arithmetic."""
    for i in range(turn, HEIGHT, turns):
        for k in range(0, depth, LANES):
            prefetch(left, corner + i * down + k)


@inline
def _store_tile(
    output: Any, at: int, line: int, tile: Any, start: Any, sums: Any, live: int, count: int
) -> None:
    """Write `live` rows and `count` columns, plus those of `start`: an array, place and step."""
    base, origin, step = start
    if live == HEIGHT and count >= WIDTH:
        for i in range(HEIGHT):
            store(output, at + i * line, tile[i] + load_wide(base, origin + i * step, WIDTH))
        return
    for i in range(HEIGHT):
        store(sums, i * WIDTH, tile[i])
    for i in range(live):
        for lane in range(0, min(WIDTH, count), LANES):
            earlier = load_part(base, origin + i * step + lane, count - lane)
            both = earlier + load(sums, i * WIDTH + lane)
            store_part(output, at + i * line + lane, both, count - lane)


@inline
def _multiply_block(
    output: Any,
    biases: Any,
    left: Any,
    steps: Any,
    panels: Any,
    strip: Any,
    sums: Any,
    rows: Any,
    columns: Any,
    depths: Any,
    paired: bool,
) -> None:
    """Rows, columns and depths are each a start and a size. The first depths add to the bias."""
    (top, height), (first, width), (k, depth), line = rows, columns, depths, len(biases)
    (down, across), words = steps, (depth + 1) // 2 if paired else depth
    turns = -(-width // WIDTH)
    for panel in range(0, width * DEPTH if paired else 0, WIDTH * DEPTH):
        fold(panels, panel, panels, panel, words * WIDTH, depth * WIDTH)
    for below in range(0, height, HEIGHT):
        row, live = top + below, min(HEIGHT, height - below)
        source, corner, gap, step = left, row * down + k, down, 1
        if across != 1:
            source, corner, gap, step = strip, below % STRIP_ROWS, 1, STRIP_ROWS
            if corner == 0:
                count = min(STRIP_ROWS, height - below)
                _pack_lines(strip, STRIP_ROWS, left, k * across + row, across, depth, count)
                if paired:
                    fold(strip, 0, strip, 0, words * STRIP_ROWS, depth * STRIP_ROWS)
        elif paired:
            for i in range(live):
                fold(strip, i * DEPTH, left, corner + i * down, words, depth)
            source, corner, gap = strip, 0, DEPTH
        for column in range(0, width, WIDTH):
            at = row * line + first + column
            if across == 1:
                _fetch(left, (row + HEIGHT) * down + k, down, depth, column // WIDTH, turns)
            for link in range(0, words, CHAIN):
                places = spaced(corner + link * step, gap, live, HEIGHT)
                panel, length = column * DEPTH + link * WIDTH, min(CHAIN, words - link)
                tile = _sum_tile(source, places, step, panels, panel, length, paired)
                start = (output, at, line) if k + link else (biases, first + column, 0)
                _store_tile(output, at, line, tile, start, sums, live, width - column)


@kernel
def _multiply(
    start: int,
    stop: int,
    column_parts: int,
    share: Any,
    rows: int,
    depth: int,
    paired: bool,
    output: Any,
    left: Any,
    left_steps: Any,
    right: Any,
    right_steps: Any,
    biases: Any,
) -> None:
    panels = scratch.empty(DEPTH * BLOCK, np.float32)
    strip = scratch.empty(DEPTH * STRIP_ROWS, np.float32)
    sums = scratch.empty(HEIGHT * WIDTH, np.float32)
    down, across = right_steps
    for part in range(start, stop):
        top, begin = part // column_parts * share[0], part % column_parts * share[1]
        own_rows, end = (top, min(share[0], rows - top)), min(begin + share[1], len(biases))
        for first in range(begin, end, BLOCK):
            for k in range(0, depth, DEPTH):
                columns, depths = (first, min(BLOCK, end - first)), (k, min(DEPTH, depth - k))
                corner = k * down + first * across
                if across == 1:
                    _pack_lines(panels, WIDTH, right, corner, down, depths[1], columns[1])
                else:
                    _pack_across(panels, right, corner, across, depths[1], columns[1])
                _multiply_block(
                    output,
                    biases,
                    left,
                    left_steps,
                    panels,
                    strip,
                    sums,
                    own_rows,
                    columns,
                    depths,
                    paired,
                )
