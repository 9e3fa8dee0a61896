"""Principal components of all domains pooled: the baseline that aligns nothing."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from fastser.adapt.base import DomainTransformer, check_count, on_host
from fastser.errors import InputError
from fastser.ops.arrays import Array, asarray_like


class PCA(ClassNamePrefixFeaturesOutMixin, DomainTransformer):
    """Centre, then project on the leading eigenvectors of the pooled covariance.

    Attributes:
        mean_: (features,).
        components_: (n_components, features), orthonormal, the leading one first.
    """

    def __init__(self, n_components: int = 100) -> None:
        self.n_components = n_components

    def fit(self, X: Array, y: Any = None, sample_domain: Array | None = None) -> Self:
        """Learn from all rows of X (rows, features) alike. `y` is ignored."""
        X, _ = self._start_fit(X, sample_domain)
        check_count("n_components", self.n_components, X.shape[1])
        X = on_host(X).astype(np.float64)
        self.mean_ = X.mean(axis=0)
        _, axes = principal_axes(X - self.mean_, at_least=self.n_components)
        self.components_ = fix_signs(axes[: self.n_components])
        return self

    def _map(self, rows: Array, domain: int) -> Array:
        return (rows - asarray_like(self.mean_, rows)) @ asarray_like(self.components_.T, rows)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)


def principal_axes(centred: np.ndarray, at_least: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The nonzero eigenvalues of X'X, falling, and their eigenvectors as (rank, features) rows."""
    wide = len(centred) < centred.shape[1]
    gram = centred @ centred.T if wide else centred.T @ centred
    values, vectors = np.linalg.eigh(gram)
    kept = np.flatnonzero(values > values[-1] * max(centred.shape) * np.finfo(float).eps)[::-1]
    if len(kept) < at_least:
        raise InputError(
            f"n_components={at_least}, but X's {len(centred)} sample(s) of {centred.shape[1]} "
            f"feature(s) vary in only {len(kept)} direction(s)"
        )
    values, axes = values[kept], vectors.T[kept]
    return values, axes @ centred / np.sqrt(values)[:, None] if wide else axes


def fix_signs(components: np.ndarray) -> np.ndarray:
    """Make each row's largest entry positive, so that results agree between machines."""
    peaks = np.take_along_axis(components, np.abs(components).argmax(axis=1)[:, None], axis=1)
    return components * np.sign(peaks)
