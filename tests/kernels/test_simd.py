import numpy as np
import pytest
import scipy.special

from fastser.kernels.numba.elementary import exp, log, sigmoid, tanh
from fastser.kernels.numba.jit import kernel
from fastser.kernels.numba.simd import LANES, load_part, splat, store_part, total


@kernel
def apply_all(x, out):
    for start in range(0, len(x), LANES):
        left = len(x) - start
        vector = load_part(x, start, left)
        store_part(out, (0, start), exp(vector), left)
        store_part(out, (1, start), tanh(vector), left)
        store_part(out, (2, start), sigmoid(vector), left)
        store_part(out, (3, start), log(abs(vector)), left)


@kernel
def vector_sum(x):
    running = splat(x, 0)
    for start in range(0, len(x), LANES):
        running += load_part(x, start, len(x) - start)
    return total(running)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions_are_good_to_a_few_units_in_the_last_place(dtype):
    magnitudes = np.geomspace(1e-20, 39, 5003)
    x = np.concatenate([magnitudes, -magnitudes, [np.nan]]).astype(dtype)
    out = np.full((4, len(x) + 1), 7, dtype)
    apply_all(x, out)
    wide = x.astype(np.float64)
    expected = [np.exp(wide), np.tanh(wide), scipy.special.expit(wide), np.log(abs(wide))]
    np.testing.assert_allclose(out[:, :-1], expected, rtol=3 * np.finfo(dtype).eps)
    assert (out[:, -1] == 7).all()


def test_activations_saturate():
    x = np.array([-np.inf, -1e30, 1e30, np.inf], np.float32)
    out = np.empty((4, 4), np.float32)
    apply_all(x, out)
    np.testing.assert_allclose(out[1:3], [[-1, -1, 1, 1], [0, 0, 1, 1]], atol=1e-17)


@pytest.mark.parametrize("length", [0, 1, LANES - 1, LANES, 3 * LANES + 1])
def test_partial_loads_stop_at_the_end(length):
    assert vector_sum(np.ones(100, np.float32)[:length]) == length
