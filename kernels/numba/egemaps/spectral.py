"""Loudness, flux, mel cepstra and the balance of the spectrum, from 20 ms frames."""

from functools import cache
from typing import Any

import numpy as np

from fastser.kernels.numba.egemaps.frames import SHORT_FFT, SHORT_WINDOW
from fastser.kernels.numba.elementary import log, maximum, sqrt
from fastser.kernels.numba.fft import FftPlan, make_plan, power_spectrum
from fastser.kernels.numba.filterbank import Bands, apply_bands, find_bands
from fastser.kernels.numba.is10.framing import HOP, SAMPLE_RATE, load_block
from fastser.kernels.numba.is10.spectral import CEPSTRAL_BANDS, cepstral_rows, mel_filters
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.lanes import lane_rows, load_row, store_row
from fastser.kernels.numba.simd import LANES, load, splat, store, store_part

CEPSTRA = 4

_BIN_WIDTH = SAMPLE_RATE / SHORT_FFT
_FREQUENCIES = _BIN_WIDTH * np.arange(SHORT_FFT // 2 + 1)
_BIN_500, _BIN_1000, _BIN_1500, _BIN_2000, _BIN_5000 = (
    round(hertz / _BIN_WIDTH) for hertz in (500, 1000, 1500, 2000, 5000)
)
_LOWEST_MEL, _HIGHEST_MEL = 20, 8000
_BAND_FLOOR, _BIN_FLOOR, _LEVEL_FLOOR = 32767.0**-2, 1e-14, 1e-12
# The kernel's rows: the mel bands, and then two sums, two maxima, two slopes and the flux.
_SUMS, _MAXIMA, _SLOPES, _FLUX = (CEPSTRAL_BANDS + row for row in (0, 2, 4, 6))


def spectral_contours(samples: np.ndarray) -> np.ndarray:
    """(10, frames): loudness, flux, four cepstra, alpha ratio, Hammarberg index and two slopes."""
    bands, slopes, hearing, cosines = _matrices()
    rows = np.empty((_FLUX + 1, len(samples) // HOP - 1), np.float32)
    scratch = lane_rows(SHORT_FFT), lane_rows(len(_FREQUENCIES))
    history = np.zeros((_BIN_5000, 2 * LANES), np.float32)
    _measure(samples, SHORT_WINDOW, make_plan(SHORT_FFT), bands, slopes, *scratch, history, rows)
    rows[_FLUX, 0] = 0
    mel = np.maximum(rows[:_SUMS], _BAND_FLOOR)
    low_sum, high_sum, low_peak, high_peak = np.maximum(rows[_SUMS:_SLOPES], _BIN_FLOOR)
    return np.vstack(
        [
            ((mel * hearing) ** 0.33).mean(0),
            rows[_FLUX],
            np.einsum("cb,bt->ct", cosines, np.log(mel)),  # `@` would start BLAS's threads.
            10 * (np.log10([high_sum, low_peak]) - np.log10([low_sum, high_peak])),
            rows[_SLOPES:_FLUX],
        ]
    )


def sound_level(samples: np.ndarray) -> float:
    """The mean power of the frames, in decibels under full scale."""
    hops = samples[: len(samples) // HOP * HOP].reshape(-1, HOP)
    energy = np.einsum("tn,tn->t", hops, hops).astype(float)
    return 10 * np.log10(max((energy[:-1] + energy[1:]).mean() / (2 * HOP), _LEVEL_FLOOR))


@kernel
def _measure(
    samples: np.ndarray,
    window: np.ndarray,
    plan: FftPlan,
    bands: Bands,
    slopes: Bands,
    work: np.ndarray,
    power: np.ndarray,
    history: np.ndarray,
    rows: np.ndarray,
) -> None:
    for first in range(0, rows.shape[1], LANES):
        count = load_block(work, samples, first, rows.shape[1], window)
        power_spectrum(work, plan, power)
        apply_bands(power, bands, work)
        store_row(work, _MAXIMA, _strongest(power, 0, _BIN_2000))
        store_row(work, _MAXIMA + 1, _strongest(power, _BIN_2000, _BIN_5000 + 1))
        store_row(work, _FLUX, _flux(power, history))
        for k in range(_BIN_1500 + 1):
            store_row(power, k, log(maximum(load_row(power, k), _BIN_FLOOR)))
        apply_bands(power, slopes, work[_SLOPES:])
        for row in range(rows.shape[0]):
            store_part(rows, (row, first), load_row(work, row), count)


@inline
def _strongest(power: np.ndarray, first: int, end: int) -> Any:
    peak = splat(power, 0)
    for k in range(first, end):
        peak = maximum(peak, load_row(power, k))
    return peak


@inline
def _flux(power: np.ndarray, history: np.ndarray) -> Any:
    """The root mean square change of the magnitudes from the frame before.

    A row of `history` holds the last block's magnitudes and then this block's, so that a load from
    one lane earlier gives each frame's predecessor.
    """
    for k in range(_BIN_5000):
        store(history, (k, 0), load(history, (k, LANES)))
        store(history, (k, LANES), sqrt(load_row(power, k)))
    total = splat(power, 0)
    for k in range(_BIN_5000):
        change = load(history, (k, LANES)) - load(history, (k, LANES - 1))
        total += change * change
    return sqrt(total / _BIN_5000)


@cache
def _matrices() -> tuple[Bands, Bands, np.ndarray, np.ndarray]:
    """From power to bands, from its logarithm to slopes, the ear's weights, and the cepstra's."""
    bins = np.arange(len(_FREQUENCIES))
    halves = [bins < _BIN_1000, (bins >= _BIN_1000) & (bins <= _BIN_5000)]
    bands = np.vstack([mel_filters(CEPSTRAL_BANDS, _LOWEST_MEL, _HIGHEST_MEL), *halves])
    slopes = np.vstack([_slope_row(0, _BIN_500), _slope_row(_BIN_500, _BIN_1500)])
    return (
        find_bands(bands.T.astype(np.float32, order="C")),
        find_bands(slopes.T.astype(np.float32, order="C")),
        _equal_loudness()[:, None].astype(np.float32),
        cepstral_rows()[1 : 1 + CEPSTRA],
    )


def _slope_row(first: int, last: int) -> np.ndarray:
    """Weights that give a regression line's slope in dB per hertz.

    To match openSMILE's output the count is one short, so the slope also moves with the level.
    """
    hertz, count = _FREQUENCIES[first : last + 1], last - first
    weights = (count * hertz - hertz.sum()) / (count * (hertz**2).sum() - hertz.sum() ** 2)
    return np.pad(weights * 10 / np.log(10), (first, len(_FREQUENCIES) - last - 1))


def _equal_loudness() -> np.ndarray:
    """Hermansky's curve at the bands' centres, with a fall above 5 kHz that fits openSMILE's."""
    low, high = np.log1p(np.array([_LOWEST_MEL, _HIGHEST_MEL]) / 700)
    omega = 2 * np.pi * 700 * np.expm1(np.linspace(low, high, CEPSTRAL_BANDS + 2)[1:-1])
    curve = (omega**2 + 56.8e6) * omega**4 / ((omega**2 + 6.3e6) ** 2 * (omega**2 + 0.38e9))
    return curve * 5.8827 / (1 + (omega / 28_935) ** 7)
