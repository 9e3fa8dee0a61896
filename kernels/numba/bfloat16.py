"""Pairs of bfloat16 values in the lanes of a float32 vector, and their products.

Which two values share a lane does not matter to a sum, so long as both factors agree. A run's first
half is paired with its second, which takes no shuffle.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from fastser.kernels.numba.internals import cgutils
from fastser.kernels.numba.jit import inline
from fastser.kernels.numba.simd import LANES, load, load_part, reinterpret, splat, store, where
from fastser.kernels.numba.tiles import each_row
from fastser.kernels.numba.transpose import concatenate, shuffle

_UPPER_HALF = -(1 << 16)
_NAN = 0x7FC00000


@inline
def _rounded(values: Any) -> Any:
    """Bits whose upper half is the nearest bfloat16; of two, the even one."""
    bits = reinterpret(values, np.int32)
    return where(values == values, bits + 0x7FFF + ((bits >> 16) & 1), _NAN)


@inline
def _load(source: Any, first: int, count: int) -> Any:
    if count >= LANES:
        return load(source, first)
    return load_part(source, first, count) if count > 0 else splat(source, 0)


@inline
def fold(target: Any, place: int, source: Any, first: int, half: int, count: int) -> None:
    """Pair the first `half` of `count` values with the rest. Zeros fill up the last vector."""
    for i in range(0, half, LANES):
        low = _rounded(_load(source, first + i, half - i))
        high = _rounded(_load(source, first + half + i, count - half - i))
        pairs = (high & _UPPER_HALF) | ((low >> 16) & ~_UPPER_HALF)
        store(target, place + i, reinterpret(pairs, np.float32))


def _dot_natively(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    floats, words = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
    signature = ir.FunctionType(floats, [floats, words, words])
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, [sums, *(builder.bitcast(v, words) for v in (left, right))])


def _dot_anywhere(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    words = ir.VectorType(ir.IntType(32), LANES)
    for unpack, operand in [(builder.and_, _UPPER_HALF), (builder.shl, 16)]:
        constant = ir.Constant(words, [operand] * LANES)
        halves = (unpack(builder.bitcast(v, words), constant) for v in (left, right))
        sums = builder.fadd(sums, builder.fmul(*(builder.bitcast(v, sums.type) for v in halves)))
    return sums


def _dot(context: Any, builder: Any, *vectors: Any) -> Any:
    """The instruction takes one register, so a wider vector goes piece by piece."""
    native = LANES == 16 and "+avx512bf16" in context.codegen().magic_tuple()[2]
    pieces = []
    for first in range(0, vectors[0].type.count, LANES):
        lanes = list(range(first, first + LANES))
        parts = (shuffle(builder, v, v, lanes) for v in vectors)
        pieces.append((_dot_natively if native else _dot_anywhere)(builder, *parts))
    return concatenate(builder, pieces)


@intrinsic
def add_outer_of_pairs(_: Any, tile: Any, left: Any, places: Any, right: Any) -> Any:
    """As `tiles.add_outer`, where each element is a pair."""
    return tile(tile, left, places, right), each_row(_dot)
