"""The domains' scatter matrices, in the eigenbasis of their pooled scatter."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.linalg

from fastser.ops.arrays import Array, asarray_like, namespace, take_rows
from fastser.ops.blas import serial_blas

_SAFE_PEAKS = 1e-6, 1e6  # Between them, float32 holds every square that matters, and their sums.
_STRIPS = 4
# Up to this size, threads gain less than SciPy's idle ones then take from NumPy's products.
_SERIAL_FEATURES = 2048


class Scatters:
    """S_v = X_v' X_v for each domain: all that MUTCL needs of the rows.

    They are held in the eigenbasis of S_t + mean(S_v). There the start is the first k axes and the
    objective's curvature is nearly diagonal. Nothing here depends on k or the penalties.

    Attributes:
        basis: (d, d), the eigenvectors as rows, the leading one first.
        spectrum: (d,), their eigenvalues.
        traces: (m + 1,) on the host; all 1 under `normalize`.
        shares: (m + 1,) on the host, each domain's part of the pooled scatter's trace.
    """

    def __init__(
        self, X: Array, domains: Sequence[np.ndarray], normalize: bool, dtype: Any
    ) -> None:
        """X is (rows, d); `domains` holds each domain's row numbers, the target's last."""
        xp = namespace(X)
        # Two products with the rows are cheaper than one with the scatter below d / 2 rows.
        self._thin = [2 * len(rows) < X.shape[1] for rows in domains]
        held, traces = [], []
        for rows, thin in zip(domains, self._thin, strict=True):
            block, scale = _scaled_rows(X, rows, dtype)
            matrix = block if thin else block.T @ block
            squares = block * block if thin else xp.reshape(matrix, (-1,))[:: X.shape[1] + 1]
            trace = float(xp.sum(squares))
            held.append(matrix / (trace**0.5 if thin else trace))
            traces.append(1.0 if normalize else scale**2 * trace)
        self.traces = np.array(traces)
        self.shares = np.append(self.traces[:-1] / (len(domains) - 1), self.traces[-1])

        pooled = sum(
            share * (matrix.T @ matrix if thin else matrix)
            for share, matrix, thin in zip(self.shares.tolist(), held, self._thin, strict=True)
        )
        values, vectors = _eigh(pooled)
        self.spectrum = xp.flip(values)
        self.basis = xp.astype(xp.flip(vectors.T, axis=0), vectors.dtype, copy=True)
        # The pooled scatter is diagonal here, so its largest part is what the others leave of it.
        implied = None if any(self._thin) else int(self.shares.argmax())
        for v, thin in enumerate(self._thin):
            if v != implied:
                held[v] = held[v] @ self.basis.T if thin else _rotated(held[v], self.basis)
        if implied is not None:
            held[implied] = asarray_like(np.eye(X.shape[1], dtype=np.float32), pooled)
            held[implied] *= self.spectrum / float(self.shares[implied])
            for v in sorted(set(range(len(held))) - {implied}):
                held[implied] -= float(self.shares[v] / self.shares[implied]) * held[v]
        self._held = held

    def multiply(self, factors: Array, axes: int | None = None) -> Array:
        """Each domain's (2, k, d) factors times its scatter divided by its trace.

        Only their first `axes` columns are read.
        """
        xp = namespace(factors)
        stacked = xp.reshape(factors, (factors.shape[0], -1, factors.shape[-1]))
        products = xp.empty_like(stacked)
        for v, (matrix, thin) in enumerate(zip(self._held, self._thin, strict=True)):
            rows = stacked[v, :, :axes]
            products[v, ...] = (
                rows @ matrix[:, :axes].T @ matrix if thin else rows @ matrix[:axes, :]
            )
        return xp.reshape(products, factors.shape)


def _scaled_rows(X: Array, rows: np.ndarray, dtype: Any) -> tuple[Array, float]:
    """Those rows, perhaps not copied, over a scale that keeps their squares in range; and it."""
    xp, first, count = namespace(X), int(rows[0]), len(rows)
    dense = isinstance(X, np.ndarray) and X.flags.forc  # BLAS needs that of a view.
    adjacent = dense and np.array_equal(rows, np.arange(first, first + count))
    block = X[first : first + count, ...] if adjacent else take_rows(X, rows)
    peak = max(float(xp.max(block)), -float(xp.min(block)))
    if _SAFE_PEAKS[0] < peak < _SAFE_PEAKS[1]:
        return xp.astype(block, dtype, copy=False), 1.0
    block = xp.astype(block, xp.result_type(block.dtype, dtype), copy=False)
    return xp.astype(block / peak, dtype, copy=False), peak


def _rotated(scatter: Array, basis: Array) -> Array:
    """`basis @ scatter @ basis.T`, in `scatter`'s place. What lies above the diagonal is copied."""
    half = basis @ scatter
    edges = np.linspace(0, basis.shape[0], _STRIPS + 1).astype(int).tolist()
    for start, end in pairwise(edges):
        strip = half[start:end, ...] @ basis[:end, ...].T
        scatter[:end, start:end], scatter[start:end, :end] = strip.T, strip
    return scatter


def _eigh(matrix: Array) -> tuple[Array, Array]:
    if not isinstance(matrix, np.ndarray):
        return namespace(matrix).linalg.eigh(matrix)
    # NumPy's own would work in float64, at twice the cost.
    with serial_blas() if len(matrix) <= _SERIAL_FEATURES else nullcontext():
        return scipy.linalg.eigh(matrix.T, driver="evd", overwrite_a=True, check_finite=False)
