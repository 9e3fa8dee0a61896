"""Pitch and voicing by subharmonic summation, from 60 ms frames.

On a logarithmic frequency axis each harmonic lies a fixed distance above its fundamental, so
shifted copies of the spectrum add up to a peak at the pitch.
"""

import math
from functools import cache

import numpy as np

from fastser.kernels.numba.elementary import maximum, sqrt
from fastser.kernels.numba.fft import (
    FftPlan,
    make_plan,
    power_spectrum,
)
from fastser.kernels.numba.filterbank import Bands, apply_bands, find_bands
from fastser.kernels.numba.is10 import framing
from fastser.kernels.numba.is10.framing import load_block
from fastser.kernels.numba.is10.spline import spline_matrix
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.lanes import lane_rows, load_row, store_row
from fastser.kernels.numba.simd import LANES, load, load_wide, splat, store, where

LOWEST_PITCH, HIGHEST_PITCH = 52, 620

N_FFT = 1024
POINTS = N_FFT // 2 + 1  # Of the linear axis and of the logarithmic one.
AXIS_START = 25
OCTAVES = math.log2(framing.SAMPLE_RATE / 2 / AXIS_START)
_HARMONICS = 15
_SHIFTS = (POINTS / OCTAVES * np.log2(1 + np.arange(_HARMONICS))).astype(np.int64)
_WEIGHTS = 0.85 ** np.arange(_HARMONICS, dtype=np.float32)
_TILE = 8 * LANES  # Eight sums at a time keep both multipliers busy.
_CANDIDATES = 3
_VOICING_THRESHOLD = 0.75
_ENVELOPE_STEP = 0.25

_WINDOW = np.exp(-8 * np.linspace(-1, 1, framing.PITCH_FRAME) ** 2).astype(np.float32)


def pitch_contours(samples: np.ndarray) -> np.ndarray:
    """(3, frames): the pitch's envelope, the voicing, and the pitch in Hz, zero where unvoiced."""
    contours = np.zeros((3, framing.count_frames(len(samples))), np.float32)
    envelope, voicing, pitch = contours
    scratch = lane_rows(N_FFT), lane_rows(POINTS), lane_rows(_CANDIDATES + 1)
    _find_pitch(samples, _WINDOW, make_plan(N_FFT), _to_octaves(), *scratch, voicing, pitch)
    _track(pitch, envelope)
    # Tracking needs both neighbours. The ends are filled as openSMILE's output has them.
    contours[:, 0], contours[:, -1] = 0, contours[:, -2]
    return contours


@cache
def _to_octaves() -> Bands:
    return find_bands(octave_matrix().T.astype(np.float32, order="C"))


def octave_matrix() -> np.ndarray:
    """(points, bins): from the linear axis to the logarithmic one."""
    octaves = np.log2(np.arange(POINTS).clip(0.5) * framing.SAMPLE_RATE / N_FFT / AXIS_START)
    spline = spline_matrix(octaves, np.linspace(0, OCTAVES, POINTS))
    spline[abs(spline) < 1e-4] = 0  # A bin's weight falls fourfold with each bin of distance.
    return spline


@kernel
def _find_pitch(
    samples: np.ndarray,
    window: np.ndarray,
    plan: FftPlan,
    to_octaves: Bands,
    work: np.ndarray,
    spectrum: np.ndarray,
    peaks: np.ndarray,
    voicing: np.ndarray,
    pitch: np.ndarray,
) -> None:
    flat_work = work.reshape(-1)
    for first in range(0, pitch.shape[0], LANES):
        count = load_block(work, samples, first, pitch.shape[0], window)
        power_spectrum(work, plan, spectrum)
        for k in range(POINTS):
            store_row(spectrum, k, sqrt(load_row(spectrum, k)))
        apply_bands(spectrum, to_octaves, work)
        sum_subharmonics(flat_work)
        _find_peaks(work, peaks)
        for lane in range(count):
            strength, frequency = _best_candidate(work, peaks, lane)
            voicing[first + lane] = strength
            pitch[first + lane] = frequency if strength > _VOICING_THRESHOLD else 0


@inline
def sum_subharmonics(rows: np.ndarray) -> None:
    """In place, on `POINTS` rows of `LANES` that lie in a flat array with room after them."""
    for first in range(0, POINTS * LANES, LANES):
        store(rows, first, maximum(load(rows, first), 0.0))
    for first in range(POINTS * LANES, (POINTS + _SHIFTS[-1]) * LANES + _TILE, LANES):
        store(rows, first, splat(rows, 0))
    for first in range(0, POINTS * LANES, _TILE):
        scores = load_wide(rows, first, _TILE)
        for harmonic in range(1, _HARMONICS):
            shifted = load_wide(rows, first + _SHIFTS[harmonic] * LANES, _TILE)
            scores += shifted * _WEIGHTS[harmonic]
        store(rows, first, scores)


@inline
def _find_peaks(scores: np.ndarray, peaks: np.ndarray) -> None:
    """Going up in frequency, the points of the last three peaks that topped all before them.

    They go into `peaks`, highest first and zero for none, followed by the mean score.
    """
    best = second = third = height = point = splat(scores, 0)
    below, here = load_row(scores, 0), load_row(scores, 1)
    total = below + here
    for next_point in range(2, POINTS):
        above = load_row(scores, next_point)
        point += 1
        peak = where((here > below) & (here > above), here, 0.0)
        record = peak > height
        third = where(record, second, third)
        second = where(record, best, second)
        best = where(record, point, best)
        height = maximum(height, peak)
        total += above
        below, here = here, above
    store_row(peaks, 0, best)
    store_row(peaks, 1, second)
    store_row(peaks, 2, third)
    store_row(peaks, _CANDIDATES, total / POINTS)


@inline
def _best_candidate(scores: np.ndarray, peaks: np.ndarray, lane: int) -> tuple[float, float]:
    """Voicing and frequency of the highest peak in the range of pitch."""
    for rank in range(_CANDIDATES):
        point = int(peaks[rank, lane])
        if point == 0:
            break
        frequency, height = peak_in_hertz(scores, point, lane)
        if LOWEST_PITCH <= frequency <= HIGHEST_PITCH:
            return max(0.0, 1 - peaks[_CANDIDATES, lane] / height), frequency
    return 0.0, 0.0


@inline
def peak_in_hertz(scores: np.ndarray, point: int, lane: int) -> tuple[float, float]:
    """The frequency and height of a peak on the logarithmic axis."""
    place, height = refine_peak(scores, point, lane)
    return AXIS_START * 2.0 ** (place * (OCTAVES / (POINTS - 1))), height


@inline
def refine_peak(rows: np.ndarray, row: int, lane: int) -> tuple[float, float]:
    """The place and height of the parabola through a peak and its two neighbours."""
    here = rows[row, lane]
    rise, fall = here - rows[row - 1, lane], here - rows[row + 1, lane]
    offset = 0.5 * (rise - fall) / (rise + fall)
    return row + offset, here + 0.25 * (rise - fall) * offset


@kernel
def _track(pitch: np.ndarray, envelope: np.ndarray) -> None:
    """Mend lone voiced frames and lone octave jumps in place, and follow the pitch across gaps."""
    before = level = 0.0
    for frame in range(1, pitch.shape[0] - 1):
        after = pitch[frame + 1]
        if before == 0 and after == 0:
            pitch[frame] = 0
        elif abs(after - before) < 0.1 * before and pitch[frame] > 1.8 * before:
            pitch[frame] = after
        before = pitch[frame]
        if before > 0:
            level = level + _ENVELOPE_STEP * (before - level) if level > 0 else before
        envelope[frame] = level
