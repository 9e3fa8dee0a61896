"""Center loss in Triton.

N rows, D columns, C classes. x is (N, D), the labels (N,) and the centres (C, D), all contiguous.
Forward, a program owns some columns of one centre and walks down the batch, loading only its own
class's rows. Nothing is shared, so there are no atomics and every run gives the same bits; and a
label is only compared, never used as an address. Each class reads all the labels, so this stops
paying with many thousands of both classes and rows.

The loops are `while` loops because Triton 3.6's interpreter fails on a run-time `range`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastser.kernels.triton.tiles import tile_count, tile_indices

FORWARD_TILE = {"ROWS": 256, "COLUMNS": 32, "num_warps": 8}
BACKWARD_TILE = {"ROWS": 16, "COLUMNS": 128, "CLASSES": 128, "num_warps": 4}


@triton.jit(do_not_specialize=["count", "num_classes"])
def forward_kernel(
    x_ptr,
    labels_ptr,
    centers_ptr,
    shares_ptr,
    sums_ptr,
    counts_ptr,
    previous_ptr,
    count,
    num_classes,
    alpha,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    own_class, columns = tile_indices(WIDTH, 1, COLUMNS)
    center_at = own_class * WIDTH + columns
    center = tl.load(centers_ptr + center_at, columns < WIDTH, other=0.0)

    sums = tl.zeros((1, COLUMNS), tl.float32)
    squares = tl.zeros((ROWS, 1), tl.float32)
    members = tl.zeros((ROWS, 1), tl.int32)
    labelled = tl.zeros((ROWS, 1), tl.int32)
    strays = tl.zeros((ROWS, 1), tl.int32)
    start = 0
    while start < count:
        rows = start + tl.arange(0, ROWS)[:, None]
        labels = tl.load(labels_ptr + rows, rows < count, other=-1)
        mine = (labels == own_class) & (columns < WIDTH)
        x = tl.load(x_ptr + rows.to(tl.int64) * WIDTH + columns, mine, other=0.0)
        offsets = tl.where(mine, x.to(tl.float32) - center, 0.0)
        sums += tl.sum(offsets, 0, keep_dims=True)
        squares += tl.sum(offsets * offsets, 1, keep_dims=True)
        members += (labels == own_class).to(tl.int32)
        labelled += (labels >= 0).to(tl.int32)
        strays += ((labels < -1) | (labels >= num_classes)).to(tl.int32)
        start += ROWS

    valid = tl.sum(strays) == 0
    sums = tl.where(valid, sums, 0.0)
    size = tl.where(valid, tl.sum(members), 0)
    share = tl.sum(squares) / tl.maximum(tl.sum(labelled), 1)
    tl.store(shares_ptr + tl.program_id(0), tl.where(valid, share, float("nan")))
    tl.store(sums_ptr + center_at, sums, columns < WIDTH)
    tl.store(counts_ptr + own_class + 0 * columns, size, columns == 0)
    tl.store(previous_ptr + center_at, center, columns < WIDTH)
    step = alpha * sums / (1 + size)
    moves = (columns < WIDTH) & (step != 0) & (tl.abs(step) < float("inf"))
    tl.store(centers_ptr + center_at, center + step, moves)


@triton.jit(do_not_specialize=["count", "num_classes"])
def backward_kernel(
    grad_loss_ptr,
    x_ptr,
    labels_ptr,
    centers_ptr,
    counts_ptr,
    grad_x_ptr,
    count,
    num_classes,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    CLASSES: tl.constexpr,
):
    sizes = tl.zeros((CLASSES,), tl.int64)
    start = 0
    while start < num_classes:
        classes = start + tl.arange(0, CLASSES)
        sizes += tl.load(counts_ptr + classes, classes < num_classes, other=0)
        start += CLASSES
    labelled = tl.sum(sizes)
    scale = 2 * tl.load(grad_loss_ptr) / tl.maximum(labelled, 1).to(tl.float32)

    rows, columns = tile_indices(WIDTH, ROWS, COLUMNS)
    labels = tl.load(labels_ptr + rows, rows < count, other=-1)
    counted = (labelled > 0) & (labels >= 0) & (labels < num_classes) & (columns < WIDTH)
    x = tl.load(x_ptr + rows * WIDTH + columns, counted, other=0.0).to(tl.float32)
    center = tl.load(centers_ptr + labels * WIDTH + columns, counted, other=0.0)
    grad_x = tl.where(counted, scale * (x - center), 0.0)
    tl.store(grad_x_ptr + rows * WIDTH + columns, grad_x, (rows < count) & (columns < WIDTH))


def forward(
    x: Tensor, labels: Tensor, centers: Tensor, alpha: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the loss, the class sums and counts, and the centres as they were before moving."""
    num_classes, width = centers.shape
    programs = tile_count(num_classes, width, 1, FORWARD_TILE["COLUMNS"])
    shares = centers.new_empty(programs)
    results = torch.empty_like(centers), labels.new_empty(num_classes), torch.empty_like(centers)
    sizes = x.shape[0], num_classes
    with torch.cuda.device_of(x):
        forward_kernel[(programs,)](
            x, labels, centers, shares, *results, *sizes, alpha, width, **FORWARD_TILE
        )
    return shares.sum(), *results


def backward(
    grad_loss: Tensor, x: Tensor, labels: Tensor, centers: Tensor, counts: Tensor
) -> Tensor:
    """Return the gradient of x, given the centres and counts that `forward` returned."""
    count, width = x.shape
    programs = tile_count(count, width, BACKWARD_TILE["ROWS"], BACKWARD_TILE["COLUMNS"])
    grad_x = torch.empty_like(x)
    sizes = count, centers.shape[0], width
    with torch.cuda.device_of(x):
        backward_kernel[(programs,)](
            grad_loss, x, labels, centers, counts, grad_x, *sizes, **BACKWARD_TILE
        )
    return grad_x
