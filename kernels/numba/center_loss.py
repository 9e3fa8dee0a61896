"""Center loss in Numba.

N rows, D columns, C classes. x is (N, D), the labels (N,) and the centres (C, D). One pass over x
gives the loss, its gradient and the class sums. Every thread keeps sums of its own, so threads stop
paying when C approaches N.
"""

import numpy as np
import torch
from torch import Tensor

from fastser.kernels.numba.arrays import empty
from fastser.kernels.numba.jit import kernel
from fastser.kernels.numba.threads import run_parallel

_VALUES_PER_THREAD = 1 << 17


@kernel
def _count_labelled(labels: np.ndarray, num_classes: int) -> int:
    """How many rows have a class, or -1 if a label is out of range."""
    labelled = 0
    for label in labels:
        if label < -1 or label >= num_classes:
            return -1
        labelled += label >= 0
    return labelled


@kernel
def _compare_rows(
    start: int,
    stop: int,
    x: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    gradient: np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Fill these rows of `gradient`, and return their share of the loss, sums and counts."""
    sums, counts = np.zeros(centers.shape, x.dtype), np.zeros(len(centers), np.int64)
    labelled = _count_labelled(labels, len(centers))
    scale = x.dtype.type(2 / max(labelled, 1))
    squares = np.nan if labelled < 0 else 0.0
    for row in range(start, stop):
        label = labels[row]
        if labelled < 0 or label < 0:
            gradient[row] = 0
            continue
        distance = x.dtype.type(0)
        for column in range(x.shape[1]):
            offset = x[row, column] - centers[label, column]
            distance += offset * offset
            sums[label, column] += offset
            gradient[row, column] = scale * offset
        squares += distance
        counts[label] += 1
    return squares / max(labelled, 1), sums, counts


@kernel
def _move(centers: np.ndarray, sums: np.ndarray, counts: np.ndarray, alpha: float) -> None:
    for label in range(len(centers)):
        rate = centers.dtype.type(alpha / (1 + counts[label]))
        for column in range(centers.shape[1]):
            step = rate * sums[label, column]
            if np.isfinite(step):
                centers[label, column] += step


def forward(
    x: Tensor, labels: Tensor, centers: Tensor, alpha: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the loss, its gradient, the class sums and the counts; then move the centres."""
    # A typical batch takes the kernel 5 microseconds, and so do two calls into torch.
    dtype, table = centers.dtype, centers.numpy()
    rows = np.ascontiguousarray((x if x.dtype == dtype else x.to(dtype)).numpy())
    gradient = empty(rows.shape, dtype)
    arrays = rows, np.ascontiguousarray(labels.numpy()), table, gradient.numpy()
    grain = -(-_VALUES_PER_THREAD // rows.shape[1])
    (loss, sums, counts), *others = run_parallel(_compare_rows, len(rows), *arrays, grain=grain)
    for more_loss, more_sums, more_counts in others:
        loss, sums, counts = loss + more_loss, sums + more_sums, counts + more_counts
    if alpha:
        _move(table, sums, counts, alpha)
    tensor = torch.from_numpy
    return tensor(np.array(loss, rows.dtype)), gradient, tensor(sums), tensor(counts)
