"""Jitter and shimmer by waveform matching: a period ends where the waveform best repeats it."""

import math

import numpy as np

from fastser.kernels.numba.elementary import sqrt
from fastser.kernels.numba.is10 import framing
from fastser.kernels.numba.is10.pitch import LOWEST_PITCH
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.simd import LANES, load_wide, splat_wide, store

_SEARCH_RANGE = 0.25  # Around the period of the frame's pitch.
_LAGS = 2 * LANES  # Tried at once.
_MOST_LAGS = math.ceil(2 * _SEARCH_RANGE * framing.SAMPLE_RATE / LOWEST_PITCH) + 2
_TINY = 1e-30


def perturbation_contours(samples: np.ndarray, pitch: np.ndarray) -> np.ndarray:
    """(3, frames): local jitter, DDP jitter and local shimmer, from `pitch_contours`' pitch.

    A frame takes the periods that end in its second 10 ms, and keeps the values of the frame
    before it if there are none. Unvoiced frames are zero. Even at the lowest pitch, the search
    ends inside the frame's 60 ms.
    """
    contours = np.zeros((3, len(pitch)), np.float32)
    _follow_periods(samples, pitch, np.empty(_MOST_LAGS + _LAGS, np.float32), contours)
    return contours


@kernel
def _follow_periods(
    samples: np.ndarray, pitch: np.ndarray, likeness: np.ndarray, contours: np.ndarray
) -> None:
    start = -1
    last_period = last_change = -1.0
    for frame in range(pitch.shape[0]):
        if pitch[frame] == 0:
            start = -1
            continue
        if start < 0:
            start = (frame + 1) * framing.HOP
            last_period = last_change = -1.0
        else:
            for row in range(3):
                contours[row, frame] = contours[row, frame - 1]
        expected = framing.SAMPLE_RATE / pitch[frame]
        periods = changes = bends = 0
        period_sum = change_sum = bend_sum = swing_sum = swing_change_sum = 0.0
        while start + expected < (frame + 2) * framing.HOP:
            length, period = _match_period(samples, start, expected, likeness)
            if period > 0:
                swing = _swing(samples, start, length)
                next_swing = _swing(samples, start + length, length)
                swing_sum += (swing + next_swing) / 2
                swing_change_sum += abs(next_swing - swing)
                period_sum += period
                periods += 1
                if last_period > 0:
                    change = abs(period - last_period)
                    change_sum += change
                    changes += 1
                    if last_change >= 0:
                        bend_sum += abs(change - last_change)
                        bends += 1
                    last_change = change
                last_period = period
            start += length
        if changes:
            contours[0, frame] = change_sum / changes / (period_sum / periods)
        if bends:
            contours[1, frame] = bend_sum / bends / (period_sum / periods)
        if swing_sum > 0:
            contours[2, frame] = swing_change_sum / swing_sum


@inline
def _match_period(
    samples: np.ndarray, start: int, expected: float, likeness: np.ndarray
) -> tuple[int, float]:
    """The period from `start`, whole and refined; the expected one and zero if nothing repeats."""
    length, shortest = int(expected), int((1 - _SEARCH_RANGE) * expected)
    lags = math.ceil((1 + _SEARCH_RANGE) * expected) - shortest + 1
    for first in range(0, lags, _LAGS):
        product, energy = splat_wide(samples, 0, _LAGS), splat_wide(samples, _TINY, _LAGS)
        for n in range(start, start + length):
            later = load_wide(samples, n + shortest + first, _LAGS)
            product += later * samples[np.uint64(n)]
            energy += later * later
        store(likeness, first, product / sqrt(energy))
    best, height = 0, 0.0
    for lag in range(1, lags - 1):
        if likeness[lag] > max(height, likeness[lag - 1], likeness[lag + 1]):
            best, height = lag, likeness[lag]
    if best == 0:
        return length, 0.0
    rise, fall = height - likeness[best - 1], height - likeness[best + 1]
    return shortest + best, shortest + best + 0.5 * (rise - fall) / (rise + fall)


@inline
def _swing(samples: np.ndarray, start: int, length: int) -> float:
    """The peak-to-peak amplitude."""
    low = high = samples[start]
    for n in range(np.uint64(start), np.uint64(start + length)):
        low, high = min(low, samples[n]), max(high, samples[n])
    return high - low
