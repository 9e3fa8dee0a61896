"""A linear layer in 8-bit integers: rounding, the product and what follows it, in one kernel.

    rows     (N, D) float32. Each gets its own step and centre, so that its 256 levels span
             just its own values and no other row can change its result: x = step * level + centre.
    panels   (panel, D / 4, WIDTH) int32: the weights' signed levels, four depths to a word
    offsets  (panel, WIDTH): what a sum starts from, as VNNI takes the rows' levels plus 128
    columns  (3, panels * WIDTH): each output's step, the sum of its weights, and its bias

It pays where the processor has AVX-512 VNNI. Elsewhere it gives the same values, slowly.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from llvmlite import ir
from numba.extending import intrinsic
from torch import Tensor

from fastser.kernels.numba import scratch
from fastser.kernels.numba.arrays import empty
from fastser.kernels.numba.elementary import maximum, minimum, rint, sigmoid
from fastser.kernels.numba.internals import cgutils
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.simd import (
    LANES,
    call_llvm,
    convert,
    load_wide,
    load_wide_part,
    splat,
    splat_wide,
    store,
    store_part,
    total,
)
from fastser.kernels.numba.streams import prefetch
from fastser.kernels.numba.threads import run_parallel
from fastser.kernels.numba.tiles import element

HEIGHT, WIDTH = 6, 4 * LANES  # Of a tile, which takes three registers in four.
_BLOCK_BYTES = 2**19  # Of rounded rows, which stay in the second-level cache.


def pack(levels: Tensor, columns: Tensor) -> tuple[np.ndarray, ...]:
    """The panels, offsets and padded `columns` of int8 weights (outputs, D)."""
    spare = -len(levels) % WIDTH
    words = F.pad(levels, (0, -levels.shape[1] % WIDTH, 0, spare)).contiguous().view(torch.int32)
    panels = words.unflatten(0, (-1, WIDTH)).mT.contiguous()
    offsets = F.pad(-128 * levels.sum(1, dtype=torch.int32), (0, spare)).view(-1, WIDTH)
    return panels.numpy(), offsets.numpy(), F.pad(columns, (0, spare)).numpy()


def linear(rows: Tensor, packed: tuple[np.ndarray, ...], outputs: int, gelu: bool) -> Tensor:
    output = empty((len(rows), outputs))
    arrays = output.numpy(), rows.contiguous().numpy(), *packed
    run_parallel(_linear, len(rows), *arrays, gelu, grain=HEIGHT)
    return output


def _dot_anywhere(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    def each(value: int) -> Any:
        return ir.Constant(sums.type, [value] * sums.type.count)

    for shift in range(0, 32, 8):
        left = builder.and_(builder.lshr(unsigned, each(shift)), each(255))
        right = builder.ashr(builder.shl(signed, each(24 - shift)), each(24))
        sums = builder.add(sums, builder.mul(left, right))
    return sums


def _dot_with_vnni(builder: Any, *operands: Any) -> Any:
    """The instruction takes one register, so a wider vector goes through it in parts."""

    def lanes(start: int, count: int) -> Any:
        return ir.Constant(ir.VectorType(ir.IntType(32), count), list(range(start, start + count)))

    register = lanes(0, 16).type
    kind = ir.FunctionType(register, [register] * 3)
    dot = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.vpdpbusd.512")
    parts = [
        builder.call(dot, [builder.shuffle_vector(v, v, lanes(first, 16)) for v in operands])
        for first in range(0, WIDTH, 16)
    ]
    while len(parts) > 1:
        pairs, both = zip(parts[::2], parts[1::2], strict=True), lanes(0, 2 * parts[0].type.count)
        parts = [builder.shuffle_vector(low, high, both) for low, high in pairs]
    return parts[0]


@intrinsic
def _dot(_: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane of `sums` the products of the four bytes in that lane of the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        has_vnni = LANES == 16 and "+avx512vnni" in context.codegen().magic_tuple()[2]
        return (_dot_with_vnni if has_vnni else _dot_anywhere)(builder, *args)

    return sums(sums, unsigned, signed), generate


@inline
def _round_row(levels: Any, scales: Any, place: int, rows: Any, row: int) -> None:
    width = rows.shape[1]  # `nan` becomes NaN if any value is not finite, and passes that on.
    low = high = nan = splat_wide(rows, 0, WIDTH)
    for column in range(0, width, WIDTH):
        x = _load(rows, row, column)
        low, high, nan = minimum(x, low), maximum(x, high), nan + x * 0
    least, most = _lowest(low), -_lowest(-high)
    step = np.maximum(most - least, np.float32(1e-30)) / np.float32(255) + total(nan)
    centre = least + np.float32(128) * step
    scales[place, 0], scales[place, 1] = step, centre
    inverse = np.float32(1) / step
    for column in range(0, width, WIDTH):
        x = (_load(rows, row, column) - centre) * inverse
        store(levels, (place, column), convert(convert(rint(x), np.int32) + 128, np.uint8))


@inline
def _load(rows: Any, row: int, column: int) -> Any:
    """AMD's processors do not prefetch behind a masked load, so only a row's end takes one."""
    left = rows.shape[1] - column
    if left >= WIDTH:
        return load_wide(rows, (row, column), WIDTH)
    return load_wide_part(rows, (row, column), left, WIDTH)


@intrinsic
def _lowest(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), lambda context, builder, signature, args: call_llvm(
        builder, "llvm.vector.reduce.fmin.{}", vector, args[0].type.element, list(args)
    )


@inline
def _sum_tile(
    sums: Any, words: Any, row: int, panels: Any, offsets: Any, panel: int, ahead: int
) -> None:
    """The products of `HEIGHT` rows with one panel."""
    a = b = c = d = e = f = load_wide(offsets, (panel, 0), WIDTH)
    for k in range(panels.shape[1]):
        line = load_wide(panels, (panel, k, 0), WIDTH)
        prefetch(panels, ahead + 4 * k)
        a = _dot(a, splat(a, element(words, (row, k))), line)
        b = _dot(b, splat(a, element(words, (row + 1, k))), line)
        c = _dot(c, splat(a, element(words, (row + 2, k))), line)
        d = _dot(d, splat(a, element(words, (row + 3, k))), line)
        e = _dot(e, splat(a, element(words, (row + 4, k))), line)
        f = _dot(f, splat(a, element(words, (row + 5, k))), line)
    store(sums, (0, 0), a)
    store(sums, (1, 0), b)
    store(sums, (2, 0), c)
    store(sums, (3, 0), d)
    store(sums, (4, 0), e)
    store(sums, (5, 0), f)


@kernel
def _linear(
    start: int,
    stop: int,
    output: Any,
    rows: Any,
    panels: Any,
    offsets: Any,
    columns: Any,
    gelu: bool,
) -> None:
    depth, outputs = panels.shape[1], output.shape[1]
    blocks = (stop - start) * 4 * depth // _BLOCK_BYTES + 1
    block = ((stop - start) // (blocks * HEIGHT) + 1) * HEIGHT
    levels = scratch.empty((block, 4 * depth), np.uint8)
    words = levels.view(np.int32)
    scales, sums = scratch.empty((block, 2), np.float32), scratch.empty((HEIGHT, WIDTH), np.int32)
    for top in range(start, stop, block):
        count = min(block, stop - top)
        for row in range(count):
            _round_row(levels, scales, row, rows, top + row)
        for panel in range(len(panels)):
            column = panel * WIDTH
            for first in range(0, count, HEIGHT):
                for row in range(top + first, top + first + HEIGHT):
                    for lane in range(0, WIDTH, 16):
                        prefetch(output, row * outputs + column + lane)
                # The first 16 tiles fetch a part each of the next panel.
                ahead = ((panel + 1) * WIDTH + 4 * min(first // HEIGHT, 15)) * depth
                _sum_tile(sums, words, first, panels, offsets, panel, ahead)
                for row in range(first, min(first + HEIGHT, count)):
                    x = convert(load_wide(sums, (row - first, 0), WIDTH), np.float32)
                    x = x * scales[row, 0] * load_wide(columns, (0, column), WIDTH)
                    x += scales[row, 1] * load_wide(columns, (1, column), WIDTH)
                    x += load_wide(columns, (2, column), WIDTH)
                    if gelu:  # Its tanh form, whose error is a fiftieth of the next product's step.
                        x *= sigmoid(x * (1.5957691216 + 0.0713548163 * x * x))
                    store_part(output, (top + row, column), x, outputs - column)
