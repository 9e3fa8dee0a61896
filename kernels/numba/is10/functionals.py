"""From contours to statistics: smoothing, deltas and the 21 functionals."""

import math

import numpy as np

from fastser.kernels.numba.jit import inline, kernel

FUNCTIONALS = (
    *("maxPos", "minPos", "amean", "linregc1", "linregc2", "linregerrA", "linregerrQ"),
    *("stddev", "skewness", "kurtosis", "quartile1", "quartile2", "quartile3"),
    *("iqr1-2", "iqr2-3", "iqr1-3", "percentile1.0", "percentile99.0", "pctlrange0-1"),
    *("upleveltime75", "upleveltime90"),
)
LOOK_AHEAD = 3  # The frames after its own that the delta of a smoothed contour needs.


def summarise(contours: np.ndarray, dense: int) -> np.ndarray:
    """(2, contours, 21): the functionals of each smoothed contour, then of its delta.

    The rows from `dense` on are described without their zeros, and by zeros if nothing is left.
    The last `LOOK_AHEAD` frames only serve those before them.
    """
    rows, frames = contours.shape
    tracks = np.empty((2, rows, frames - LOOK_AHEAD), np.float32)
    _smooth_and_differentiate(contours, np.empty(frames + 1, np.float32), tracks)
    tracks = tracks.reshape(2 * rows, -1)
    counts = np.full((2, rows), tracks.shape[1]).ravel()
    _drop_zeros(tracks, np.arange(2 * rows).reshape(2, rows)[:, dense:].ravel(), counts)
    statistics = np.zeros((2 * rows, len(FUNCTIONALS)), np.float32)
    _describe(tracks, np.sort(tracks), counts, statistics)
    return statistics.reshape(2, rows, -1)


@kernel
def _smooth_and_differentiate(contours: np.ndarray, padded: np.ndarray, tracks: np.ndarray) -> None:
    """A mean over three frames and HTK's regression over five; the first frame is repeated."""
    for row in range(contours.shape[0]):
        padded[0] = padded[1] = padded[2] = (2.0 * contours[row, 0] + contours[row, 1]) / 3
        for t in range(contours.shape[1] - 2):
            three = np.float64(contours[row, t]) + contours[row, t + 1] + contours[row, t + 2]
            padded[t + 3] = three / 3
        for t in range(tracks.shape[2]):
            tracks[0, row, t] = padded[t + 2]
            near, far = (
                np.float64(padded[t + 3]) - padded[t + 1],
                np.float64(padded[t + 4]) - padded[t],
            )
            tracks[1, row, t] = (near + 2 * far) * 0.1


@kernel
def _drop_zeros(tracks: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> None:
    """Close the gaps in these rows, and fill their ends with what sorts last."""
    for row in rows:
        count = 0
        for t in range(tracks.shape[1]):
            value = tracks[row, t]
            tracks[row, t] = np.inf
            if value != 0:
                tracks[row, count] = value
                count += 1
        counts[row] = count


@kernel
def _describe(
    tracks: np.ndarray, ordered: np.ndarray, counts: np.ndarray, statistics: np.ndarray
) -> None:
    for row in range(tracks.shape[0]):
        count = counts[row]
        if count == 0:
            continue
        track, ranks, out = tracks[row], ordered[row], statistics[row]
        out[0], out[1] = _position(track, ranks[count - 1]), _position(track, ranks[0])
        mean, slope, offset = _fit_line(track, count)
        out[2], out[3], out[4] = mean, slope, offset
        out[5], out[6], out[7], out[8], out[9] = _spread(track, count, mean, slope, offset)
        lower, median = _percentile(ranks, count, 0.25), _percentile(ranks, count, 0.5)
        upper = _percentile(ranks, count, 0.75)
        out[10], out[11], out[12] = lower, median, upper
        out[13], out[14], out[15] = median - lower, upper - median, upper - lower
        low, high = _percentile(ranks, count, 0.01), _percentile(ranks, count, 0.99)
        out[16], out[17], out[18] = low, high, high - low
        out[19], out[20] = _share_above(ranks, count, 0.75), _share_above(ranks, count, 0.9)


@inline
def _position(track: np.ndarray, value: float) -> int:
    for t in range(track.shape[0]):
        if track[t] == value:
            return t
    return 0


@inline
def _fit_line(track: np.ndarray, count: int) -> tuple[float, float, float]:
    """The mean, and the least-squares slope and offset."""
    total = moment = 0.0
    middle = (count - 1) / 2
    for t in range(count):
        total += track[t]
        moment += (np.int32(t) - middle) * track[t]
    slope = 12 * moment / (count * (count * count - 1.0)) if count > 1 else 0.0
    return total / count, slope, total / count - slope * middle


@inline
def _spread(
    track: np.ndarray, count: int, mean: float, slope: float, offset: float
) -> tuple[float, float, float, float, float]:
    """The line's absolute and squared error; deviation, skewness and kurtosis."""
    absolute = squared = second = third = fourth = 0.0
    for t in range(count):
        error = track[t] - (slope * np.int32(t) + offset)
        absolute += abs(error)
        squared += error * error
        deviation = track[t] - mean
        square = deviation * deviation
        second += square
        third += square * deviation
        fourth += square * square
    variance = second / count
    skewness = third / (second * math.sqrt(variance)) if variance > 0 else 0.0
    kurtosis = fourth / (second * variance) if variance > 0 else 0.0
    return absolute / count, squared / count, math.sqrt(variance), skewness, kurtosis


@inline
def _percentile(ranks: np.ndarray, count: int, share: float) -> float:
    position = share * (count - 1)
    below = int(position)
    return ranks[below] + (position - below) * (ranks[min(below + 1, count - 1)] - ranks[below])


@inline
def _share_above(ranks: np.ndarray, count: int, height: float) -> float:
    """Of the frames, those above `height` of the way from the minimum to the maximum."""
    level = np.float32(ranks[0] + height * (ranks[count - 1] - ranks[0]))
    above = 0
    for t in range(count):
        above += ranks[t] > level
    return above / count
