"""From rows to fitted factors: the choice of back end and precision, and when to stop."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from fastser.errors import BackendError
from fastser.ops.arrays import Array, asarray_like, current_device, is_cupy, namespace, to_numpy
from fastser.ops.mutcl.descent import descend
from fastser.ops.mutcl.objective import Penalties, evaluate
from fastser.ops.mutcl.preconditioner import Preconditioner
from fastser.ops.mutcl.scatters import Scatters
from fastser.ops.mutcl.stiefel import polar

# float32 is tried where it saves time and can resolve the gains near `tol`. Its objective is good
# to about 1e-6, absolutely, so a result with a very small objective is not trusted.
_SINGLE_FROM_FEATURES = 256
_SINGLE_FROM_TOL = 1e-3
_SINGLE_FROM_OBJECTIVE = 1e-2
# The ties multiply the factors' rounding into the gradient: on an H100, by 5e-6 per unit of beta.
_SINGLE_UP_TO_TIE = 10.0

# One dominant direction, such as a mean left in, makes any gradient look small beside the data's
# pull. So the descent also goes on while a step gains more than this times `tol` of the objective.
_GAIN_PER_TOL = 1 / 30


class Solution(NamedTuple):
    """On the host, in float64."""

    projections: np.ndarray  # (m + 1, d, k)
    reconstructions: np.ndarray  # (m + 1, d, k)
    source_weights: np.ndarray  # (m,)
    objective_history: np.ndarray  # At the start and after each iteration.
    projected_gradient: float


class Solver:
    """Solves MUTCL on one set of rows for any k and penalties, reusing its scatters."""

    def __init__(
        self, X: Array, domains: Sequence[np.ndarray], normalize: bool, device: str
    ) -> None:
        """X (rows, d) is finite; `domains` holds each domain's row numbers, the target's last.

        No domain may be all zeros. `device` is "cpu", "cuda" or "cuda:<number>".
        """
        self._X, self._domains, self._normalize, self._device = X, domains, normalize, device
        self._scatters: dict[Any, Scatters] = {}

    def solve(self, k: int, penalties: Penalties, max_iter: int, tol: float) -> Solution:
        """Iterate until the projected gradient is at most `tol`, or `max_iter` times."""
        if self._uses_reference():
            return self._sweep(k, penalties, max_iter, tol)
        self._X = _move(self._X, self._device)
        xp = namespace(self._X)
        with current_device(self._X):
            wide = self._X.shape[1] >= _SINGLE_FROM_FEATURES
            loose = max(penalties.beta, penalties.lam) <= _SINGLE_UP_TO_TIE
            if wide and loose and self._normalize and tol >= _SINGLE_FROM_TOL:
                solution = self._descend(xp.float32, k, penalties, max_iter, tol)
                history = solution.objective_history
                stalled = solution.projected_gradient > tol and len(history) <= max_iter
                if not stalled and history[-1] >= _SINGLE_FROM_OBJECTIVE:
                    return solution
            return self._descend(xp.float64, k, penalties, max_iter, tol)

    def _descend(
        self, dtype: Any, k: int, penalties: Penalties, max_iter: int, tol: float
    ) -> Solution:
        xp = namespace(self._X)
        if dtype not in self._scatters:
            self._scatters[dtype] = Scatters(self._X, self._domains, self._normalize, dtype)
        scatters = self._scatters[dtype]

        leading_axes = asarray_like(np.eye(k, self._X.shape[1]), scatters.basis)
        points = descend(
            partial(evaluate, scatters, penalties),
            Preconditioner(scatters, penalties, k),
            evaluate(scatters, penalties, xp.tile(leading_axes, (len(self._domains), 2, 1, 1)), k),
            resolution=float(xp.finfo(dtype).eps) * scatters.traces.max(),
        )
        history: list[float] = []
        for point in islice(points, max_iter + 1):
            gain = history[-1] - point.value if history else np.inf
            history.append(point.value)
            if point.residual <= tol and gain <= _GAIN_PER_TOL * tol * point.value:
                break

        rows = xp.reshape(point.factors, (-1, self._X.shape[1])) @ scatters.basis
        factors = to_numpy(polar(xp.astype(xp.reshape(rows, point.factors.shape), xp.float64)))
        P, Q = (np.ascontiguousarray(factors[:, which].swapaxes(1, 2)) for which in range(2))
        return Solution(P, Q, point.source_weights, np.array(history), point.residual)

    def _uses_reference(self) -> bool:
        import torch

        from fastser.ops.dispatch import choose_backend

        return choose_backend("MUTCL", torch.device(self._device), ("numba", "cupy")) == "reference"

    def _sweep(self, k: int, penalties: Penalties, max_iter: int, tol: float) -> Solution:
        import torch

        from fastser.reference import mutcl as reference

        if self._device != "cpu" and not torch.cuda.is_available():
            raise BackendError(f"MUTCL cannot run on {self._device}: PyTorch finds no CUDA device")
        X = to_numpy(self._X)
        domains = [torch.tensor(X[rows], device=self._device).double() for rows in self._domains]
        S = reference.scatters(domains, self._normalize)
        P, Q, alpha, history = reference.mutcl(S, k, *penalties, max_iter, tol)
        residual = reference.projected_gradient(S, P, Q, alpha, penalties.beta, penalties.lam)
        P, Q, alpha = P.cpu(), Q.cpu(), alpha.cpu()
        return Solution(P.numpy(), Q.numpy(), alpha.numpy(), np.array(history), residual)


def _move(X: Array, device: str) -> Array:
    """X as a CuPy array on a CUDA `device`; anywhere else, CuPy input comes to the host."""
    kind, _, number = device.partition(":")
    if kind != "cuda":
        return to_numpy(X) if is_cupy(X) else X
    import cupy

    if not cupy.cuda.is_available():
        raise BackendError(f"MUTCL cannot run on {device}: CuPy finds no CUDA device")
    with cupy.cuda.Device(int(number) if number else None):
        return cupy.asarray(X)
