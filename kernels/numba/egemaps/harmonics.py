"""The harmonics-to-noise ratio and the levels of harmonics, from voiced 60 ms frames.

The pitch is known only once the whole clip is tracked. Its spectra would take six times the
samples' memory, so they are computed again here.
"""

import numpy as np

from fastser.kernels.numba.egemaps.formants import FORMANTS
from fastser.kernels.numba.egemaps.frames import LONG_WINDOW, next_voiced
from fastser.kernels.numba.elementary import sqrt
from fastser.kernels.numba.fft import (
    FftPlan,
    make_plan,
    power_spectrum,
    read_bins,
    transform,
)
from fastser.kernels.numba.is10.framing import SAMPLE_RATE, load_block
from fastser.kernels.numba.is10.pitch import N_FFT, POINTS, refine_peak
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.lanes import lane_rows, load_row, store_row
from fastser.kernels.numba.simd import LANES

_BIN_WIDTH = SAMPLE_RATE / N_FFT
_FORMANT_REACH = 0.2  # Around its frequency, for its strongest harmonic.
_UNVOICED_LEVEL = -201  # In decibels, as openSMILE's output has it.
_FLOOR = 1e-10


def harmonic_contours(samples: np.ndarray, pitch: np.ndarray, formants: np.ndarray) -> np.ndarray:
    """(6, frames) in decibels: HNR, H1-H2, H1-A3, and each formant's level over the fundamental's.

    As in openSMILE's output, H1 and H2 are the first two overtones, at twice and three times the
    pitch.
    """
    ratios = np.ones((3 + FORMANTS, len(pitch)), np.float32)
    scratch = lane_rows(N_FFT), lane_rows(POINTS), lane_rows(POINTS)
    _measure(samples, pitch, formants, LONG_WINDOW, make_plan(N_FFT), *scratch, ratios)
    harmonicity, first, second, *levels = 20 * np.log10(ratios.clip(_FLOOR, 1 / _FLOOR))
    differences = harmonicity / 2, first - second, first - levels[-1]
    return np.vstack([differences, np.where(pitch > 0, levels, _UNVOICED_LEVEL)])


@kernel
def _measure(
    samples: np.ndarray,
    pitch: np.ndarray,
    formants: np.ndarray,
    window: np.ndarray,
    plan: FftPlan,
    work: np.ndarray,
    spectrum: np.ndarray,
    lags: np.ndarray,
    ratios: np.ndarray,
) -> None:
    first = next_voiced(pitch, 0)
    while first < pitch.shape[0]:
        count = load_block(work, samples, first, pitch.shape[0], window)
        power_spectrum(work, plan, spectrum)
        _autocorrelate(spectrum, plan, work, lags)
        for k in range(POINTS):
            store_row(spectrum, k, sqrt(load_row(spectrum, k)))
        for lane in range(count):
            frame = first + lane
            if pitch[frame] == 0:
                continue
            periodic = lags[_nearest_peak(lags, lane, SAMPLE_RATE / pitch[frame], POINTS), lane]
            ratios[0, frame] = periodic / max(lags[0, lane] - periodic, _FLOOR)
            spacing = pitch[frame] / _BIN_WIDTH
            fundamental = max(
                spectrum[_nearest_peak(spectrum, lane, spacing, spacing / 2), lane], _FLOOR
            )
            for row in range(1, 3):
                ratios[row, frame] = _harmonic(spectrum, lane, spacing, row + 1)[1] / fundamental
            for row in range(FORMANTS):
                level = _formant_level(spectrum, lane, spacing, formants[row, frame] / _BIN_WIDTH)
                ratios[3 + row, frame] = level / fundamental if level > 0 else 1
        first = next_voiced(pitch, first + LANES)


@inline
def _autocorrelate(power: np.ndarray, plan: FftPlan, work: np.ndarray, lags: np.ndarray) -> None:
    """The size of each lag. The power is even, so the forward transform is its own inverse."""
    for k in range(N_FFT):
        store_row(work, k, load_row(power, min(k, N_FFT - k)))
    transform(work, plan)
    for k in range(POINTS // 2 + 1):
        low, _, high, _ = read_bins(work, plan, k)
        store_row(lags, k, abs(low))
        store_row(lags, POINTS - 1 - k, abs(high))


@inline
def _formant_level(spectrum: np.ndarray, lane: int, spacing: float, centre: float) -> float:
    """The strongest harmonic near a formant; zero if there is none, or it is the fundamental."""
    low, high = (1 - _FORMANT_REACH) * centre, (1 + _FORMANT_REACH) * centre
    best, level = 0, 0.0
    for number in range(max(1, int(low / spacing + 0.5)), int(high / spacing + 1.5)):
        place, height = _harmonic(spectrum, lane, spacing, number)
        if low < place < high and height > level:
            best, level = number, height
    return level if best > 1 else 0.0


@inline
def _harmonic(spectrum: np.ndarray, lane: int, spacing: float, number: int) -> tuple[float, float]:
    """Its place in bins, and its magnitude."""
    k = _nearest_peak(spectrum, lane, number * spacing, spacing / 2)
    if _is_peak(spectrum, k, lane):
        return refine_peak(spectrum, k, lane)
    return number * spacing, spectrum[k, lane]


@inline
def _nearest_peak(rows: np.ndarray, lane: int, place: float, reach: float) -> int:
    """The row of the nearest peak within `reach` of `place`; failing that, the nearest row."""
    centre, lowest, highest = int(place + 0.5), int(place - reach + 0.5), int(place + reach + 0.5)
    for distance in range(int(reach) + 2):
        if centre + distance <= highest and _is_peak(rows, centre + distance, lane):
            return centre + distance
        if centre - distance >= lowest and _is_peak(rows, centre - distance, lane):
            return centre - distance
    return centre


@inline
def _is_peak(rows: np.ndarray, k: int, lane: int) -> bool:
    return 0 < k < POINTS - 1 and rows[k - 1, lane] < rows[k, lane] > rows[k + 1, lane]
