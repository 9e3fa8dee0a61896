"""Moves strips of a float matrix between memory, row by row, and registers, a row per lane.

A strip is four columns wide: shuffles within 128 bits are the cheap ones on every processor, and
the loads and stores place those groups for free. The matrix lies in a flat array, with `stride`
elements from row to row. If it has fewer rows than there are lanes, its last row fills the rest.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastser.kernels.numba.internals import cgutils
from fastser.kernels.numba.lanes import row_of
from fastser.kernels.numba.simd import Vector, vector_pointer

STRIP = 4


@intrinsic
def load_strip(_: Any, array: Any, start: Any, stride: Any, rows: Any) -> Any:
    """Four vectors; lane r of vector c is `array[start + r * stride + c]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _row_pointers(context, builder, array, row_of(array).width, *args)
        loaded = [builder.load(pointer, align=1) for pointer in pointers]
        groups = [concatenate(builder, loaded[row::STRIP]) for row in range(STRIP)]
        return cgutils.pack_array(builder, _transpose_groups(builder, groups))

    strip = types.UniTuple(row_of(array), STRIP)
    return strip(array, types.intp, types.intp, types.intp), generate


@intrinsic
def store_strip(_: Any, array: Any, start: Any, stride: Any, rows: Any, columns: Any) -> Any:
    """The reverse of `load_strip`. Lanes from `rows` on are dropped."""
    lanes = columns.dtype.width

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _row_pointers(context, builder, array, lanes, *args[:4])
        groups = _transpose_groups(builder, cgutils.unpack_tuple(builder, args[4]))
        for row in reversed(range(lanes)):  # The last real row overwrites those past it.
            group, first = groups[row % STRIP], row - row % STRIP
            values = shuffle(builder, group, group, list(range(first, first + STRIP)))
            builder.store(values, pointers[row], align=1)

    strip = types.UniTuple(Vector(array.dtype, lanes), STRIP)
    return types.void(array, types.intp, types.intp, types.intp, strip), generate


def _row_pointers(context: Any, builder: Any, array_type: Any, lanes: int, *args: Any) -> list[Any]:
    array, start, stride, rows = args
    group = Vector(array_type.dtype, STRIP)
    last = builder.sub(rows, rows.type(1))
    pointers = []
    for lane in map(rows.type, range(lanes)):
        row = builder.select(builder.icmp_signed("<", lane, last), lane, last)
        index = builder.add(start, builder.mul(row, stride))
        pointers.append(vector_pointer(context, builder, array_type, array, [index], group))
    return pointers


def shuffle(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(left, right, mask)


def concatenate(builder: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    left, right = concatenate(builder, parts[:half]), concatenate(builder, parts[half:])
    return shuffle(builder, left, right, list(range(2 * left.type.count)))


def _transpose_groups(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transpose the 4 x 4 matrix that four vectors hold in each group of four lanes."""

    def mix(left: Any, right: Any, *picks: int) -> Any:
        width = left.type.count
        offsets = [pick // STRIP * width + pick % STRIP for pick in picks]
        lanes = [group + offset for group in range(0, width, STRIP) for offset in offsets]
        return shuffle(builder, left, right, lanes)

    a, b, c, d = vectors
    halves = [(mix(a, b, *picks), mix(c, d, *picks)) for picks in [(0, 4, 1, 5), (2, 6, 3, 7)]]
    return [mix(*half, *picks) for half in halves for picks in [(0, 1, 4, 5), (2, 3, 6, 7)]]
