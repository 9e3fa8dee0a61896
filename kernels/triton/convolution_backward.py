"""The gradients of a pooled convolution in Triton. See the legend in convolution.py.

Each pooled value's gradient goes to its winner's place among the matrix's 4N columns, and both
gradients are then products with that. Programs write partial sums and use no atomics, so every
run gives the same bits. They take SPAN filters at a time: all N where shared memory holds them.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastser.kernels.triton import card
from fastser.kernels.triton.convolution import Patch, as_matrix, load_patches
from fastser.kernels.triton.tiles import launch, load_length

WEIGHT_TILE = {"M": 64, "num_warps": 8, "num_stages": 1}
INPUT_TILE = {"M": 64, "num_warps": 4, "num_stages": 1}
EXACT_TILE = {"M": 16, "num_warps": 8, "num_stages": 1}  # Without tensor cores, registers decide.
MULTIPROCESSORS = 132  # An H100's.
_PARTIAL_SUMS, _TILES_PER_PROGRAM = 2**23, 8  # More programs would cost more to add than they save.


@triton.jit
def _scattered(upstream_ptr, winners_ptr, at, inside, SPAN: tl.constexpr, M: tl.constexpr):
    """(M, 4 * SPAN): each pooled value's gradient at its winner's place, and zero at the others."""
    upstream = tl.load(upstream_ptr + at, inside, other=0.0)
    winners = tl.load(winners_ptr + at, inside, other=4)
    zero = tl.zeros_like(upstream)
    even = tl.join(tl.where(winners == 0, upstream, zero), tl.where(winners == 2, upstream, zero))
    odd = tl.join(tl.where(winners == 1, upstream, zero), tl.where(winners == 3, upstream, zero))
    return tl.reshape(tl.permute(tl.join(even, odd), (0, 2, 3, 1)), (M, 4 * SPAN))


@triton.jit
def _columns(first, N: tl.constexpr, SPAN: tl.constexpr):
    """The matrix's columns that go with `_scattered`'s, for the filters from `first` on."""
    columns = tl.arange(0, 4 * SPAN)
    if SPAN < N:
        columns = columns // SPAN * N + first + columns % SPAN
    return columns


@triton.jit(do_not_specialize=["B", "T"])
def conv_weight_gradient(
    image_ptr,
    upstream_ptr,
    winners_ptr,
    lengths_ptr,
    partial_ptr,
    B,
    T,
    F: tl.constexpr,
    C: tl.constexpr,
    PATCH: tl.constexpr,
    ROW: tl.constexpr,
    DEPTH: tl.constexpr,
    PAD: tl.constexpr,
    N: tl.constexpr,
    PRECISION: tl.constexpr,
    SPAN: tl.constexpr,
    K: tl.constexpr,
    M: tl.constexpr,
):
    """A program sums K rows of the matrix over a share of some clips. The bias follows it."""
    WIDE: tl.constexpr = F // 2
    band, first = tl.program_id(0) // (N // SPAN), tl.program_id(0) % (N // SPAN) * SPAN
    k, filters = band * K + tl.arange(0, K), first + tl.arange(0, SPAN)
    share, shares, group = tl.program_id(1), tl.num_programs(1), tl.program_id(2).to(tl.int64)
    sums = tl.zeros((K, 4 * SPAN), tl.float32)
    bias = tl.zeros((M, SPAN), tl.float32)
    for clip in range(group, B, tl.num_programs(2)):
        length = load_length(lengths_ptr, clip, T)
        count, slot = length // 2 * WIDE, clip * (T // 2) * WIDE * N
        own_ptr = image_ptr + clip * T * F * C
        grad_ptr, won_ptr = upstream_ptr + slot, winners_ptr + slot
        for start in range(share * M, count, shares * M):
            pixels = start + tl.arange(0, M)
            # Loaded transposed, since Triton 3.6 crashes on `tl.trans` of a float32 operand here.
            x = load_patches(
                own_ptr, pixels[None, :], k[:, None], length, F, C, WIDE, PATCH, ROW, 2, PAD
            )
            at, inside = pixels[:, None] * N + filters[None, :], pixels[:, None] < count
            sums = tl.dot(x, _scattered(grad_ptr, won_ptr, at, inside, SPAN, M), sums, PRECISION)
            alive = tl.load(won_ptr + at, inside, other=4) < 4
            bias += tl.where(alive, tl.load(grad_ptr + at, inside, other=0.0).to(tl.float32), 0.0)
    partial_ptr += (group * shares + share) * (DEPTH * 4 + 1) * N
    at = k[:, None] * 4 * N + _columns(first, N, SPAN)[None, :]
    tl.store(partial_ptr + at, sums, k[:, None] < DEPTH)
    if band == 0:
        tl.store(partial_ptr + DEPTH * 4 * N + filters, tl.sum(bias, 0))


@triton.jit(do_not_specialize=["T"])
def conv_input_gradient(
    upstream_ptr,
    winners_ptr,
    matrix_ptr,
    lengths_ptr,
    grad_ptr,
    T,
    F: tl.constexpr,
    C: tl.constexpr,
    N: tl.constexpr,
    PRECISION: tl.constexpr,
    SPAN: tl.constexpr,
    M: tl.constexpr,
):
    """For 3x3 filters. Rows 2p - 1 and 2p by bins 2q - 1 and 2q lie in four patches."""
    WIDE: tl.constexpr = F // 2
    clip = tl.program_id(1).to(tl.int64)
    length = load_length(lengths_ptr, clip, T)
    blocks = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    p, q = blocks // (WIDE + 1), blocks % (WIDE + 1)
    entry = tl.arange(0, 4 * C)[None, :]
    down, across = entry // (2 * C), entry % (2 * C)
    upstream_ptr += clip * (T // 2) * WIDE * N
    winners_ptr += clip * (T // 2) * WIDE * N
    sums = tl.zeros((M, 4 * C), tl.float32)
    if tl.program_id(0) * M < (length // 2 + 1) * (WIDE + 1):
        for turn in range(4 * (N // SPAN)):
            patch, first = turn // (N // SPAN), turn % (N // SPAN) * SPAN
            row, column = p - patch // 2, q - patch % 2
            inside = (row >= 0) & (row < length // 2) & (column >= 0) & (column < WIDE)
            at = (row * WIDE + column) * N + first + tl.arange(0, SPAN)[None, :]
            grad = _scattered(upstream_ptr, winners_ptr, at, inside, SPAN, M)
            k = (patch // 2 * 2 + down) * 4 * C + patch % 2 * 2 * C + across
            matrix = tl.load(matrix_ptr + k * 4 * N + _columns(first, N, SPAN)[:, None])
            sums = tl.dot(grad, matrix, sums, PRECISION)
    t, place = 2 * p - 1 + down, (2 * q - 1) * C + across
    in_slot = (t >= 0) & (t < T) & (place >= 0) & (place < F * C)
    grad_ptr += clip * T * F * C
    tl.store(grad_ptr + t * (F * C) + place, tl.where(t < length, sums, 0.0), in_slot)


def backward(
    upstream: Tensor, winners: Tensor, rows: Tensor, weight: Tensor, lengths: Tensor, for_rows: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the rows (empty unless `for_rows`), and in float32 of weight and bias."""
    arrays = upstream.contiguous(), winners, rows.contiguous(), weight, lengths.contiguous()
    precision = card.product_precision(rows.dtype, "conv")
    d_rows = _input_gradient(*arrays, precision) if for_rows else rows.new_empty(0, *rows.shape[1:])
    return d_rows, *_weight_gradients(*arrays, precision)


def _weight_gradients(
    upstream: Tensor, winners: Tensor, rows: Tensor, weight: Tensor, lengths: Tensor, precision: str
) -> tuple[Tensor, Tensor]:
    count, (filters, channels, size, _) = len(lengths), weight.shape
    patch, tile = Patch.of(weight, True), EXACT_TILE if precision == "ieee" else WEIGHT_TILE
    band = 64 if precision == "ieee" else min(patch.depth, 128)
    span = _span(filters, max((band + tile["M"]) * rows.element_size(), 4 * band), rows, precision)
    parts = triton.cdiv(patch.depth, band) * (filters // span)
    tiles = parts * upstream.numel() // (filters * tile["M"])
    programs = min(_PARTIAL_SUMS // (band * 4 * span), tiles // _TILES_PER_PROGRAM)
    walkers = max(max(programs, MULTIPROCESSORS) // parts, 1)
    shares, groups = max(walkers // count, 1), min(walkers, count)
    partial = rows.new_empty(groups * shares, (4 * patch.depth + 1) * filters, dtype=torch.float32)
    arrays = rows, upstream, winners, lengths, partial
    sizes = count, len(rows) // count, *rows.shape[1:], *patch, size // 2, filters
    grid = parts, shares, groups
    launch(conv_weight_gradient, grid, *arrays, *sizes, precision, span, band, **tile)
    sums = partial.sum(0)
    # A weight stands in the matrix four times: once for each row and column of the pool's window.
    down, across = patch.row * 4 * filters, channels * 4 * filters
    strides = down + 2 * filters, across + filters, 1, 4 * filters, down, across
    d_weight = sums.as_strided((2, 2, *weight.shape), strides)
    return torch.sum(d_weight, (0, 1), out=sums.new_empty(weight.shape)), sums[-filters:].clone()


def _input_gradient(
    upstream: Tensor, winners: Tensor, rows: Tensor, weight: Tensor, lengths: Tensor, precision: str
) -> Tensor:
    count, (height, bins, channels), filters = len(lengths), rows.shape, len(weight)
    tile, d_rows = EXACT_TILE if precision == "ieee" else INPUT_TILE, torch.empty_like(rows)
    blocks = (height // count // 2 + 1) * (bins // 2 + 1)
    most = min(filters, 128 // rows.element_size())  # More would not stay in registers.
    span = _span(most, (4 * channels + tile["M"]) * rows.element_size(), rows, precision)
    arrays = upstream, winners, as_matrix(weight, True, rows.dtype), lengths, d_rows
    sizes = height // count, bins, channels, filters
    grid = triton.cdiv(blocks, tile["M"]), count
    launch(conv_input_gradient, grid, *arrays, *sizes, precision, span, **tile)
    return d_rows


def _span(most: int, column_bytes: int, rows: Tensor, precision: str) -> int:
    """How many filters, of four columns each, leave some room in shared memory."""
    room = int(0.85 * card.shared_memory(rows.device) / (4 * column_bytes))
    return 4 if precision == "ieee" else min(most, 2 ** (room.bit_length() - 1))
