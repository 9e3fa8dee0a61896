"""Standardisation with a mean and deviation for each domain."""

from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from fastser.adapt.base import DomainTransformer
from fastser.ops.arrays import Array, asarray_like, current_device, namespace, take_rows, to_numpy


class DomainScaler(OneToOneFeatureMixin, DomainTransformer):
    """Give every feature zero mean and unit variance within each domain.

    If `fit` sees no target rows, the target is scaled by the pooled sources. A feature that is
    constant within a domain is divided by its deviation over all rows, or by 1 if it has none.

    Attributes:
        sources_: (sources,), their numbers in rising order.
        mean_, scale_: (sources + 1, features), the target last.
    """

    def fit(self, X: Array, y: Any = None, sample_domain: Array | None = None) -> Self:
        """Measure each domain of X (rows, features). `y` is ignored."""
        X, domains = self._start_fit(X, sample_domain)
        self._require_two_rows(domains)
        present = [rows for rows in domains if len(rows)]
        with current_device(X):
            means, variances = np.stack([_moments(take_rows(X, rows)) for rows in present], axis=1)

        counts = [len(rows) for rows in present]
        pooled_mean = np.average(means, axis=0, weights=counts)
        pooled_variance = np.average(variances + (means - pooled_mean) ** 2, axis=0, weights=counts)
        if len(present) < len(domains):
            means, variances = (
                np.vstack([means, pooled_mean]),
                np.vstack([variances, pooled_variance]),
            )

        eps = float(namespace(X).finfo(X.dtype).eps)
        self.mean_ = means
        pooled_scale = _deviation(pooled_mean, pooled_variance, eps, otherwise=1.0)
        self.scale_ = _deviation(means, variances, eps, otherwise=pooled_scale)
        return self

    def _map(self, rows: Array, domain: int) -> Array:
        scaled = rows - asarray_like(self.mean_[domain], rows)
        scaled /= asarray_like(self.scale_[domain], rows)
        return scaled


def _moments(rows: Array) -> np.ndarray:
    """(2, features): the mean and the variance, which is exactly 0 for a constant feature."""
    xp = namespace(rows)
    rows = xp.astype(rows, xp.float64, copy=False)
    offsets = rows - rows[0, :]
    return to_numpy(xp.stack([rows[0, :] + xp.mean(offsets, axis=0), xp.var(offsets, axis=0)]))


def _deviation(
    mean: np.ndarray, variance: np.ndarray, eps: float, otherwise: np.ndarray | float
) -> np.ndarray:
    """The standard deviation, or `otherwise` where it is no more than rounding."""
    deviation = np.sqrt(variance)
    return np.where(deviation > 4 * eps * np.abs(mean), deviation, otherwise)
