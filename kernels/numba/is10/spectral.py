"""Loudness, mel cepstra, mel bands and line spectral frequencies, from 25 ms frames.

Both filter banks and the autocorrelation are linear in the power spectrum, so one kernel takes
the FFT and one product. The 43 numbers a frame that it leaves are few enough for NumPy.
"""

from functools import cache

import numpy as np

from fastser.kernels.numba.fft import (
    FftPlan,
    load_frames,
    make_plan,
    power_spectrum,
)
from fastser.kernels.numba.filterbank import Bands, apply_bands, find_bands
from fastser.kernels.numba.is10 import framing
from fastser.kernels.numba.is10.line_spectrum import ORDER, line_spectral_frequencies
from fastser.kernels.numba.jit import kernel
from fastser.kernels.numba.lanes import lane_rows, load_row, store_row
from fastser.kernels.numba.simd import LANES, splat, store_part

CEPSTRA = 15
MEL_BANDS = 8
CEPSTRAL_BANDS = 26

_N_FFT = 512
_BINS = _N_FFT // 2 + 1
_PRE_EMPHASIS = 0.97
_LIFTER = 22
_CEPSTRAL_FLOOR, _BAND_FLOOR = 1e-8, 1e-12
_HEARING_THRESHOLD = 1e-6
_PREDICTION_RATE = 11_000
_PREDICTION_BINS = 137  # Up to 4.25 kHz: openSMILE's output shows nothing above.

_WINDOW = np.hamming(framing.SPECTRAL_FRAME).astype(np.float32)
_NO_WINDOW = np.ones_like(_WINDOW)


def spectral_contours(samples: np.ndarray) -> np.ndarray:
    """(32, frames): loudness, then the cepstra, the log mel bands and the line spectrum."""
    frames = framing.count_frames(len(samples))
    projection, cosines = _matrices()
    sums = np.empty((CEPSTRAL_BANDS + MEL_BANDS + ORDER + 1, frames), np.float32)
    scratch = lane_rows(_N_FFT), lane_rows(_BINS)
    _project_power(samples, _NO_WINDOW, _WINDOW, make_plan(_N_FFT), projection, *scratch, sums)
    cepstral_bands, bands = sums[:CEPSTRAL_BANDS], sums[CEPSTRAL_BANDS : -ORDER - 1]
    return np.concatenate(
        [
            _loudness(samples[: frames * framing.HOP : framing.HOP])[None],
            # Not `@`: BLAS would start threads, and round equal frames differently.
            np.einsum("cb,bt->ct", cosines, np.log(np.maximum(cepstral_bands, _CEPSTRAL_FLOOR))),
            np.log(np.maximum(bands, _BAND_FLOOR)),
            line_spectral_frequencies(sums[-ORDER - 1 :]),
        ]
    )


def _loudness(first_samples: np.ndarray) -> np.ndarray:
    """Intensity to the power 0.3. In the set as it is used, only a frame's first sample counts."""
    return (first_samples**2 * (_WINDOW[0] / _WINDOW.sum() / _HEARING_THRESHOLD)) ** 0.3


@kernel
def _project_power(
    samples: np.ndarray,
    no_window: np.ndarray,
    window: np.ndarray,
    plan: FftPlan,
    projection: Bands,
    work: np.ndarray,
    power: np.ndarray,
    sums: np.ndarray,
) -> None:
    for first in range(0, sums.shape[1], LANES):
        count = min(LANES, sums.shape[1] - first)
        load_frames(work, samples, first * framing.HOP, framing.HOP, count, no_window)
        previous = load_row(work, 0)  # As in HTK, the first sample is its own predecessor.
        for n in range(window.shape[0]):
            sample = load_row(work, n)
            store_row(work, n, (sample - previous * _PRE_EMPHASIS) * window[n])
            previous = sample
        for n in range(window.shape[0], _N_FFT):
            store_row(work, n, splat(work, 0))
        power_spectrum(work, plan, power)
        apply_bands(power, projection, work)
        for row in range(sums.shape[0]):
            store_part(sums, (row, first), load_row(work, row), count)


@cache
def _matrices() -> tuple[Bands, np.ndarray]:
    """From power to both filter banks and the autocorrelation; from log bands to cepstra."""
    banks = [mel_filters(CEPSTRAL_BANDS, 20, 8000), mel_filters(MEL_BANDS, 20, 6500)]
    projection = np.vstack([*banks, _autocorrelation_rows()])
    return find_bands(projection.T.astype(np.float32, order="C")), cepstral_rows()


def cepstral_rows() -> np.ndarray:
    """HTK's liftered cosine transform, (cepstra, bands)."""
    order = np.arange(CEPSTRA)[:, None]
    cosines = np.cos(np.pi * order * (np.arange(CEPSTRAL_BANDS) + 0.5) / CEPSTRAL_BANDS)
    cosines *= np.sqrt(2 / CEPSTRAL_BANDS) * (1 + _LIFTER / 2 * np.sin(np.pi * order / _LIFTER))
    return cosines.astype(np.float32)


def mel_filters(count: int, lowest: float, highest: float) -> np.ndarray:
    """HTK's filters, (count, bins): triangles on the mel scale, from the third bin on."""
    mels = np.log1p(np.fft.rfftfreq(_N_FFT, 1 / framing.SAMPLE_RATE) / 700)
    edges = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), count + 2)
    filters = np.maximum(0, 1 - abs(mels - edges[1:-1, None]) / (edges[1] - edges[0]))
    filters[:, :2] = 0
    return filters


def _autocorrelation_rows() -> np.ndarray:
    """(lags, bins): the Wiener-Khinchin sums at the lags of a lower rate, which is to resample."""
    frequencies = np.fft.rfftfreq(_N_FFT, 1 / framing.SAMPLE_RATE)
    rows = np.cos(2 * np.pi * np.outer(np.arange(ORDER + 1) / _PREDICTION_RATE, frequencies))
    rows[:, 0] *= 2  # The constant at twice its amplitude, which is how openSMILE's output has it.
    rows[:, _PREDICTION_BINS:] = 0
    return rows
