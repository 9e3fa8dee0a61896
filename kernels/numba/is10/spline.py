"""Cubic-spline interpolation as a matrix. Importing SciPy's would add 0.4 s to every start."""

import numpy as np


def spline_matrix(knots: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(points, knots): from values at the rising `knots` to their natural spline at `points`."""
    widths, values = np.diff(knots), np.eye(len(knots))
    inner = widths[1:-1]
    system = np.diag(2 * (widths[:-1] + widths[1:])) + np.diag(inner, 1) + np.diag(inner, -1)
    slopes = np.diff(values, axis=0) / widths[:, None]
    bends = np.pad(np.linalg.solve(system, np.diff(slopes, axis=0)), ((1, 1), (0, 0)))

    piece = np.searchsorted(knots[1:-1], points)
    width = widths[piece, None]
    right = (points - knots[piece])[:, None] / width
    left = 1 - right
    curve = (left**3 - left) * bends[piece] + (right**3 - right) * bends[piece + 1]
    return left * values[piece] + right * values[piece + 1] + width**2 * curve
