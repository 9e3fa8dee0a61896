import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy import fft, linalg, signal

from fastser.kernels.numba.is10.line_spectrum import line_spectral_frequencies
from fastser.kernels.numba.is10.spectral import spectral_contours

LOUDNESS, CEPSTRA, BANDS, LINES = 0, slice(1, 16), slice(16, 24), slice(24, 32)


def log_mel(power, count, highest):
    mels = 1127 * np.log(1 + np.arange(257) * 31.25 / 700)
    edges = np.linspace(*(1127 * np.log(1 + np.array([20, highest]) / 700)), count + 2)
    filters = np.array([np.interp(mels, edges[i : i + 3], [0, 1, 0]) for i in range(count)])
    return np.log(filters[:, 2:] @ power[2:])


def lines_by_roots(lags):
    predictor = np.r_[1, -linalg.solve_toeplitz(lags[:-1], lags[1:]), 0]
    roots = [np.roots(predictor + sign * predictor[::-1]) for sign in (1, -1)]
    angles = np.sort(np.angle(np.concatenate(roots)))
    return angles[(angles > 1e-6) & (angles < np.pi - 1e-6)]


@given(length=st.integers(960, 7000), seed=st.integers(0, 99))
def test_contours_match_their_definitions(length, seed):
    samples = np.random.default_rng(seed).normal(0, 0.1, length).astype(np.float32)
    frames = sliding_window_view(samples.astype(float), 960)[::160, :400]
    emphasised = frames - 0.97 * np.c_[frames[:, 0], frames[:, :-1]]
    power = abs(np.fft.rfft(emphasised * np.hamming(400), 512)).T ** 2
    cepstra = fft.dct(log_mel(power, 26, 8000), axis=0)[:15] / np.sqrt(2 * 26)
    cepstra *= 1 + 11 * np.sin(np.pi * np.arange(15)[:, None] / 22)
    lags = np.fft.irfft(np.r_[4 * power[:1], power[1:137]], 512 * 11 // 16, axis=0)[:9]
    intensity = frames[:, 0] ** 2 * 0.08 / np.hamming(400).sum()

    contours = spectral_contours(samples)

    assert_allclose(contours[LOUDNESS], (intensity / 1e-6) ** 0.3, rtol=1e-5)
    assert_allclose(contours[CEPSTRA], cepstra, atol=1e-3)
    assert_allclose(contours[BANDS], log_mel(power, 8, 6500), atol=1e-4)
    assert_allclose(contours[LINES].T, [lines_by_roots(column) for column in lags.T], atol=1e-3)


def test_silence_lies_on_the_floors_with_a_flat_line_spectrum():
    contours = spectral_contours(np.zeros(960, np.float32))[:, 0]
    assert contours[LOUDNESS] == 0
    assert_allclose(contours[CEPSTRA], np.r_[np.sqrt(52) * np.log(1e-8), np.zeros(14)], atol=1e-3)
    assert_allclose(contours[BANDS], np.log(1e-12), rtol=1e-6)
    assert_allclose(contours[LINES], np.arange(1, 9) * np.pi / 9, rtol=1e-6)


@given(angles=st.lists(st.floats(0.2, 2.9), min_size=4, max_size=4), radius=st.floats(0.1, 0.98))
def test_line_spectrum_of_four_resonances(angles, radius):
    poles = radius * np.exp(1j * np.array(angles))
    _, response = signal.freqz(1, np.poly(np.r_[poles, poles.conj()]).real, 4096)
    power = abs(response) ** 2
    lags = np.fft.irfft(power + 1e-4 * power.mean())[:9].astype(np.float32)
    lines = line_spectral_frequencies(lags[:, None].copy())[:, 0]
    assert_allclose(lines, lines_by_roots(lags.astype(float)), atol=1e-5)


@pytest.mark.parametrize("angle", [0, 0.01, 0.7, 2, np.pi])
def test_a_singular_autocorrelation_gives_valid_angles(angle):
    lines = line_spectral_frequencies(np.cos(angle * np.arange(9, dtype=np.float32))[:, None])
    assert np.all((lines >= 0) & (lines <= np.float32(np.pi)))
    assert abs(lines - angle).min() < 0.02
