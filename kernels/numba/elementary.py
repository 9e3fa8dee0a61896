"""Elementary functions of SIMD vectors.

LLVM would call the C library once per lane, which is some twenty times slower than these
polynomials. They are good to about two units in the last place of a float32, and pass NaN on.
Float64 vectors do go to the C library: they serve checks, not speed.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from fastser.kernels.numba.jit import inline
from fastser.kernels.numba.simd import convert, from_c_library, lanewise, reinterpret, where

sqrt = lanewise("sqrt")
floor = lanewise("floor")
rint = lanewise("rint")

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_LN2 = math.log(2)
_LN2_HEAD = 0.693359375  # Nine bits, so that its product with an exponent is exact.
_SQRT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))


def _for_float32(name: str) -> Callable[[Callable[..., Any]], Any]:
    """Use the decorated polynomial for float32 lanes, and the C library's function for float64."""
    exact = from_c_library(name)

    def decorate(function: Callable[..., Any]) -> Any:
        polynomial = inline(function)

        @intrinsic  # An `overload` would be optimised and compiled once more, on its own.
        def choose(typing: Any, x: Any) -> Any:
            chosen = typing.resolve_value_type(polynomial if x.dtype == types.float32 else exact)
            signature = typing.resolve_function_type(chosen, (x,), {})

            def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
                return context.get_function(chosen, signature)(builder, args)

            return signature, generate

        return choose

    return decorate


@inline
def maximum(x: Any, bound: Any) -> Any:
    """The larger of the two; NaN where `x` is NaN."""
    return where(x < bound, bound, x)


@inline
def minimum(x: Any, bound: Any) -> Any:
    """The smaller of the two; NaN where `x` is NaN."""
    return where(x > bound, bound, x)


@inline
def _exp_parts(x: Any) -> Any:
    """(s, p) with exp(x) = s * (1 + p), s a power of two. Saturates outside 1e-38 to 1e38."""
    x = minimum(maximum(x, -87.0), 88.0)
    exponent = rint(x * (1 / _LN2))
    r = x - exponent * _LN2_HEAD - exponent * (_LN2 - _LN2_HEAD)
    tail = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    # Adding 2**23 leaves an integer in the low bits, without the undefined cast of a NaN.
    biased = reinterpret(exponent + (2.0**_MANTISSA_BITS + _EXPONENT_BIAS), np.int32)
    scale = reinterpret(biased << _MANTISSA_BITS, np.float32)
    return scale, r + r * r * (1 / 2 + r * (1 / 6 + r * tail))


@_for_float32("exp")
def exp(x: Any) -> Any:
    scale, fraction = _exp_parts(x)
    return scale * fraction + scale


@_for_float32("tanh")
def tanh(x: Any) -> Any:
    scale, fraction = _exp_parts(x + x)
    expm1 = scale * fraction + (scale - 1)  # Keeps its relative precision near zero.
    return expm1 / (expm1 + 2)


@inline
def sigmoid(x: Any) -> Any:
    # Capped where the result is 4e-18: a denormal would slow every product that follows.
    return 1 / (1 + exp(minimum(-x, 40.0)))


@_for_float32("log")
def log(x: Any) -> Any:
    """For positive normal numbers; infinity and NaN give NaN."""
    shifted = reinterpret(x, np.int32) - _SQRT_HALF_BITS
    exponent = convert(shifted >> _MANTISSA_BITS, np.float32)
    mantissa = reinterpret((shifted & (2**_MANTISSA_BITS - 1)) + _SQRT_HALF_BITS, np.float32)
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    artanh = s * (2 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9)))))
    return exponent * _LN2 + (x * 0 + artanh)
