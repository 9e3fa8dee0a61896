import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

from fastser.kernels.numba.is10.functionals import FUNCTIONALS, summarise


def describe(track):
    time = np.arange(len(track))
    line = np.polyfit(time, track, 1)
    errors = track - np.polyval(line, time)
    low, lower, median, upper, high = np.percentile(track, [1, 25, 50, 75, 99])
    heights = (track - track.min()) / np.ptp(track)
    return [
        *(track.argmax(), track.argmin(), track.mean(), *line),
        *(abs(errors).mean(), (errors**2).mean()),
        *(track.std(), stats.skew(track), stats.kurtosis(track, fisher=False)),
        *(lower, median, upper, median - lower, upper - median, upper - lower),
        *(low, high, high - low, (heights > 0.75).mean(), (heights > 0.9).mean()),
    ]


@given(frames=st.integers(24, 300), seed=st.integers(0, 99))
def test_functionals_match_numpy_and_scipy(frames, seed):
    contours = np.random.default_rng(seed).normal(1, 1, (2, frames)).astype(np.float32)
    contours[:, 5:17] = 0
    smooth = ndimage.correlate1d(contours.astype(float), np.ones(3), mode="nearest") / 3
    deltas = ndimage.correlate1d(smooth, np.arange(-2, 3), mode="nearest") / 10
    expected = [
        [describe(dense), describe(sparse[sparse != 0])]
        for dense, sparse in (smooth[:, :-3], deltas[:, :-3])
    ]
    assert_allclose(summarise(contours, dense=1), expected, rtol=1e-4, atol=1e-5)


def test_a_constant_contour_has_a_level_and_nothing_else():
    levels = {"amean", "linregc2", "percentile1.0", "percentile99.0"}
    levels |= {"quartile1", "quartile2", "quartile3"}
    for frames in (4, 5, 1000):
        contours = np.full((1, frames), -132.8334, np.float32)
        plain, deltas = summarise(contours, dense=1)[:, 0]
        assert_allclose(plain, contours[0, 0] * np.isin(FUNCTIONALS, list(levels)), atol=1e-9)
        assert_array_equal(deltas, 0)


def test_a_sparse_contour_of_zeros_is_described_by_zeros():
    assert_array_equal(summarise(np.zeros((1, 50), np.float32), dense=0), 0)
