import numpy as np
import torch

from fastser.kernels.fft_plan import MAX_SIZE, radices
from fastser.ops.backends import use_backend
from fastser.ops.spectrogram import Analysis, analyse

SIZES = [size for size in range(1, MAX_SIZE + 1) if radices(size)]


def test_the_sizes_people_use_have_a_plan():
    assert {256, 320, 400, 480, 512, 640, 800, 960, 1024, 1200, 2048, 4096} <= set(SIZES)
    assert not any(radices(size) for size in (0, -16, 200, 255, 448, 2 * MAX_SIZE))


def test_every_planned_size_matches_numpy():
    for size in SIZES:
        frames = np.random.default_rng(size).standard_normal((19, size), np.float32)
        waves = torch.from_numpy(frames).reshape(1, -1)
        with use_backend("numba"):
            ours = analyse([waves], torch.ones(size), Analysis(size, power=None))[0]
        exact = np.fft.rfft(frames.astype(np.float64))
        np.testing.assert_allclose(ours, exact, rtol=0, atol=5e-7 * np.abs(exact).max())
