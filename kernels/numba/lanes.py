"""Arrays of shape (rows, lanes), where a row is one vector and a lane is one frame.

A row holds `LANES` float32 values, or half as many float64 ones.
With the row's width known at compile time, neighbouring rows share an address register. Indices
here are never negative, which spares each access Numba's test for wrapping around.
"""

import ctypes
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from fastser.kernels.numba.internals import cgutils
from fastser.kernels.numba.simd import LANES, Vector, broadcast, vector_pointer

Floats = NDArray[np.float32]

_CACHE_LINE = 64


def row_of(array_type: Any) -> Vector:
    """The type of one register of an array's elements."""
    return Vector(array_type.dtype, LANES * 32 // array_type.dtype.bitwidth)


def lane_rows(count: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Uninitialised (count, lanes) floats that start on a cache line."""
    spare = np.empty(count * LANES + _CACHE_LINE, np.float32).view(dtype)
    lanes = LANES * 4 // spare.itemsize
    address = ctypes.addressof(ctypes.c_char.from_buffer(spare.data))  # `spare.ctypes` is slow.
    skip = -address % _CACHE_LINE // spare.itemsize
    return spare[skip : skip + count * lanes].reshape(count, lanes)


def aligned_copy(array: Floats) -> Floats:
    """The same values from the start of a cache line on, so that no vector straddles two."""
    copy = lane_rows(-(-array.size // LANES)).ravel()[: array.size].reshape(array.shape)
    copy[...] = array
    return copy


def row_pointer(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    """Code for a pointer to one row."""
    vector = row_of(array_type)
    if numba.config.BOUNDSCHECK:
        return vector_pointer(context, builder, array_type, array, [row, row.type(0)], vector)
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, context.get_value_type(vector).as_pointer()), [row])


def spread_element(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Code that puts one element of a flat array in every lane."""
    single = Vector(array_type.dtype, 1)
    pointer = vector_pointer(context, builder, array_type, array, [index], single)
    value = builder.extract_element(builder.load(pointer, align=1), index.type(0))
    return broadcast(context, builder, value, array_type.dtype, row_of(array_type))


@intrinsic
def row_width(_: Any, array: Any) -> Any:
    """The lanes in a row, as a constant."""
    lanes = row_of(array).width
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, lanes)


@intrinsic
def load_row(_: Any, array: Any, row: Any) -> Any:
    return row_of(array)(array, types.intp), lambda context, builder, signature, args: builder.load(
        row_pointer(context, builder, array, *args), align=1
    )


@intrinsic
def store_row(_: Any, array: Any, row: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], row_pointer(context, builder, array, *args[:2]), align=1)

    return types.void(array, types.intp, row_of(array)), generate


@intrinsic
def spread(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` in every lane."""
    return row_of(array)(
        array, types.intp
    ), lambda context, builder, signature, args: spread_element(context, builder, array, *args)


def fetch_line(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> None:
    """Code for `prefetch`."""
    data = context.make_array(array_type)(context, builder, array).data
    address = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
    for_reading, second_level, as_data = map(ir.IntType(32), (0, 2, 1))
    operands = [address, for_reading, second_level, as_data]
    hint = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    builder.call(cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0"), operands)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start moving `array[index]` into cache. It is only a hint, so any index is harmless."""
    return types.void(array, types.intp), lambda context, builder, signature, args: fetch_line(
        context, builder, array, *args
    )
