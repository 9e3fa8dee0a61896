"""The field's two scores, in percent, and the counts behind them."""

import numpy as np
from numpy.typing import ArrayLike


def war(truth: ArrayLike, predicted: ArrayLike) -> float:
    """Weighted average recall: the share of clips that are right."""
    return 100 * float(np.mean(np.asarray(truth) == np.asarray(predicted)))


def uar(truth: ArrayLike, predicted: ArrayLike) -> float:
    """Unweighted average recall: the mean recall of the classes that occur in `truth`."""
    truth, predicted = np.asarray(truth), np.asarray(predicted)
    return float(np.mean([war(label, predicted[truth == label]) for label in np.unique(truth)]))


def confusion(truth: np.ndarray, predicted: np.ndarray, num_classes: int) -> np.ndarray:
    """Count the clips of each true label (rows) and predicted label (columns)."""
    counts = np.bincount(truth * num_classes + predicted, minlength=num_classes**2)
    return counts.reshape(num_classes, num_classes)
