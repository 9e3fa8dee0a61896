"""Pitch: candidates from subharmonic summation, and the cheapest path through them."""

import math
from functools import cache
from typing import Any

import numpy as np

from fastser.kernels.numba.egemaps.frames import LONG_WINDOW
from fastser.kernels.numba.elementary import sqrt
from fastser.kernels.numba.fft import FftPlan, make_plan, power_spectrum
from fastser.kernels.numba.filterbank import Bands, apply_bands, find_bands
from fastser.kernels.numba.is10.framing import count_frames, load_block
from fastser.kernels.numba.is10.pitch import (
    N_FFT,
    OCTAVES,
    POINTS,
    octave_matrix,
    peak_in_hertz,
    sum_subharmonics,
)
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.lanes import lane_rows, load_row, store_row
from fastser.kernels.numba.simd import LANES, splat, store_part, where

LOWEST_PITCH, HIGHEST_PITCH = 55, 1000

_CANDIDATES = 6
_UNVOICED = _CANDIDATES  # The state after the candidates'.
_VOICING_THRESHOLD = 0.7
_QUIETEST = 1e-6  # The mean power of a windowed frame that can be voiced.
_PEAK_REACH = 2  # The bins kept on each side of a spectral peak.
# The costs of a path, chosen so that it is openSMILE's on recorded speech.
_DOUBT, _WEAK_VOICE, _MISSED_VOICE, _SWITCH, _JUMP = 2.0, 8.0, 10.0, 10.0, 10.0


def pitch_contour(samples: np.ndarray) -> np.ndarray:
    """The pitch of each 60 ms frame in hertz; zero where it is unvoiced."""
    frames = count_frames(len(samples))
    hertz, voicing = np.zeros((2, frames, _CANDIDATES), np.float32)
    energy, pitch = np.zeros((2, frames), np.float32)
    scratch = lane_rows(N_FFT), lane_rows(POINTS), lane_rows(_CANDIDATES + 1)
    plan = make_plan(N_FFT)
    _find_candidates(samples, LONG_WINDOW, plan, _to_octaves(), *scratch, hertz, voicing, energy)
    _choose_path(*_state_costs(hertz, voicing), np.empty((frames, _UNVOICED + 1), np.int8), pitch)
    return np.where(energy > _QUIETEST * len(LONG_WINDOW), pitch, 0)


@cache
def _to_octaves() -> Bands:
    """Hermes's steps as one matrix: smooth the bins, change the axis, and weaken the lowest."""
    padded = np.pad(octave_matrix(), ((0, 0), (1, 1)))
    smoothed = (padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]) / 4
    octaves = (np.arange(POINTS) + 2) * OCTAVES / POINTS
    weights = 0.5 + np.arctan(3 * (octaves - math.log2(1.3))) / np.pi
    return find_bands((smoothed.T * weights).astype(np.float32, order="C"))


@kernel
def _find_candidates(
    samples: np.ndarray,
    window: np.ndarray,
    plan: FftPlan,
    to_octaves: Bands,
    work: np.ndarray,
    spectrum: np.ndarray,
    best: np.ndarray,
    hertz: np.ndarray,
    voicing: np.ndarray,
    energy: np.ndarray,
) -> None:
    flat_work = work.reshape(-1)
    for first in range(0, energy.shape[0], LANES):
        count = load_block(work, samples, first, energy.shape[0], window)
        store_part(energy, first, _sum_of_squares(work), count)
        power_spectrum(work, plan, spectrum)
        _keep_peaks(spectrum)
        apply_bands(spectrum, to_octaves, work)
        sum_subharmonics(flat_work)
        _rank_peaks(work, spectrum, best)
        for lane in range(count):
            for rank in range(_CANDIDATES):
                if best[rank, lane] == 0:
                    break
                frequency, height = peak_in_hertz(work, int(best[rank, lane]), lane)
                if LOWEST_PITCH <= frequency <= HIGHEST_PITCH:
                    hertz[first + lane, rank] = frequency
                    voicing[first + lane, rank] = 1 - best[_CANDIDATES, lane] / height


@inline
def _sum_of_squares(rows: np.ndarray) -> Any:
    total = splat(rows, 0)
    for n in range(rows.shape[0]):
        total += load_row(rows, n) * load_row(rows, n)
    return total


@inline
def _keep_peaks(spectrum: np.ndarray) -> None:
    """Turn power into magnitude, and clear the valleys between the peaks."""
    since_peak = splat(spectrum, -POINTS)  # What lies below the first peak is no valley.
    below = splat(spectrum, -1)
    for k in range(POINTS + _PEAK_REACH):
        if k < POINTS:
            here, above = load_row(spectrum, k), load_row(spectrum, min(k + 1, POINTS - 1))
            since_peak = where((here > below) & (here >= above), 0.0, since_peak + 1)
            below = here
        if k >= _PEAK_REACH:
            magnitude = sqrt(load_row(spectrum, k - _PEAK_REACH))
            store_row(
                spectrum, k - _PEAK_REACH, where(since_peak > 2 * _PEAK_REACH, 0.0, magnitude)
            )


@inline
def _rank_peaks(scores: np.ndarray, peaks: np.ndarray, best: np.ndarray) -> None:
    """`best` gets the points of the highest peaks, with zero for none, and then the mean score."""
    total = load_row(scores, 0) + load_row(scores, POINTS - 1)
    for k in range(1, POINTS - 1):
        here = load_row(scores, k)
        is_peak = (here > load_row(scores, k - 1)) & (here > load_row(scores, k + 1))
        store_row(peaks, k, where(is_peak, here, 0.0))
        total += here
    store_row(best, _CANDIDATES, total / POINTS)
    ceiling = splat(scores, np.inf)
    for rank in range(_CANDIDATES):
        height = chosen = point = splat(scores, 0)
        for k in range(1, POINTS - 1):
            point += 1
            peak = where(load_row(peaks, k) < ceiling, load_row(peaks, k), 0.0)
            chosen = where(peak > height, point, chosen)
            height = where(peak > height, peak, height)
        store_row(best, rank, chosen)
        ceiling = height


def _state_costs(hertz: np.ndarray, voicing: np.ndarray) -> tuple[np.ndarray, ...]:
    """The candidates, their logarithms, and each state's cost in each frame."""
    costs = np.empty((len(hertz), _UNVOICED + 1), np.float32)
    doubt = -_DOUBT * np.log(voicing.clip(0.01)) + _WEAK_VOICE * (voicing < _VOICING_THRESHOLD)
    shrillness = np.where(hertz < 600, (hertz - 350).clip(0) / 250, 1.2)
    costs[:, :_UNVOICED] = np.where(hertz > 0, doubt + shrillness, np.inf)
    costs[:, _UNVOICED] = _MISSED_VOICE * (voicing > _VOICING_THRESHOLD).any(1)
    return hertz, np.log(hertz.clip(1)), costs


@kernel
def _choose_path(
    hertz: np.ndarray, logs: np.ndarray, costs: np.ndarray, sources: np.ndarray, pitch: np.ndarray
) -> None:
    """Viterbi's algorithm. `costs` becomes the least cost of reaching each state, less the best."""
    for frame in range(1, pitch.shape[0]):
        lowest = costs[frame - 1, _cheapest(costs, frame - 1)]
        for state in range(_UNVOICED + 1):
            if costs[frame, state] < np.inf:
                source, cost = _best_source(logs, costs, frame, state)
                sources[frame, state] = source
                costs[frame, state] += cost - lowest
    state = _cheapest(costs, pitch.shape[0] - 1)
    for frame in range(pitch.shape[0] - 1, -1, -1):
        pitch[frame] = 0 if state == _UNVOICED else hertz[frame, state]
        state = sources[frame, state]


@inline
def _cheapest(costs: np.ndarray, frame: int) -> int:
    best = 0
    for state in range(1, _UNVOICED + 1):
        if costs[frame, state] < costs[frame, best]:
            best = state
    return best


@inline
def _best_source(logs: np.ndarray, costs: np.ndarray, frame: int, state: int) -> tuple[int, float]:
    """The state of the frame before that leads here at the least cost, and that cost.

    The strongest candidate pays for its jump twice. Any other pays once, and once for its distance
    from the next stronger one.
    """
    best, lowest = _UNVOICED, costs[frame - 1, _UNVOICED] + _SWITCH * (state != _UNVOICED)
    stronger = here = logs[frame, min(state, _CANDIDATES - 1)]
    for source in range(_CANDIDATES):
        if costs[frame - 1, source] < np.inf:
            there = logs[frame - 1, source]
            jump = _JUMP * (abs(here - there) + abs(stronger - there))
            cost = costs[frame - 1, source] + (_SWITCH if state == _UNVOICED else jump)
            if cost < lowest:
                best, lowest = source, cost
            stronger = there
    return best, lowest
