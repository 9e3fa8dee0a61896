"""Geometry of batches of (k, d) matrices with orthonormal rows."""

import numpy as np

from fastser.ops.arrays import Array, asarray_like, namespace, transposed

# Enough for singular values within a factor of about 30, which the Gram matrix still resolves.
_NEWTON_SCHULZ_STEPS = 14


def inner(a: Array, b: Array) -> float:
    xp = namespace(a)
    return float(xp.reshape(a, (-1,)) @ xp.reshape(b, (-1,)))


def project_to_tangent(factors: Array, direction: Array) -> Array:
    """`direction` less the part that would change the rows' lengths and angles, in place."""
    overlap = direction @ transposed(factors)
    direction -= ((overlap + transposed(overlap)) / 2) @ factors
    return direction


def polar(matrices: Array) -> Array | None:
    """The nearest matrices with orthonormal rows, or None if one is close to losing rank.

    Newton-Schulz steps on the k x k Gram matrices: only the first and last products see d.
    """
    xp = namespace(matrices)
    identity = asarray_like(np.eye(matrices.shape[-2]), matrices)
    gram = matrices @ transposed(matrices)
    # The steps converge for eigenvalues below 3; the largest row sum bounds them.
    shrink = min(1.0, 2.5 / float(xp.max(xp.sum(xp.abs(gram), axis=-1))))
    correction, defect = shrink**0.5 * identity, identity - shrink * gram
    for _ in range(_NEWTON_SCHULZ_STEPS):
        correction = (identity + defect / 2) @ correction
        # That step has squared the defect.
        if float(xp.max(xp.sum(defect * defect, axis=-1))) < xp.finfo(gram.dtype).eps:
            return correction @ matrices
        defect = identity - correction @ gram @ transposed(correction)
    return None
