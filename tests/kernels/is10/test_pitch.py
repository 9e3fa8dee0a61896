import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline

from fastser.kernels.numba.is10.perturbation import perturbation_contours
from fastser.kernels.numba.is10.pitch import HIGHEST_PITCH, LOWEST_PITCH, _track, pitch_contours
from fastser.kernels.numba.is10.spline import spline_matrix


def voice(frequency, length=4000):
    harmonics = np.arange(1, 3000 // frequency)[:, None]
    phases = 2 * np.pi * frequency / 16000 * harmonics * np.arange(length)
    return (0.1 * (np.sin(phases) / harmonics).sum(0)).astype(np.float32)


def pulse_train(periods, amplitudes, count=120):
    """Damped pulses whose spacings and heights cycle through the given ones."""
    impulses = np.zeros(count * max(periods))
    impulses[np.cumsum(np.resize(periods, count - 1))] = np.resize(amplitudes, count - 1)
    pulse = np.exp(-np.arange(40) / 6) * np.sin(np.arange(40) / 2)
    return np.convolve(impulses, pulse).astype(np.float32)


@given(frequency=st.floats(110, 600))
def test_pitch_of_a_steady_voice(frequency):
    contours = pitch_contours(voice(frequency))
    envelope, voicing, pitch = contours[:, 1:]
    assert not contours[:, 0].any()
    assert_allclose(pitch, frequency, rtol=0.005)
    assert_allclose(envelope, frequency, rtol=0.005)
    assert np.all((voicing > 0.75) & (voicing < 1))


def test_a_missing_fundamental_is_still_the_pitch():
    fundamental = 0.1 * np.sin(2 * np.pi * 200 / 16000 * np.arange(4000, dtype=np.float32))
    assert_allclose(pitch_contours(voice(200) - fundamental)[2, 1:], 200, rtol=0.005)


@pytest.mark.parametrize("level", [0, 0.1])
def test_silence_and_noise_are_unvoiced(level):
    samples = np.random.default_rng(0).normal(0, level, 16000).astype(np.float32)
    envelope, voicing, pitch = pitch_contours(samples)
    assert not pitch.any() and not envelope.any()
    assert voicing.max() <= (0.75 if level else 0)


def test_tracking_mends_lone_frames_and_the_envelope_bridges_gaps():
    pitch = np.array([0, 300, 0, 100, 200, 100, 0, 0, 180, 180], np.float32)
    envelope = np.zeros_like(pitch)
    _track(pitch, envelope)
    assert_array_equal(pitch, [0, 0, 0, 100, 100, 100, 0, 0, 180, 180])
    assert_array_equal(envelope[:-1], [0, 0, 0, 100, 100, 100, 100, 100, 120])


def test_spline_matrix_matches_scipy():
    knots, points = np.log(np.arange(1, 20)), np.linspace(0, np.log(19), 50)
    expected = CubicSpline(knots, np.eye(19), bc_type="natural")(points)
    assert_allclose(spline_matrix(knots, points), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("periods", "amplitudes", "jitter", "ddp", "shimmer"),
    [
        ([80], [1], 0, 0, 0),
        ([79, 81], [1], 2 / 80, 0, 0),
        ([81, 81, 85, 85], [1], 2 / 83, 4 / 83, 0),
        ([80], [0.9, 1.1], 0, 0, 0.2),
    ],
)
def test_jitter_and_shimmer_of_pulse_trains(periods, amplitudes, jitter, ddp, shimmer):
    samples = np.pad(pulse_train(periods, amplitudes), (20, 0))
    contours = perturbation_contours(samples, np.full(50, 200, np.float32))
    # Frames hold different numbers of periods, so their mean is not quite the periods' mean.
    assert_allclose(contours[:, 2:].mean(1), [jitter, ddp, shimmer], rtol=0.03, atol=1e-4)


@given(gain=st.floats(0.01, 2), offset=st.floats(-0.01, 0.01))
def test_jitter_and_shimmer_ignore_gain_and_offset(gain, offset):
    rng = np.random.default_rng(0)
    samples = pulse_train(rng.integers(76, 85, 120), rng.uniform(0.8, 1, 120))
    pitch = np.full(50, 200, np.float32)
    expected = perturbation_contours(samples, pitch)
    assert_allclose(perturbation_contours(samples * gain + offset, pitch), expected, atol=1e-4)


def test_periods_are_not_compared_across_a_gap():
    samples = np.r_[pulse_train([70], [1])[:1600], pulse_train([90], [0.5])]
    pitch = np.repeat(np.float32([16000 / 70, 0, 16000 / 90]), [6, 6, 10])
    assert_allclose(perturbation_contours(samples, pitch), 0, atol=1e-4)


@pytest.mark.parametrize("pitch", [LOWEST_PITCH, HIGHEST_PITCH])
def test_the_period_search_stays_inside_the_frames(pitch):
    for frames in range(1, 12):
        length = 960 + 160 * (frames - 1)
        followed_by_junk = np.r_[voice(pitch, length), np.full(500, np.inf, np.float32)]
        contours = perturbation_contours(followed_by_junk, np.full(frames, pitch, np.float32))
        expected = perturbation_contours(voice(pitch), np.full(frames, pitch, np.float32))
        assert_array_equal(contours, expected)
