"""Small matrix products held in registers, for kernels that fuse work around a product.

A tile is 4 rows by `WIDTH` columns: eight registers, which keeps two FMA units with a latency of
four cycles busy. The right-hand matrix is cut into panels (panel, depth, WIDTH), each of which
stays in the first-level cache while the rows pass by. Large ones belong to product.py.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import intp, types
from numba.extending import intrinsic

from fastser.kernels.numba import runs
from fastser.kernels.numba.internals import cgutils
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.simd import LANES, _address, broadcast, load_wide, splat_wide, store

WIDTH = 2 * LANES


def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_address(context, builder, signature, args, context.get_constant(intp, 1)))


@intrinsic
def element(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` without the test for a negative index, which would double a hot loop."""
    return array.dtype(array, index), _element


def as_panels(matrix: np.ndarray) -> np.ndarray:
    """(..., depth, columns) to (..., panels, depth, WIDTH), with zeros to fill the last panel."""
    *leading, depth, columns = matrix.shape
    stacked = matrix.reshape(-1, depth, columns)
    shape = len(stacked), -(-columns // WIDTH), depth, WIDTH
    # torch aligns to a cache line. Under NumPy's 16 bytes, every vector would straddle two.
    memory = torch.empty(math.prod(shape) * matrix.itemsize, dtype=torch.uint8, device="cpu")
    panels = memory.numpy().view(matrix.dtype).reshape(shape)
    panels[:, -1, :, columns % WIDTH or WIDTH :] = 0
    flipped = stacked.swapaxes(1, 2)
    transposed = flipped.flags.c_contiguous
    _pack_each(panels, np.ascontiguousarray(flipped if transposed else stacked), transposed)
    return panels.reshape(*leading, *panels.shape[1:])


@kernel
def pack(panels: Any, matrix: Any) -> None:
    """Copy a matrix whose rows are contiguous into `panels`."""
    depth, columns = matrix.shape
    for first in range(0, columns, WIDTH):
        for k in range(depth):
            runs.copy(panels[first // WIDTH, k], matrix[k, first:], min(WIDTH, columns - first))


@kernel
def pack_transposed(panels: Any, matrix: Any) -> None:
    """Copy the transpose of a matrix into `panels`."""
    columns, depth = matrix.shape
    for column in range(columns):
        panel, lane = np.uint64(column // WIDTH), np.uint64(column % WIDTH)
        for k in range(depth):
            panels[panel, np.uint64(k), lane] = element(matrix, (column, k))


@kernel
def _pack_each(panels: Any, matrices: Any, transposed: bool) -> None:
    for index in range(len(panels)):
        if transposed:
            pack_transposed(panels[index], matrices[index])
        else:
            pack(panels[index], matrices[index])


@inline
def whole_panels(columns: int) -> int:
    return (columns + WIDTH - 1) // WIDTH * WIDTH


@intrinsic(prefer_literal=True)
def repeated(_: Any, value: Any, count: Any) -> Any:
    """A tuple of a constant `count` of `value`."""
    copies = types.UniTuple(value, count.literal_value)
    return copies(value, count), lambda context, builder, signature, args: context.make_tuple(
        builder, copies, [args[0]] * len(copies)
    )


@intrinsic(prefer_literal=True)
def spaced(_: Any, first: Any, step: Any, live: Any, count: Any) -> Any:
    """A constant `count` of indices, `step` apart. Those after the first `live` repeat the last."""
    places = types.UniTuple(intp, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, step, live = args[:3]
        indices = [first]
        for place in map(live.type, range(1, len(places))):
            further = builder.add(first, builder.mul(place, step))
            is_live = builder.icmp_signed("<", place, live)
            indices.append(builder.select(is_live, further, indices[-1]))
        return context.make_tuple(builder, places, indices)

    return places(intp, intp, intp, count), generate


def each_row(update: Callable[..., Any]) -> Callable[..., Any]:
    """Code for `add_outer`, from code that adds the product of two vectors to a third."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        tile, left, places, right = signature.args
        rows, indices = (cgutils.unpack_tuple(builder, args[which]) for which in (0, 2))
        for row, (index, index_type) in enumerate(zip(indices, places, strict=True)):
            value = _element(context, builder, left.dtype(left, index_type), [args[1], index])
            factor = broadcast(context, builder, value, left.dtype, right)
            rows[row] = update(context, builder, rows[row], factor, args[3])
        return context.make_tuple(builder, tile, rows)

    return generate


def _multiply_add(_: Any, builder: Any, sums: Any, left: Any, right: Any) -> Any:
    return builder.fadd(sums, builder.fmul(right, left, flags=("contract",)), flags=("contract",))


@intrinsic
def add_outer(_: Any, tile: Any, left: Any, places: Any, right: Any) -> Any:
    """Add to each row of `tile` the vector `right` times the element of `left` at its place."""
    return tile(tile, left, places, right), each_row(_multiply_add)


@intrinsic
def shifted(_: Any, places: Any, shift: Any) -> Any:
    """Each of the indices `places`, plus `shift`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        moved = [builder.add(place, args[1]) for place in cgutils.unpack_tuple(builder, args[0])]
        return context.make_tuple(builder, places, moved)

    return places(places, intp), generate


@intrinsic
def _in_column(_: Any, rows: Any, column: Any) -> Any:
    """The index `(row, column)` for each of `rows`."""
    places = types.UniTuple(types.UniTuple(intp, 2), len(rows))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = [[row, args[1]] for row in cgutils.unpack_tuple(builder, args[0])]
        return cgutils.pack_array(builder, [cgutils.pack_array(builder, pair) for pair in pairs])

    return places(rows, intp), generate


def _multiplier(height: int) -> Any:
    @kernel
    def multiply(
        out: Any, left: Any, panels: Any, rows: int, depth: int, columns: int, add: bool
    ) -> None:
        """Set `out[:rows, :columns]` to `left[:rows, :depth]` times `panels`, or add that to it.

        `out` must have room for whole panels.
        """
        for panel in range(whole_panels(columns) // WIDTH):
            for row in range(0, rows, height):
                own = spaced(row, 1, rows - row, height)
                tile = repeated(splat_wide(out, 0, WIDTH), height)
                for k in range(depth):
                    line = load_wide(panels, (panel, k, 0), WIDTH)
                    tile = add_outer(tile, left, _in_column(own, k), line)
                for i in range(height):
                    if row + i < rows:
                        at = row + i, panel * WIDTH
                        store(out, at, tile[i] + load_wide(out, at, WIDTH) if add else tile[i])

    return multiply


multiply = _multiplier(4)
# Where there are 32 registers, a taller tile is a tenth faster, if it has the rows to fill it.
multiply_tall = _multiplier(LANES // 2)
