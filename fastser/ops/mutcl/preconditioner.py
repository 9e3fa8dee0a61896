"""An approximate inverse of MUTCL's Hessian that costs no matrix product.

Suppose that every domain had the pooled scatter's shape, with eigenvalues s. Then turning component
j towards axis i, by p in a domain's P and by q in its Q, changes that domain's error by

    s_i (p - q)^2 + (s_j - s_i) q^2          outside the leading k axes,
    (s_i + s_j) / 2 (p - q)^2                inside them,

and different (j, i) do not interact. The alignment terms tie each source's (p, q) to the target's,
a star of springs that 2 x 2 blocks solve exactly. This frees the mode that plain sweeps crawl
along: all factors turning together, which no spring resists and only s_j - s_i curves.
"""

from typing import NamedTuple

import numpy as np

from fastser.ops.arrays import Array, asarray_like, namespace
from fastser.ops.mutcl.objective import Penalties
from fastser.ops.mutcl.scatters import Scatters

# The domains do differ, so no curvature is trusted below these shares of s_k and, for P, of s_j.
# Iteration counts barely move within a factor of two of either.
_SHARE_OF_LAST = 0.1
_SHARE_OF_OWN = 0.15
_SHARE_OF_FIRST = 1e-9  # Stands in for the zero eigenvalues of rank-deficient data.


class _Blocks(NamedTuple):
    """A symmetric 2 x 2 matrix over (p, q) for each component and axis."""

    diagonal: Array  # (2, k, d)
    off_diagonal: Array  # (k, d)

    def times(self, vectors: Array) -> Array:
        """(..., 2, k, d) to the same shape."""
        product = self.diagonal * vectors
        product += self.off_diagonal * namespace(vectors).flip(vectors, axis=-3)
        return product

    def inverse(self) -> "_Blocks":
        determinant = self.diagonal[0, ...] * self.diagonal[1, ...] - self.off_diagonal**2
        swapped = namespace(self.diagonal).flip(self.diagonal, axis=0)
        return _Blocks(swapped / determinant, -self.off_diagonal / determinant)


class Preconditioner:
    def __init__(self, scatters: Scatters, penalties: Penalties, k: int) -> None:
        xp = namespace(scatters.spectrum)
        s = xp.maximum(scatters.spectrum, _SHARE_OF_FIRST * scatters.spectrum[0])
        own = s[:k, None]
        outside = asarray_like(1.0 * (np.arange(s.shape[0]) >= k), s)
        coupling = outside * s + (1 - outside) * (own + s) / 2
        turning = outside * own + (1 - outside) * coupling
        diagonal = xp.stack([coupling + _SHARE_OF_OWN * turning, turning])
        diagonal += _SHARE_OF_LAST * s[k - 1]

        m = len(scatters.traces) - 1
        target_share = float(np.clip(scatters.shares[-1] / scatters.shares.sum(), 0.01, 0.99))
        source = _Blocks(diagonal * (1 - target_share) / m, coupling * (target_share - 1) / m)
        self._springs = asarray_like(np.array(penalties[:2], float)[:, None, None], s)
        self._source = _Blocks(source.diagonal + self._springs, source.off_diagonal).inverse()

        # The target feels each source through a spring: C (H + C)^-1 H, for stiffnesses C and H.
        # Its usual form, C - C (H + C)^-1 C, would cancel to noise under a stiff spring.
        give, cross = self._source
        felt = self._springs * (give * source.diagonal + cross * source.off_diagonal)
        felt_off = give[0, ...] * source.off_diagonal + cross * source.diagonal[1, ...]
        self._target = _Blocks(
            target_share * diagonal + m * felt,
            m * penalties.beta * felt_off - target_share * coupling,
        ).inverse()

    def __call__(self, gradient: Array) -> Array:
        """The step that would cancel `gradient` (m + 1, 2, k, d) under the model."""
        xp = namespace(gradient)
        step = self._source.times(gradient)
        load = gradient[-1, ...] + self._springs * xp.sum(step[:-1, ...], axis=0)
        target = self._target.times(load)
        step[:-1, ...] += self._source.times(self._springs * target)
        step[-1, ...] = target
        return step
