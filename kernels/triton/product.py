"""The gradients of a linear layer's weight and bias in Triton, on tensor cores.

N rows. The upstream gradient is (N, UNITS). The layer's input is one or two BRANCHES of (N, WIDTH)
side by side, so the weight is (UNITS, BRANCHES * WIDTH). The weight is small and N is large, so the
rows are shared out until the card has enough to do. The shares are then added in a fixed order.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastser.kernels.triton.tiles import launch

# TALL x WIDE of the weight's gradient, summed over ROWS rows at a time. The large tile runs out of
# registers on float32 rows, and on widths at which loads cannot be vectorised.
LARGE_TILE = {"TALL": 64, "WIDE": 128, "ROWS": 64, "num_warps": 4, "num_stages": 4}
SMALL_TILE = {"TALL": 64, "WIDE": 64, "ROWS": 32, "num_warps": 4, "num_stages": 3}
BUSY_PROGRAMS, MOST_SHARES = 128, 16
_FEWEST_ROWS = 1024  # Of a batch that is worth a second launch.
_SUMS_PER_PROGRAM = 512


@triton.jit(do_not_specialize=["count"])
def parameter_shares(
    upstream_ptr,
    first_ptr,
    second_ptr,
    weight_ptr,
    bias_ptr,
    count,
    UNITS: tl.constexpr,
    WIDTH: tl.constexpr,
    BRANCHES: tl.constexpr,
    TALL: tl.constexpr,
    WIDE: tl.constexpr,
    ROWS: tl.constexpr,
):
    """A program sums one tile of the weight over its share of the rows."""
    units = tl.program_id(0) * TALL + tl.arange(0, TALL)
    branch = tl.program_id(1) % BRANCHES
    columns = tl.program_id(1) // BRANCHES * WIDE + tl.arange(0, WIDE)[None, :]
    x_ptr = first_ptr if branch == 0 else second_ptr
    sums = tl.zeros((TALL, WIDE), tl.float32)
    bias = tl.zeros((TALL, 16), tl.float32)
    # A product with ones sums sooner than `tl.sum`.
    ones = tl.full((ROWS, 16), 1, tl.float32).to(upstream_ptr.dtype.element_ty)
    for start in range(tl.program_id(2) * ROWS, count, tl.num_programs(2) * ROWS):
        rows = start + tl.arange(0, ROWS).to(tl.int64)
        # Loaded transposed: Triton 3.6 crashes on `tl.trans` of a float32 operand.
        grad_at = upstream_ptr + rows[None, :] * UNITS + units[:, None]
        grad = tl.load(grad_at, (rows[None, :] < count) & (units[:, None] < UNITS), other=0.0)
        x_at = x_ptr + rows[:, None] * WIDTH + columns
        x = tl.load(x_at, (rows[:, None] < count) & (columns < WIDTH), other=0.0)
        sums = tl.dot(grad, x.to(grad.dtype), sums, input_precision="tf32")
        bias = tl.dot(grad, ones, bias, input_precision="tf32")
    units_at = tl.program_id(2).to(tl.int64) * UNITS + units
    weight_at = weight_ptr + (units_at[:, None] * BRANCHES + branch) * WIDTH + columns
    tl.store(weight_at, sums, (units[:, None] < UNITS) & (columns < WIDTH))
    if tl.program_id(1) == 0:
        tl.store(bias_ptr + units_at, tl.max(bias, 1), units < UNITS)


@triton.jit
def _add_shares(shares_ptr, sums_ptr, at, SIZE: tl.constexpr, SHARES: tl.constexpr):
    sums = tl.zeros(at.shape, tl.float32)
    for share in tl.static_range(SHARES):
        sums += tl.load(shares_ptr + share * SIZE + at, at < SIZE, other=0.0)
    tl.store(sums_ptr + at, sums, at < SIZE)


@triton.jit
def parameter_sums(
    weight_shares_ptr,
    bias_shares_ptr,
    weight_ptr,
    bias_ptr,
    WEIGHTS: tl.constexpr,
    UNITS: tl.constexpr,
    SHARES: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    at = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)
    _add_shares(weight_shares_ptr, weight_ptr, at, WEIGHTS, SHARES)
    _add_shares(bias_shares_ptr, bias_ptr, at, UNITS, SHARES)


def fits_large_tiles(x: Tensor) -> bool:
    return x.element_size() == 2 and x.shape[1] % 16 == 0


def parameter_gradients(
    upstream: Tensor, *branches: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The gradients of the weight and the bias in `dtype`, from contiguous arrays."""
    (count, units), width = upstream.shape, branches[0].shape[1]
    large = fits_large_tiles(upstream) and fits_large_tiles(branches[0])
    tile = LARGE_TILE if large else SMALL_TILE
    down, across = (
        triton.cdiv(units, tile["TALL"]),
        len(branches) * triton.cdiv(width, tile["WIDE"]),
    )
    parts = min(
        triton.cdiv(BUSY_PROGRAMS, down * across), MOST_SHARES if count >= _FEWEST_ROWS else 1
    )
    shapes = (units, len(branches) * width), (units,)
    grads = shares = [upstream.new_empty(shape, dtype=dtype) for shape in shapes]
    if parts > 1:
        shares = [upstream.new_empty(parts, *shape, dtype=torch.float32) for shape in shapes]
    arguments = upstream, branches[0], branches[-1], *shares, count, units, width, len(branches)
    launch(parameter_shares, (down, across, parts), *arguments, **tile)
    if parts > 1:
        sizes = grads[0].numel(), units, parts, _SUMS_PER_PROGRAM
        launch(parameter_sums, triton.cdiv(sizes[0], _SUMS_PER_PROGRAM), *shares, *grads, *sizes)
    return grads[0], grads[1]
