"""Center loss in Triton.

N rows, D columns, C classes. x is (N, D), the labels (N,) and the centres (C, D). A program owns
some columns of one centre and walks down the batch, loading only its own class's rows. Nothing is
shared, so there are no atomics and every run gives the same bits; and a label is only compared,
never used as an address. Each class reads all the labels, so this stops paying with many thousands
of both classes and rows.

The loops are `while` loops because Triton 3.6's interpreter fails on a run-time `range`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastser.kernels.triton.tiles import launch, tile_count, tile_indices

TILE = {"ROWS": 512, "COLUMNS": 8, "num_warps": 8}
_BLOCK, _FEWEST_TO_SCALE = 2048, 2**18


@triton.jit
def _survey_labels(labels_ptr, count, num_classes, own_class, ROWS: tl.constexpr):
    """The number of labelled rows, of those in `own_class`, and of labels out of range."""
    labelled = tl.zeros((ROWS, 1), tl.int32)
    members = tl.zeros((ROWS, 1), tl.int32)
    strays = tl.zeros((ROWS, 1), tl.int32)
    start = tl.zeros((), tl.int64)
    while start < count:
        rows = start + tl.arange(0, ROWS)[:, None]
        labels = tl.load(labels_ptr + rows, rows < count, other=-1)
        labelled += (labels >= 0).to(tl.int32)
        members += (labels == own_class).to(tl.int32)
        strays += ((labels < -1) | (labels >= num_classes)).to(tl.int32)
        start += ROWS
    return tl.sum(labelled), tl.sum(members), tl.sum(strays)


@triton.jit(do_not_specialize=["count", "num_classes"])
def center_forward(
    x_ptr,
    labels_ptr,
    centers_ptr,
    shares_ptr,
    gradient_ptr,
    sums_ptr,
    counts_ptr,
    count,
    num_classes,
    alpha,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    own_class, columns = tile_indices(WIDTH, 1, COLUMNS)
    labelled, members, strays = _survey_labels(labels_ptr, count, num_classes, own_class, ROWS)
    valid = strays == 0
    labelled = tl.maximum(labelled, 1).to(tl.float32)

    center_at = own_class * WIDTH + columns
    center = tl.load(centers_ptr + center_at, columns < WIDTH, other=0.0)
    sums = tl.zeros((1, COLUMNS), tl.float32)
    squares = tl.zeros((ROWS, 1), tl.float32)
    start = tl.zeros((), tl.int64)
    while start < count:
        rows = start + tl.arange(0, ROWS)[:, None]
        labels = tl.load(labels_ptr + rows, rows < tl.where(valid, count, 0), other=-1)
        mine = (labels == own_class) & (columns < WIDTH)
        x = tl.load(x_ptr + rows * WIDTH + columns, mine, other=0.0)
        offsets = tl.where(mine, x.to(tl.float32) - center, 0.0)
        sums += tl.sum(offsets, 0, keep_dims=True)
        squares += tl.sum(offsets * offsets, 1, keep_dims=True)
        # The first class also writes the zeros of the rows that count nowhere.
        written = (tl.maximum(labels, 0) == own_class) & (rows < count) & (columns < WIDTH)
        tl.store(gradient_ptr + rows * WIDTH + columns, offsets * (2 / labelled), written)
        start += ROWS

    share = tl.where(valid, tl.sum(squares) / labelled, float("nan"))
    tl.store(shares_ptr + tl.program_id(0), share)
    tl.store(sums_ptr + center_at, sums, columns < WIDTH)
    tl.store(counts_ptr + own_class + columns, tl.where(valid, members, 0), columns == 0)
    step = alpha * sums / (1 + members)
    moves = (columns < WIDTH) & (step != 0) & (tl.abs(step) < float("inf"))
    tl.store(centers_ptr + center_at, center + step, moves)


@triton.jit
def center_backward(gradient_ptr, grad_loss_ptr, grad_x_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    scaled = tl.load(gradient_ptr + at, at < size) * tl.load(grad_loss_ptr)
    tl.store(grad_x_ptr + at, scaled, at < size)


def forward(x: Tensor, labels: Tensor, centers: Tensor, alpha: float) -> list[Tensor]:
    """The loss and its gradient. The class sums and counts are applied, or for alpha 0 follow."""
    num_classes, width = centers.shape
    programs = tile_count(num_classes, width, {**TILE, "ROWS": 1})
    shares = centers.new_empty(programs)
    results = centers.new_empty(x.shape), torch.empty_like(centers), labels.new_empty(num_classes)
    arrays = x.contiguous(), labels.contiguous(), centers, shares, *results
    launch(center_forward, programs, *arrays, x.shape[0], num_classes, alpha, width, **TILE)
    return [shares.sum(), *(results[:1] if alpha else results)]


def backward(gradient: Tensor, grad_loss: Tensor) -> Tensor:
    """Their product. torch launches it sooner, but does not vectorise a broadcast."""
    if (size := gradient.numel()) < _FEWEST_TO_SCALE:
        return gradient * grad_loss
    grad_x = torch.empty_like(gradient)
    launch(center_backward, triton.cdiv(size, _BLOCK), gradient, grad_loss, grad_x, size, _BLOCK)
    return grad_x
