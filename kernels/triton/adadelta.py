"""Adadelta's update of many tensors in one Triton launch.

Their addresses are the kernel's arguments, so a CUDA graph needs no table from the host. A program
finds its own tensor by walking the list, and then updates one block of it.
"""

from collections.abc import Sequence
from itertools import accumulate

import triton
import triton.language as tl
from torch import Tensor

from fastser.kernels.triton.tiles import launch

TILE = {"BLOCK": 2048, "num_warps": 8}
_MOST_TENSORS = 64  # Their arguments fit the 4 KB that any card takes.


@triton.jit
def adadelta(
    rate_ptr, weights, grads, squares, deltas, steps, sizes, firsts, rho, eps, BLOCK: tl.constexpr
):
    weight_ptr, grad_ptr, square_ptr, delta_ptr = weights[0], grads[0], squares[0], deltas[0]
    step_ptr, size, block = steps[0], tl.cast(sizes[0], tl.int64), tl.program_id(0)
    for i in tl.static_range(1, len(weights)):
        if tl.program_id(0) >= firsts[i]:
            weight_ptr, grad_ptr, square_ptr, delta_ptr = (
                weights[i],
                grads[i],
                squares[i],
                deltas[i],
            )
            step_ptr, size = steps[i], tl.cast(sizes[i], tl.int64)
            block = tl.program_id(0) - firsts[i]
    at = block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = at < size
    grad, moved = tl.load(grad_ptr + at, inside), tl.load(delta_ptr + at, inside)
    square = rho * tl.load(square_ptr + at, inside) + (1 - rho) * grad * grad
    delta = tl.sqrt(moved + eps) / tl.sqrt(square + eps) * grad
    tl.store(square_ptr + at, square, inside)
    tl.store(delta_ptr + at, rho * moved + (1 - rho) * delta * delta, inside)
    tl.store(weight_ptr + at, tl.load(weight_ptr + at, inside) - tl.load(rate_ptr) * delta, inside)
    tl.store(step_ptr + at, tl.load(step_ptr + at, at == 0) + 1, at == 0)


def update(tensors: Sequence[Sequence[Tensor]], rate: Tensor, rho: float, eps: float) -> None:
    """Each of `tensors` is a weight, its gradient, its two running means and its count of steps."""
    for start in range(0, len(tensors), _MOST_TENSORS):
        columns = tuple(zip(*tensors[start : start + _MOST_TENSORS], strict=True))
        sizes = tuple(weight.numel() for weight in columns[0])
        *firsts, programs = accumulate((triton.cdiv(n, TILE["BLOCK"]) for n in sizes), initial=0)
        launch(adadelta, programs, rate, *columns, sizes, tuple(firsts), rho, eps, **TILE)
