"""Center loss in Numba.

N rows, D columns, C classes. x is (N, D), the labels (N,) and the centres (C, D). Each pass reads
x once. Every thread keeps class sums of its own, so threads stop paying when C approaches N.
"""

import numpy as np
import torch
from torch import Tensor

from fastser.kernels.numba.arrays import as_array, empty
from fastser.kernels.numba.jit import kernel
from fastser.kernels.numba.threads import run_parallel

_VALUES_PER_THREAD = 1 << 18


@kernel
def _count_labels(labels: np.ndarray, counts: np.ndarray) -> bool:
    """Fill `counts`, or leave them zero and return False if a label is out of range."""
    for label in labels:
        if label < -1 or label >= len(counts):
            counts[:] = 0
            return False
        if label >= 0:
            counts[label] += 1
    return True


@kernel
def _sum_offsets(
    start: int, stop: int, x: np.ndarray, labels: np.ndarray, centers: np.ndarray
) -> tuple[float, np.ndarray]:
    sums = np.zeros_like(centers)
    squares = 0.0
    for row in range(start, stop):
        label = labels[row]
        if 0 <= label < len(centers):
            distance = x.dtype.type(0)
            for column in range(x.shape[1]):
                offset = x[row, column] - centers[label, column]
                sums[label, column] += offset
                distance += offset * offset
            squares += distance
    return squares, sums


@kernel
def _finish(
    squares: float, sums: np.ndarray, labels: np.ndarray, centers: np.ndarray, alpha: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    previous = centers.copy()
    counts = np.zeros(len(centers), np.int64)
    loss = np.empty((), centers.dtype)
    if _count_labels(labels, counts):
        loss[()] = squares / max(counts.sum(), 1)
    else:
        loss[()] = np.nan
        sums[:] = 0
    if alpha != 0:
        for label in range(len(centers)):
            rate = centers.dtype.type(alpha / (1 + counts[label]))
            for column in range(centers.shape[1]):
                step = rate * sums[label, column]
                centers[label, column] += step if np.isfinite(step) else centers.dtype.type(0)
    return loss, previous, counts


@kernel
def _backward_rows(
    start: int,
    stop: int,
    grad_loss: float,
    x: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    counts: np.ndarray,
    grad_x: np.ndarray,
) -> None:
    labelled = counts.sum()
    scale = x.dtype.type(2 * grad_loss / max(labelled, 1))
    for row in range(start, stop):
        label = labels[row]
        if labelled and 0 <= label < len(centers):
            for column in range(x.shape[1]):
                grad_x[row, column] = scale * (x[row, column] - centers[label, column])
        else:
            for column in range(x.shape[1]):
                grad_x[row, column] = 0


def _grain(x: Tensor) -> int:
    return -(-_VALUES_PER_THREAD // x.shape[1])


def forward(
    x: Tensor, labels: Tensor, centers: Tensor, alpha: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the loss, the class sums and counts, and the centres as they were before moving."""
    rows, classes, table = as_array(x.to(centers.dtype)), as_array(labels), as_array(centers)
    (squares, sums), *others = run_parallel(
        _sum_offsets, len(rows), rows, classes, table, grain=_grain(x)
    )
    for more_squares, more_sums in others:
        squares += more_squares
        sums += more_sums
    loss, previous, counts = _finish(squares, sums, classes, table, alpha)
    tensor = torch.from_numpy
    return tensor(loss), tensor(sums), tensor(counts), tensor(previous)


def backward(
    grad_loss: Tensor, x: Tensor, labels: Tensor, centers: Tensor, counts: Tensor
) -> Tensor:
    """Return the gradient of x, given the centres and counts that `forward` returned."""
    grad_x = empty(x.shape, centers.dtype)
    arrays = map(as_array, (x.to(centers.dtype), labels, centers, counts, grad_x))
    run_parallel(_backward_rows, x.shape[0], grad_loss.item(), *arrays, grain=_grain(x))
    return grad_x.to(x.dtype)
