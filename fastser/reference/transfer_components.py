"""TCA, JDA and BDA as their papers write them, with dense n x n matrices.

In SciPy, because PyTorch has no generalised symmetric eigensolver.
"""

import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist


def transfer_components(
    X: np.ndarray,
    labels: np.ndarray,
    target: np.ndarray,
    k: int,
    lam: float = 1.0,
    rounds: int = 1,
    mu: float = 0.5,
) -> np.ndarray:
    """The (n, k) embedding of X (n, d), whose `target` rows are marked and have no use for labels.

    One round is TCA, more are BDA, and BDA at a `mu` of 0.5 is JDA.
    """
    X = X / np.linalg.norm(X, axis=1, keepdims=True)
    n, d = X.shape
    source_labels, classes = labels[~target], np.unique(labels[~target])
    labels = labels.copy()
    B = X.T @ (np.eye(n) - 1 / n) @ X

    def mmd(members: np.ndarray) -> np.ndarray:
        e = (members & ~target) / (members & ~target).sum()
        e -= (members & target) / (members & target).sum()
        return np.outer(e, e)

    M = marginal = len(classes) * mmd(np.ones(n, bool))
    for _ in range(rounds):
        A = X.T @ (M / np.linalg.norm(M)) @ X + lam * np.eye(d)
        values, vectors = scipy.linalg.eigh(B, A, subset_by_index=(d - k, d - 1))
        Z = X @ (vectors / np.sqrt(values))[:, ::-1]
        Z /= np.linalg.norm(Z, axis=1, keepdims=True)
        labels[target] = source_labels[cdist(Z[target], Z[~target]).argmin(axis=1)]
        M = (1 - mu) * marginal + mu * sum(mmd(labels == c) for c in np.unique(labels[target]))
    return Z
