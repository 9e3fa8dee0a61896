"""The FFT's butterflies, written out as straight-line LLVM code when a kernel is compiled.

Python runs the recursion and works out the constants, which takes a fraction of the time that
Numba would need to type the same code unrolled by hand.
"""

import cmath
import math
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from fastser.kernels.numba.simd import LANES, Vector, broadcast, vector_pointer

_LANE_VECTOR = Vector(types.float32, LANES)
_FUSE = ("contract",)


@dataclass(frozen=True)
class _Complex:
    """A complex number in every lane. Arithmetic on it emits instructions."""

    builder: Any
    re: Any
    im: Any

    def __add__(self, other: "_Complex") -> "_Complex":
        return self._combine(self.builder.fadd, other.re, other.im)

    def __sub__(self, other: "_Complex") -> "_Complex":
        return self._combine(self.builder.fsub, other.re, other.im)

    def __mul__(self, factor: Any) -> "_Complex":
        """The product with a real constant or a real vector."""
        vector = factor if isinstance(factor, ir.Value) else self.re.type([factor] * LANES)
        return self._combine(self.builder.fmul, vector, vector)

    def times_i(self) -> "_Complex":
        return _Complex(self.builder, self.builder.fneg(self.im, flags=_FUSE), self.re)

    def _combine(self, emit: Any, re: Any, im: Any) -> "_Complex":
        return _Complex(
            self.builder, emit(self.re, re, flags=_FUSE), emit(self.im, im, flags=_FUSE)
        )


def _dft(values: list[_Complex]) -> list[_Complex]:
    size = len(values)
    if size % 2:
        return _odd_dft(values)
    low, high = [], []
    for k, (even, odd) in enumerate(zip(_dft(values[::2]), _dft(values[1::2]), strict=True)):
        if 4 * k == size:
            low.append(even - odd.times_i())
            high.append(even + odd.times_i())
            continue
        if k:
            # With the cosine factored out, each product fuses with a sum.
            root = cmath.exp(-2j * math.pi * k / size)
            odd = (odd + odd.times_i() * (root.imag / root.real)) * root.real
        low.append(even + odd)
        high.append(even - odd)
    return low + high


def _odd_dft(values: list[_Complex]) -> list[_Complex]:
    size = len(values)
    half = range(1, size // 2 + 1)
    sums = {n: values[n] + values[-n] for n in half}
    gaps = {n: values[-n] - values[n] for n in half}
    result = [sum(sums.values(), values[0])] * size
    for k in half:
        angle = 2 * math.pi * k / size
        cosines = sum((sums[n] * math.cos(angle * n) for n in half), values[0])
        first, *others = (gaps[n] * math.sin(angle * n) for n in half)
        sines = sum(others, first).times_i()
        result[k], result[-k] = cosines + sines, cosines - sines
    return result


def butterfly(radix: int, twiddled: bool = True) -> Any:
    """An intrinsic `(work, first, span, twiddles, k)` for one decimation-in-frequency step.

    It transforms points `first + r * span` in place and multiplies result r by row `r * span + k`
    of `twiddles`. Point p is rows 2p and 2p + 1 of `work`.
    """

    @intrinsic
    def step(_: Any, work: Any, first: Any, span: Any, twiddles: Any, k: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            rows, first, span, table, k = args
            constant = first.type

            def row(r: int, part: int) -> Any:
                point = builder.add(first, builder.mul(span, constant(r)))
                index = [builder.add(builder.add(point, point), constant(part)), constant(0)]
                return vector_pointer(context, builder, work, rows, index, _LANE_VECTOR)

            def twiddle(r: int, part: int) -> Any:
                index = [builder.add(k, builder.mul(span, constant(r))), constant(part)]
                single = Vector(types.float32, 1)
                pointer = vector_pointer(context, builder, twiddles, table, index, single)
                value = builder.extract_element(builder.load(pointer, align=1), constant(0))
                return broadcast(context, builder, value, types.float32, _LANE_VECTOR)

            pointers = [(row(r, 0), row(r, 1)) for r in range(radix)]
            values = [
                _Complex(builder, builder.load(re, align=1), builder.load(im, align=1))
                for re, im in pointers
            ]
            for r, (value, (re, im)) in enumerate(zip(_dft(values), pointers, strict=True)):
                if twiddled and r:
                    value = value * twiddle(r, 0) + value.times_i() * twiddle(r, 1)
                builder.store(value.re, re, align=1)
                builder.store(value.im, im, align=1)

        return types.void(work, types.intp, types.intp, twiddles, types.intp), generate

    return step
