"""`tanh` and `sigmoid` of float32 values, exact or in one instruction."""

import torch
import triton
import triton.language as tl


def may_approximate(dtype: torch.dtype) -> bool:
    """The instruction's relative error, 2^-11, is under bfloat16's rounding."""
    return dtype == torch.bfloat16 and not triton.knobs.runtime.interpret


@triton.jit
def tanh(x, APPROXIMATE: tl.constexpr = False):
    if APPROXIMATE:
        y = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    else:
        # The exponential form cancels near zero, where the Taylor series is exact to float32.
        square = x * x
        series = -1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835)))
        y = tl.where(square < 1 / 16, x + x * square * series, 1 - 2 / (tl.exp(2 * x) + 1))
    return y


@triton.jit
def sigmoid(x, APPROXIMATE: tl.constexpr = False):
    if APPROXIMATE:  # noqa: SIM108
        y = 0.5 * tanh(0.5 * x, True) + 0.5
    else:
        y = tl.sigmoid(x)
    return y
