"""What the estimators share: input checks, rows grouped by domain, and metadata routing."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fastser.errors import InputError
from fastser.ops.arrays import (
    Array,
    current_device,
    is_cupy,
    is_tensor,
    namespace,
    take_rows,
    to_numpy,
)


class ScoringClassifier(ClassifierMixin):
    """A classifier whose answers all follow from `_class_scores`."""

    classes_: np.ndarray

    def decision_function(self, X: Array) -> np.ndarray:
        """Score target rows: (rows, classes), or (rows,) for the second of two classes."""
        check_is_fitted(self, "classes_")
        scores = self._class_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Array) -> np.ndarray:
        """Label target rows, each on its own."""
        check_is_fitted(self, "classes_")
        return self.classes_[self._class_scores(X).argmax(axis=1)]

    def _class_scores(self, X: Array) -> np.ndarray:
        """Check X, and return (rows, classes)."""
        raise NotImplementedError


class DomainEstimator(BaseEstimator):
    """An estimator whose rows fall into domains: `sources_` in rising order, then the target."""

    # In a pipeline, rows that silently lost their domain would be taken for the target's.
    __metadata_request__fit: ClassVar = {"sample_domain": True}

    sources_: np.ndarray

    def _start_fit(self, X: Array, sample_domain: Array | None) -> tuple[Array, list[np.ndarray]]:
        """Set `sources_`. Return the checked rows and each domain's row numbers."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)  # Or a failed fit would leave old maps under new source numbers.
        rows = self._check_rows(X, reset=True)
        domain = check_domains(sample_domain, rows.shape[0])
        self.sources_ = np.unique(domain[domain >= 0])
        return rows, self._group(domain)

    def _require_both_sides(self, domains: Sequence[np.ndarray]) -> None:
        name, found = type(self).__name__, f"X's {sum(map(len, domains))} sample(s) hold none"
        if len(domains) == 1:
            raise InputError(f"{name} needs source rows, with sample_domain >= 0; {found}")
        if len(domains[-1]) == 0:
            raise InputError(f"{name} needs target rows, with sample_domain < 0; {found}")

    def _require_two_rows(self, domains: Sequence[np.ndarray]) -> None:
        for v, numbers in enumerate(domains):
            if len(numbers) == 1:
                raise InputError(f"{self._describe(v)} has 1 sample, too few to show its spread")

    def _describe(self, domain: int) -> str:
        return f"source {self.sources_[domain]}" if domain < len(self.sources_) else "the target"

    def _group(self, domain: np.ndarray) -> list[np.ndarray]:
        unknown = np.setdiff1d(domain[domain >= 0], self.sources_)
        if len(unknown):
            raise InputError(
                f"sample_domain names source {unknown[0]}, but {type(self).__name__} was fitted "
                f"on sources {self.sources_.tolist()}; the target's number is negative"
            )
        masks = [*(domain == source for source in self.sources_), domain < 0]
        return [np.flatnonzero(mask) for mask in masks]

    def _check_rows(self, X: Array, reset: bool) -> Array:
        """X as a finite float32 or float64 matrix, left on its device."""
        X = _from_tensor(X) if is_tensor(X) else X
        try:
            if not _is_device_array(X):
                X = validate_data(
                    self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite=False
                )
            elif X.ndim == 2 and X.size:
                validate_data(self, X, reset=reset, skip_check_array=True)
            else:
                raise ValueError(f"expected (rows, features), got shape {X.shape}")
        except ValueError as error:
            raise InputError(f"X: {error}") from error

        xp = namespace(X)
        with current_device(X):
            X = X if X.dtype == xp.float32 else xp.astype(X, xp.float64, copy=False)
            finite = to_numpy(xp.all(xp.isfinite(X), axis=1))
        if not finite.all():
            raise InputError(f"X has NaN or infinity, first in row {finite.argmin()}")
        return X

    def _source_labels(self, y: Any, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's class as a number, -1 on the `target`'s rows; and the classes, sorted."""
        name = type(self).__name__
        if y is None:
            raise InputError(f"{name} requires y to be passed, but the target y is None")
        y = on_host(y)
        if y.shape != target.shape:
            raise InputError(f"y has shape {y.shape}, but X has {len(target)} rows")
        labels = np.full(len(y), -1)
        labels[~target], classes = pd.factorize(y[~target], sort=True)
        if (missing := (labels < 0) & ~target).any():
            raise InputError(f"y has no label in row {missing.argmax()}, which is a source's")
        return labels, classes


class DomainTransformer(TransformerMixin, DomainEstimator):
    """A transformer with a map for each domain."""

    __metadata_request__transform: ClassVar = {"sample_domain": True}

    def transform(self, X: Array, sample_domain: Array | None = None) -> Array:
        """Map each row of X (rows, features) as its domain's; by default, as the target's."""
        check_is_fitted(self)
        rows = self._check_rows(X, reset=False)
        domains = self._group(check_domains(sample_domain, rows.shape[0]))
        present = [(v, numbers) for v, numbers in enumerate(domains) if len(numbers)]
        with current_device(rows):
            if len(present) == 1:
                result = self._map(rows, present[0][0])
            else:
                parts = [self._map(take_rows(rows, numbers), v) for v, numbers in present]
                order = np.argsort(np.concatenate(domains))
                result = take_rows(namespace(rows).concat(parts), order)
            if is_tensor(X) and X.is_cuda:
                import torch

                return torch.from_dlpack(result).to(X.device)
        return result

    def fit_transform(self, X: Array, y: Any = None, sample_domain: Array | None = None) -> Array:
        """Fit, then map each row as its own domain's."""
        return self.fit(X, y, sample_domain).transform(X, sample_domain)

    def _map(self, rows: Array, domain: int) -> Array:
        """Transform rows of the source at this position in `sources_`; one past it, the target."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def check_count(name: str, value: object, features: int | None = None) -> None:
    """`value` must be a positive whole number, and at most `features` if that is given."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}")
    if features is not None and int(value) > features:
        raise InputError(f"{name}={value} is more than X's {features} feature(s)")


def check_number(name: str, value: object, minimum: float = 0, maximum: float = 1e12) -> None:
    if not isinstance(value, Real) or not minimum <= float(value) <= maximum:
        raise InputError(f"{name} must be a number from {minimum:g} to {maximum:g}, not {value!r}")


def check_domains(sample_domain: Array | None, rows: int) -> np.ndarray:
    """`sample_domain` as (rows,) integers on the host. None is the target, for every row."""
    if sample_domain is None:
        return np.full(rows, -1)
    domain = on_host(sample_domain)
    domain = np.full(rows, domain) if domain.ndim == 0 else domain
    if domain.shape != (rows,):
        raise InputError(f"sample_domain has shape {domain.shape}, but X has {rows} rows")
    whole = domain.dtype.kind == "f" and np.isfinite(domain).all() and (domain % 1 == 0).all()
    if domain.dtype.kind not in "iu" and not whole:
        raise InputError(
            "sample_domain must hold whole numbers: 0 or more for a source, negative for the target"
        )
    return domain.astype(np.int64)


def on_host(values: Any) -> np.ndarray:
    """A list, series, tensor or array from any device as a NumPy array."""
    if is_tensor(values):
        return values.numpy(force=True)
    return to_numpy(values) if _is_device_array(values) else np.asarray(values)


def unit_rows(rows: Array) -> Array:
    """Each row at length 1, or left at zero."""
    xp = namespace(rows)
    lengths = xp.sqrt(xp.sum(rows * rows, axis=1, keepdims=True))
    return rows / xp.where(lengths > 0, lengths, xp.ones_like(lengths))


def _is_device_array(X: object) -> bool:
    return is_cupy(X) or (
        hasattr(X, "__array_namespace__") and not isinstance(X, np.ndarray | np.generic)
    )


def _from_tensor(X: Any) -> Array:
    """A CUDA tensor as a CuPy view, if CuPy is installed; otherwise a NumPy array."""
    from fastser.ops.dispatch import backend_obstacle

    X = X.detach() if X.element_size() >= 4 else X.detach().float()
    if backend_obstacle("cupy", X.device.type):
        return X.numpy(force=True)
    import cupy

    with cupy.cuda.Device(X.device.index):
        return cupy.from_dlpack(X)
