"""Products with a weight as it is stored, (columns, depth), for rows too few to repay packing it.

Each result is a dot product along the vectors, so nothing is rearranged and nothing is kept that
could go stale. Adding up the lanes costs a tenth at a depth of 256, and half at 32. The depth is a
multiple of `LANES`, and all arrays are C-contiguous. This file does not import torch.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastser.kernels.numba.internals import cgutils
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.lanes import fetch_line
from fastser.kernels.numba.simd import (
    LANES,
    Vector,
    load,
    load_wide_part,
    store,
    store_part,
    vector_pointer,
)

HEIGHT, WIDTH = 3, LANES // 2  # The tile and a vector of each row fill the registers.


def _pick(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, order)


def _fours(halves: tuple[list[int], list[int]]) -> list[list[int]]:
    return [[four + lane for four in range(0, LANES, 4) for lane in half] for half in halves]


# Each fold adds two choices of a pair's lanes. The first two stay within fours, which is quicker.
_FOLDS = [
    _fours(([0, LANES, 1, LANES + 1], [2, LANES + 2, 3, LANES + 3])),
    _fours(([0, 1, LANES, LANES + 1], [2, 3, LANES + 2, LANES + 3])),
    *[[[lane for lane in range(2 * LANES) if lane & 4 == odd] for odd in (0, 4)]] * (LANES // 8),
]


def _totals(builder: Any, vectors: list[Any]) -> list[Any]:
    """Code for each vector's sum, `LANES` to a vector. Folding pairs keeps every lane at work."""
    for choices in _FOLDS:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [
            builder.fadd(*(_pick(builder, *pair, lanes) for lanes in choices)) for pair in pairs
        ]
    return vectors


def _tile(height: int, width: int) -> Any:
    @intrinsic
    def dots(_: Any, rows: Any, weight: Any, corner: Any, last: Any, ahead: Any) -> Any:
        """A vector of `width` results for each of `height` rows, from `corner`, (row, column), on.

        Past `last` they repeat. Meanwhile the weight's line number `ahead` comes into the cache.
        """
        line, result = Vector(rows.dtype, LANES), types.UniTuple(Vector(rows.dtype, width), height)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            shape = context.make_array(weight)(context, builder, args[1]).shape
            (_, size), firsts, lasts = (
                cgutils.unpack_tuple(builder, a) for a in (shape, *args[2:4])
            )

            def starts(side: int, count: int) -> list[Any]:
                lines = [builder.add(firsts[side], size.type(i)) for i in range(count)]
                last = lasts[side]
                return [builder.select(builder.icmp_signed("<", i, last), i, last) for i in lines]

            def read(side: int, start: Any, k: Any) -> Any:
                place = signature.args[side], args[side], [start, k]
                return builder.load(vector_pointer(context, builder, *place, line), align=1)

            lefts, rights, zero = (
                starts(0, height),
                starts(1, width),
                context.get_constant_null(line),
            )
            sums = [cgutils.alloca_once_value(builder, zero) for _ in range(height * width)]
            with cgutils.for_range_slice(builder, size.type(0), size, size.type(LANES)) as (k, _):
                wanted = builder.add(builder.mul(args[4], size), k)
                fetch_line(context, builder, weight, args[1], wanted)
                factors = [read(0, start, k) for start in lefts]
                for column, start in enumerate(rights):
                    values = read(1, start, k)
                    for total, factor in zip(sums[column::width], factors, strict=True):
                        product = builder.fmul(values, factor, flags=("contract",))
                        added = builder.fadd(builder.load(total), product, flags=("contract",))
                        builder.store(added, total)
            totals = _totals(builder, [builder.load(total) for total in sums])
            by_row = [
                _pick(builder, totals[which], totals[which], range(lane, lane + width))
                for which, lane in (divmod(row * width, LANES) for row in range(height))
            ]
            return context.make_tuple(builder, result, by_row)

        pair = types.UniTuple(types.intp, 2)
        return result(rows, weight, pair, pair, types.intp), generate

    return dots


_block, _one_row = _tile(HEIGHT, WIDTH), _tile(1, LANES)


@kernel
def multiply(start: int, stop: int, out: Any, rows: Any, weight: Any, bias: Any) -> None:
    """`rows @ weight.T + bias`, in the columns from `WIDTH * start` to `WIDTH * stop`."""
    count, columns = out.shape
    for column in range(WIDTH * start, WIDTH * stop, WIDTH):
        left = columns - column
        biases, last = load_wide_part(bias, column, left, WIDTH), (count - 1, columns - 1)
        for top in range(0, count, HEIGHT):
            ahead = column + WIDTH + top // HEIGHT % WIDTH
            tile = _block(rows, weight, (top, column), last, ahead)
            for below in range(HEIGHT):
                if top + below < count:
                    store_part(out, (top + below, column), tile[below] + biases, left)


@inline
def multiply_row(out: Any, rows: Any, weight: Any, bias: Any, turn: int) -> None:
    """`weight @ rows[0] + bias`, in whole vectors.

    Odd turns go backwards, and so begin with what the last turn left in the first-level cache.
    """
    for done in range(0, len(out), LANES):
        column = len(out) - LANES - done if turn & 1 else done
        sums = _one_row(rows, weight, (0, column), (0, column + LANES - 1), column)[0]
        store(out, column, sums + load(bias, column))
