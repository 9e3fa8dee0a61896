"""What JTSLR, DLAD and MMFT share: least squares on one-hot labels, with an MMD penalty.

The MMD matrix is E E' for a few columns E, each the gap between a mean of the sources and one of
the target. So a round needs only the problem without it, solved for those columns too.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from fastser.adapt.base import DomainEstimator, ScoringClassifier, check_count, on_host
from fastser.errors import InputError
from fastser.ops.arrays import Array
from fastser.ops.blas import serial_blas


class Solved(NamedTuple):
    """A least-squares solution for each of some columns of wanted scores."""

    coefficients: np.ndarray  # (features or rows, columns)
    scores: np.ndarray  # (rows, columns)


class LeastSquaresClassifier(ScoringClassifier, DomainEstimator):
    """Learns in `max_iter` rounds, guessing the target's labels anew after each."""

    max_iter: int

    def fit(self, X: Array, y: Any, sample_domain: Array | None = None) -> Self:
        """Learn from X (rows, features) and the sources' labels; the target's `y` is never read."""
        X, domains = self._start_fit(X, sample_domain)
        self._require_both_sides(domains)
        check_count("max_iter", self.max_iter)
        y = y if y is None else column_or_1d(on_host(y), warn=True)
        labels, classes = self._source_labels(y, np.isin(np.arange(X.shape[0]), domains[-1]))
        try:
            check_classification_targets(classes.tolist())
        except ValueError as error:
            raise InputError(f"y: {error}") from error
        order, ends = np.concatenate(domains), np.cumsum([len(rows) for rows in domains[:-1]])
        one_hot = np.eye(len(classes))[labels[order[: ends[-1]]]]
        self._learn(on_host(X)[order].astype(np.float64), one_hot, ends)
        self.classes_ = classes
        return self

    def _class_scores(self, X: Array) -> np.ndarray:
        return self._scores(on_host(self._check_rows(X, reset=False)).astype(np.float64))

    def _learn(self, rows: np.ndarray, one_hot: np.ndarray, ends: np.ndarray) -> None:
        """The sources come first, each up to its number in `ends`; `one_hot` has their labels."""
        raise NotImplementedError

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError


def mmd_gaps(source: np.ndarray, target: np.ndarray, weight: float) -> np.ndarray:
    """E (rows, groups), such that E E' is the groups' MMD matrix at a Frobenius norm of `weight`.

    Each argument is (its rows, groups): how far a row belongs to a group. A group that is empty
    on either side is left out.
    """
    shared = source.any(axis=0) & target.any(axis=0)
    source, target = source[:, shared], target[:, shared]
    gaps = np.vstack([source / source.sum(axis=0), -target / target.sum(axis=0)])
    return gaps * np.sqrt(weight / (np.linalg.norm(gaps.T @ gaps) or 1))


def with_everyone(groups: np.ndarray) -> np.ndarray:
    """(rows, groups) and one more group, which holds every row."""
    return np.column_stack([groups, np.ones(len(groups))])


def close_gaps(solved: Solved, gaps: np.ndarray) -> Solved:
    """Add the penalty |gaps' scores|^2 by Woodbury's identity; `solved` ends with the gaps' own."""
    classes = solved.scores.shape[1] - gaps.shape[1]
    seen = gaps.T @ solved.scores
    pull = np.linalg.solve(np.eye(len(seen)) + seen[:, classes:], seen[:, :classes])
    return Solved(*(each[:, :classes] - each[:, classes:] @ pull for each in solved))


def best_class(scores: np.ndarray) -> np.ndarray:
    """(rows, classes) scores as one-hot guesses."""
    return np.eye(scores.shape[1])[scores.argmax(axis=1)]


class Cholesky:
    """Solves with a positive definite matrix plus a diagonal. The matrix is overwritten."""

    @serial_blas()
    def __init__(self, matrix: np.ndarray, diagonal: np.ndarray | float) -> None:
        matrix[np.diag_indices_from(matrix)] += diagonal
        # The transpose is the same matrix, in the layout that LAPACK needs no copy of.
        self._lower = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)

    @serial_blas()
    def solve(self, columns: np.ndarray) -> np.ndarray:
        return linalg.cho_solve((self._lower, True), columns, check_finite=False)

    @serial_blas()
    def whiten(self, columns: np.ndarray) -> np.ndarray:
        """W, such that W' W = columns' solve(columns)."""
        return linalg.solve_triangular(self._lower, columns, lower=True, check_finite=False)
