"""Convolution, bias, ReLU and 2x2 max-pool in Triton, forward.

B clips lie in slots of T rows by F bins by C channels, and come out as TALL by WIDE by N filters.
A convolution followed by a pool is one convolution of stride 2, with a PATCH one larger and four
times the filters: one set for each place in the pool's window. A patch's row is contiguous in
memory, so this is a matrix product with wide loads, and the pool is a maximum over its columns.

    matrix   (DEPTH, places * N): row k is entry k % ROW of the patch's row k // ROW
    winners  a byte for each pooled value: its place in the window, or 4 if ReLU made it zero

A program owns M pixels of one clip and all the filters, so the design stops at 64 of them. Tiles
past a clip's end write zeros and compute nothing.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastser.kernels.triton import card
from fastser.kernels.triton.tiles import launch, load_length

TILE = {"M": 64, "num_warps": 4, "num_stages": 2}
THIN_TILE = {"M": 128, "K": 16, "num_warps": 4, "num_stages": 1}  # For one channel and few filters.
# Without tensor cores, registers decide.
EXACT_TILE = {"M": 16, "K": 16, "num_warps": 8, "num_stages": 1}


class Patch(NamedTuple):
    """The shape of the input that one output pixel sees."""

    side: int
    row: int  # Its entries in one row, padded for a single channel so that dividing is cheap.
    depth: int  # All its entries, padded to whole tiles.

    @classmethod
    def of(cls, weight: Tensor, pool: bool) -> "Patch":
        _, channels, size, _ = weight.shape
        side = size + pool
        row = triton.next_power_of_2(side) if channels == 1 else side * channels
        return cls(side, row, triton.cdiv(side * row, 64) * 64)


@triton.jit
def load_patches(
    image_ptr,
    pixels,
    k,
    length,
    F: tl.constexpr,
    C: tl.constexpr,
    WIDE: tl.constexpr,
    PATCH: tl.constexpr,
    ROW: tl.constexpr,
    STRIDE: tl.constexpr,
    PAD: tl.constexpr,
):
    """Entries `k` of the output pixels' patches, in a clip of `length` rows."""
    t = pixels // WIDE * STRIDE - PAD + k // ROW
    place = (pixels % WIDE * STRIDE - PAD) * C + k % ROW
    in_clip = (t >= 0) & (t < length) & (place >= 0) & (place < F * C)
    in_patch = (k % ROW < PATCH * C) & (k < PATCH * ROW)
    return tl.load(image_ptr + t * (F * C) + place, in_clip & in_patch, other=0.0)


@triton.jit
def conv_matrix(
    weight_ptr,
    matrix_ptr,
    C: tl.constexpr,
    N: tl.constexpr,
    SIZE: tl.constexpr,
    ROW: tl.constexpr,
    COLUMNS: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
):
    """A program writes 16 rows of the matrix from the weight (N, C, SIZE, SIZE)."""
    k, columns = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None], tl.arange(0, COLUMNS)[None, :]
    place = columns // N
    down, across = k // ROW - place // 2, k % ROW // C - place % 2
    inside = (down >= 0) & (down < SIZE) & (across >= 0) & (across < SIZE)
    at = ((columns % N * C + k % C) * SIZE + down) * SIZE + across
    tl.store(matrix_ptr + k * DOWN + columns * ACROSS, tl.load(weight_ptr + at, inside, other=0.0))


@triton.jit(do_not_specialize=["T", "TALL"])
def conv_forward(
    image_ptr,
    matrix_ptr,
    bias_ptr,
    lengths_ptr,
    out_ptr,
    winners_ptr,
    T,
    TALL,
    F: tl.constexpr,
    C: tl.constexpr,
    WIDE: tl.constexpr,
    PATCH: tl.constexpr,
    ROW: tl.constexpr,
    STRIDE: tl.constexpr,
    PAD: tl.constexpr,
    N: tl.constexpr,
    POOL: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    PRECISION: tl.constexpr,
    K: tl.constexpr,
    M: tl.constexpr,
):
    clip, first = tl.program_id(1).to(tl.int64), tl.program_id(0) * M
    pixels = first + tl.arange(0, M)[:, None]
    length = load_length(lengths_ptr, clip, T)
    count = (length + (0 if POOL else STRIDE - 1)) // STRIDE * WIDE
    at = (clip * TALL * WIDE + pixels) * N + tl.arange(0, N)[None, :]
    if first >= count:
        tl.store(out_ptr + at, tl.zeros((M, N), tl.float32), pixels < TALL * WIDE)
        return
    COLUMNS: tl.constexpr = 4 * N if POOL else N
    own_ptr = image_ptr + clip * T * F * C
    sums = tl.zeros((M, COLUMNS), tl.float32)
    for start in range(0, PATCH * ROW, K):
        k = start + tl.arange(0, K)
        x = load_patches(own_ptr, pixels, k[None, :], length, F, C, WIDE, PATCH, ROW, STRIDE, PAD)
        matrix = tl.load(matrix_ptr + k[:, None] * DOWN + tl.arange(0, COLUMNS)[None, :] * ACROSS)
        sums = tl.dot(x, matrix, sums, PRECISION)
    bias = tl.load(bias_ptr + tl.arange(0, N)[None, :]).to(tl.float32)
    if POOL:
        # NaN anywhere in a patch reaches all four of its sums, so the maxima cannot drop it.
        even, odd = tl.split(tl.permute(tl.reshape(sums, (M, 2, 2, N)), (0, 3, 1, 2)))
        s0, s2 = tl.split(even)
        s1, s3 = tl.split(odd)
        top, bottom = tl.maximum(s0, s1), tl.maximum(s2, s3)
        winners = tl.where(bottom > top, tl.where(s3 > s2, 3, 2), tl.where(s1 > s0, 1, 0))
        values = tl.maximum(top, bottom) + bias
        tl.store(winners_ptr + at, tl.where(values <= 0, 4, winners), pixels < count)
    else:
        values = sums + bias
    active = tl.where((values <= 0) | (pixels >= count), 0.0, values)
    tl.store(out_ptr + at, active, pixels < TALL * WIDE)


def as_matrix(weight: Tensor, pool: bool, dtype: torch.dtype, by_column: bool = False) -> Tensor:
    filters, channels, size, _ = weight.shape
    patch, columns = Patch.of(weight, pool), filters * (4 if pool else 1)
    matrix = weight.new_empty(patch.depth, columns, dtype=dtype)
    matrix = matrix.view(columns, -1).T if by_column else matrix
    sizes = channels, filters, size, patch.row, columns, *matrix.stride()
    launch(conv_matrix, patch.depth // 16, weight.contiguous(), matrix, *sizes, num_warps=4)
    return matrix


def forward(
    rows: Tensor,
    weight: Tensor,
    bias: Tensor,
    lengths: Tensor,
    height: int,
    width: int,
    stride: int,
    pool: bool,
) -> tuple[Tensor, Tensor]:
    """The output (height, width, N), in the rows' type, and with `pool` its winners."""
    count, (filters, _, size, _), patch = len(lengths), weight.shape, Patch.of(weight, pool)
    output = rows.new_empty(height, width, filters)
    winners = rows.new_empty(height * pool, width, filters, dtype=torch.uint8)
    precision = card.product_precision(rows.dtype, "conv")
    thin = rows.shape[2] == 1 and filters * (4 if pool else 1) <= 64
    tile = THIN_TILE if thin else {"K": 128 // rows.element_size()} | TILE
    tile = EXACT_TILE if precision == "ieee" else tile
    # Tensor cores take TF32 operands only with the summed axis contiguous.
    tf32 = rows.dtype == torch.float32 and precision == "tf32"
    matrix = as_matrix(weight, pool, rows.dtype, by_column=tf32)
    inputs = rows.contiguous(), matrix, bias.contiguous()
    launch(
        conv_forward,
        (triton.cdiv(height // count * width, tile["M"]), count),
        *(*inputs, lengths.contiguous(), output, winners if pool else output),
        *(len(rows) // count, height // count, *rows.shape[1:], width, patch.side, patch.row),
        *(2 if pool else stride, size // 2, filters, pool, *matrix.stride(), precision),
        **tile,
    )
    return output, winners
