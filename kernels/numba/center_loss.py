"""Center loss in Numba.

N rows, D columns, C classes. x is (N, D), the labels (N,) and the centres (C, D). One pass over x
gives the loss, its gradient and the class sums. Every thread keeps sums of its own, so threads stop
paying when C approaches N.
"""

from functools import reduce
from operator import add

import numpy as np
import torch
from torch import Tensor

from fastser.kernels.numba import scratch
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
    sums, counts = scratch.zeros(centers.shape, x.dtype), scratch.zeros(len(centers), np.int64)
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


@kernel
def _compare_and_move(
    x: np.ndarray, labels: np.ndarray, centers: np.ndarray, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """A small batch in one call: its arithmetic takes no longer than two trips through Python."""
    total, gradient = scratch.empty((), x.dtype), scratch.empty(x.shape, x.dtype)
    loss, sums, counts = _compare_rows(np.int64(0), len(x), x, labels, centers, gradient)
    _move(centers, sums, counts, alpha)
    total[()] = loss
    return total, gradient


def forward(x: Tensor, labels: Tensor, centers: Tensor, alpha: float) -> list[Tensor]:
    """The loss and its gradient. The class sums and counts are applied, or for alpha 0 follow."""
    table = centers.numpy()
    rows = np.ascontiguousarray((x if x.dtype == centers.dtype else x.to(centers.dtype)).numpy())
    classes = np.ascontiguousarray(labels.numpy())
    if alpha and rows.size < _VALUES_PER_THREAD:
        loss, gradient = _compare_and_move(rows, classes, table, alpha)
        return [torch.from_numpy(loss), torch.from_numpy(gradient)]

    gradient, grain = empty(x.shape, centers.dtype), -(-_VALUES_PER_THREAD // rows.shape[1])
    arrays = rows, classes, table, gradient.numpy()
    shares = run_parallel(_compare_rows, len(rows), *arrays, grain=grain)
    loss, sums, counts = (np.asarray(reduce(add, parts)) for parts in zip(*shares, strict=True))
    results = [torch.from_numpy(loss.astype(rows.dtype)), gradient]
    if not alpha:
        return [*results, torch.from_numpy(sums), torch.from_numpy(counts)]
    _move(table, sums, counts, alpha)
    return results


def backward(gradient: Tensor, grad_loss: Tensor) -> Tensor:
    """Their product. Left to torch, a large one would spend most of its time in page faults."""
    if gradient.numel() < _VALUES_PER_THREAD:
        return gradient * grad_loss
    return torch.mul(gradient, grad_loss, out=empty(gradient.shape, gradient.dtype))
