"""MUTCL's objective and its gradient, with the source weights always at their optimum."""

from typing import NamedTuple

import numpy as np

from fastser.ops.arrays import Array, asarray_like, namespace, to_numpy
from fastser.ops.mutcl.scatters import Scatters
from fastser.ops.mutcl.stiefel import inner, project_to_tangent


class Penalties(NamedTuple):
    beta: float
    lam: float
    gamma: float


class Point(NamedTuple):
    """Factors with what the objective says of them."""

    factors: Array
    value: float
    gradient: Array  # Half of it, projected onto the constraints.
    residual: float  # Its norm over that of the data's pull on Q: what `tol` bounds.
    source_weights: np.ndarray


def evaluate(
    scatters: Scatters, penalties: Penalties, factors: Array, axes: int | None = None
) -> Point:
    """With `axes`, the factors lie within that many leading axes."""
    xp = namespace(factors)
    products = scatters.multiply(factors, axes)
    SP, SQ = products[:, 0, ...], products[:, 1, ...]
    terms = xp.sum(factors * SP[:, None, ...], axis=-1)
    PSP, QSP = to_numpy(terms).sum(axis=-1, dtype=np.float64).T
    errors = scatters.traces * (1 - 2 * QSP + PSP)
    alpha = source_weights(errors[:-1], penalties.gamma)
    weights = np.append(alpha, 1)

    offsets = factors[:-1, ...] - factors[-1, ...]
    springs = offsets * asarray_like(np.array(penalties[:2], float)[:, None, None], factors)
    value = float(weights @ errors + penalties.gamma * alpha @ alpha) + inner(springs, offsets)

    products *= asarray_like((weights * scatters.traces)[:, None, None, None], factors)
    SP, SQ = products[:, 0, ...], products[:, 1, ...]
    by_domain = [SP[v, ...] for v in range(len(weights))]
    pull = sum(map(inner, by_domain, by_domain)) ** 0.5
    gradient = products
    gradient[:, 0, ...], gradient[:, 1, ...] = SP - SQ, -SP
    gradient[:-1, ...] += springs
    gradient[-1, ...] -= xp.sum(springs, axis=0)
    gradient = project_to_tangent(factors, gradient)
    return Point(factors, value, gradient, inner(gradient, gradient) ** 0.5 / pull, alpha)


def source_weights(errors: np.ndarray, gamma: float) -> np.ndarray:
    """The point of the simplex that minimises alpha . errors + gamma ||alpha||^2."""
    if gamma == 0:
        return np.eye(len(errors))[errors.argmin()]
    point = (errors.min() - errors) / (2 * gamma)
    shifts = (np.sort(point)[::-1].cumsum() - 1) / np.arange(1, len(point) + 1)
    return np.maximum(point - shifts.max(), 0)
