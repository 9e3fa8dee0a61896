"""The product of a banded matrix, such as a filter bank, with `LANES` frames at once."""

from typing import NamedTuple

import numpy as np

from fastser.kernels.numba.jit import inline
from fastser.kernels.numba.simd import load, splat, store

_TAPS = 4  # Columns taken per step, each with its own sum: one chain would wait on itself.


class Banded(NamedTuple):
    """Step k puts `weights[k]` on the columns from `columns[k]` on; row r ends at `ends[r]`."""

    weights: np.ndarray
    columns: np.ndarray
    ends: np.ndarray


def pack_banded(matrix: np.ndarray, negligible: float = 0.0) -> Banded:
    """Keep of each row the stretch that holds its weights above `negligible`."""
    weights, columns, ends = [], [], []
    for row in matrix:
        first, last = np.flatnonzero(abs(row) > negligible)[[0, -1]]
        length = ((last - first) // _TAPS + 1) * _TAPS
        first = min(first, len(row) - length)
        weights.append(row[first : first + length])
        columns += range(first, first + length, _TAPS)
        ends.append(len(columns))
    return Banded(
        np.concatenate(weights, dtype=np.float32).reshape(-1, _TAPS),
        np.array(columns, np.int64),
        np.array(ends, np.int64),
    )


@inline
def multiply_banded(matrix: Banded, rows: np.ndarray, product: np.ndarray) -> None:
    """`matrix @ rows` into the first rows of `product`; both are (n, LANES)."""
    weights, columns, ends = matrix
    step = np.uint64(0)
    for row in range(ends.shape[0]):
        a = b = c = d = splat(rows, 0)
        while step < np.uint64(ends[row]):
            column = columns[step]
            a += load(rows, (column, 0)) * weights[step, 0]
            b += load(rows, (column + 1, 0)) * weights[step, 1]
            c += load(rows, (column + 2, 0)) * weights[step, 2]
            d += load(rows, (column + 3, 0)) * weights[step, 3]
            step += np.uint64(1)
        store(product, (row, 0), (a + b) + (c + d))
