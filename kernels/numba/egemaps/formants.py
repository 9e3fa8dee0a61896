"""Formants from an eleventh-order linear predictor at 11 kHz, a voiced frame per lane.

Two steps depart from the textbook so as to match openSMILE's output. The 20 ms that are resampled
start 6 ms before the frame and hold nothing above 3.44 kHz. And the roots are those of 2 - A(z),
not of the predictor's A(z), which makes the bandwidths about a kilohertz wide.
"""

from functools import cache
from typing import Any

import numpy as np

from fastser.kernels.numba.egemaps.frames import SHORT_FFT, SHORT_WINDOW, next_voiced
from fastser.kernels.numba.elementary import maximum, minimum
from fastser.kernels.numba.fft import FftPlan, make_plan, read_bins, transform
from fastser.kernels.numba.is10.framing import SAMPLE_RATE, load_block
from fastser.kernels.numba.is10.line_spectrum import levinson_durbin
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.lanes import lane_rows, load_row, spread, store_row
from fastser.kernels.numba.simd import LANES, convert, load, splat, store, store_part, where

FORMANTS = 3

_RATE = 11_000
_ORDER = 11
_BINS, _SAMPLES, _LEAD = 110, 220, 66  # Of the resampled frame.
_MARGIN = 50  # In hertz, from either end of the spectrum.
_ABERTH_STEPS = 14
_FARTHEST = 16.0  # No root lies beyond it, and a guess far beyond it would overflow.
_TINY = 1e-30

# Off the real axis, and not symmetric about it.
_FIRST_GUESSES = np.exp(2j * np.pi * (np.arange(_ORDER) + 0.25) / _ORDER).astype(np.complex64)


def formant_contours(samples: np.ndarray, pitch: np.ndarray) -> np.ndarray:
    """(2, 3, frames): frequencies and bandwidths in hertz; zero if unvoiced or missing."""
    roots = np.zeros((2, _ORDER, len(pitch)), np.float32)
    scratch = (lane_rows(rows) for rows in (SHORT_FFT, 2 * _BINS, 2 * _ORDER))
    wide = np.empty((2, _ORDER + 1, LANES))
    plan = make_plan(SHORT_FFT)
    _find_roots(samples, pitch, SHORT_WINDOW, plan, _resampler(), *scratch, *wide, roots)

    voiced = np.flatnonzero(pitch)
    real, imaginary = roots[:, :, voiced]
    hertz = np.arctan2(imaginary, real) * (_RATE / 2 / np.pi)
    widths = abs(np.log(real**2 + imaginary**2 + _TINY)) * (_RATE / 2 / np.pi)
    inside = (hertz > _MARGIN) & (hertz < _RATE / 2 - _MARGIN)
    lowest = np.where(inside, hertz, np.inf).argsort(0)[:FORMANTS], np.arange(len(voiced))
    contours = np.zeros((2, FORMANTS, len(pitch)), np.float32)
    contours[:, :, voiced] = np.where(inside[lowest], [hertz[lowest], widths[lowest]], 0)
    return contours


@cache
def _resampler() -> np.ndarray:
    """From real and imaginary parts in turn to samples: (samples / 4, parts, 4), flattened."""
    hertz = np.arange(_BINS) * SAMPLE_RATE / SHORT_FFT
    waves = np.exp(-2j * np.pi * np.outer((np.arange(_SAMPLES) - _LEAD) / _RATE, hertz))
    return waves.view(float).reshape(-1, 4, 2 * _BINS).swapaxes(1, 2).astype(np.float32).ravel()


@kernel
def _find_roots(
    samples: np.ndarray,
    pitch: np.ndarray,
    window: np.ndarray,
    plan: FftPlan,
    resampler: np.ndarray,
    work: np.ndarray,
    parts: np.ndarray,
    guesses: np.ndarray,
    lags: np.ndarray,
    predictor: np.ndarray,
    roots: np.ndarray,
) -> None:
    first = next_voiced(pitch, 0)
    while first < pitch.shape[0]:
        count = load_block(work, samples, first, pitch.shape[0], window)
        transform(work, plan)
        for k in range(_BINS):
            real, imaginary, _, _ = read_bins(work, plan, k)
            store_row(parts, 2 * k, real)
            store_row(parts, 2 * k + 1, imaginary)
        _resample(parts, resampler, work)
        _autocorrelate(work, lags)
        levinson_durbin(lags, _ORDER, predictor)
        for i in range(1, _ORDER + 1):
            store_row(work, i, -convert(load(predictor, (i, 0)), np.float32))
        _solve_polynomial(work, guesses)
        sounds = load(lags, (0, 0)) > _TINY
        for row in range(2 * _ORDER):
            part = where(sounds, load_row(guesses, row), 0.0)
            store_part(roots, (row % 2, row // 2, first), part, count)
        first = next_voiced(pitch, first + LANES)


@inline
def _resample(parts: np.ndarray, resampler: np.ndarray, out: np.ndarray) -> None:
    for n in range(0, _SAMPLES, 4):
        a = b = c = d = splat(parts, 0)
        for row in range(2 * _BINS):
            part, at = load_row(parts, row), n * 2 * _BINS + 4 * row
            a += part * spread(resampler, at)
            b += part * spread(resampler, at + 1)
            c += part * spread(resampler, at + 2)
            d += part * spread(resampler, at + 3)
        store_row(out, n, a)
        store_row(out, n + 1, b)
        store_row(out, n + 2, c)
        store_row(out, n + 3, d)


@inline
def _autocorrelate(signal: np.ndarray, lags: np.ndarray) -> None:
    """In float64, since the empty top of the spectrum leaves the predictor ill-conditioned."""
    for lag in range(_ORDER + 1):
        total = splat(lags, 0)
        for n in range(lag, _SAMPLES):
            earlier = convert(load_row(signal, n - lag), np.float64)
            total += earlier * convert(load_row(signal, n), np.float64)
        store(lags, (lag, 0), total)


@inline
def _solve_polynomial(coefficients: np.ndarray, roots: np.ndarray) -> None:
    """Aberth's method for z^11 + sum(c_i z^(11 - i)), with c_i in row i.

    `roots` gets each root's real and imaginary part in turn.
    """
    for i in range(_ORDER):
        store_row(roots, 2 * i, splat(roots, _FIRST_GUESSES[i].real))
        store_row(roots, 2 * i + 1, splat(roots, _FIRST_GUESSES[i].imag))
    for _ in range(_ABERTH_STEPS):
        for i in range(_ORDER):
            x, y = load_row(roots, 2 * i), load_row(roots, 2 * i + 1)
            value_x, value_y, slope_x, slope_y = _evaluate(coefficients, x, y)
            pull_x = pull_y = splat(x, 0)
            for j in range(_ORDER):  # A root's own term is zero.
                gap_x, gap_y = x - load_row(roots, 2 * j), y - load_row(roots, 2 * j + 1)
                scale = 1 / (gap_x * gap_x + gap_y * gap_y + _TINY)
                pull_x, pull_y = pull_x + gap_x * scale, pull_y - gap_y * scale
            slope_x -= value_x * pull_x - value_y * pull_y
            slope_y -= value_x * pull_y + value_y * pull_x
            scale = 1 / (slope_x * slope_x + slope_y * slope_y + _TINY)
            step_x = (value_x * slope_x + value_y * slope_y) * scale
            step_y = (value_y * slope_x - value_x * slope_y) * scale
            store_row(roots, 2 * i, minimum(maximum(x - step_x, -_FARTHEST), _FARTHEST))
            store_row(roots, 2 * i + 1, minimum(maximum(y - step_y, -_FARTHEST), _FARTHEST))


@inline
def _evaluate(coefficients: np.ndarray, x: Any, y: Any) -> tuple[Any, Any, Any, Any]:
    """The polynomial and its derivative at x + iy, by Horner's rule."""
    value_x = splat(x, 1)
    value_y = slope_x = slope_y = splat(x, 0)
    for i in range(1, _ORDER + 1):
        slope_x, slope_y = value_x + slope_x * x - slope_y * y, value_y + slope_x * y + slope_y * x
        term = load_row(coefficients, i)
        value_x, value_y = term + value_x * x - value_y * y, value_x * y + value_y * x
    return value_x, value_y, slope_x, slope_y
