"""Placing and loading frames. Frame t starts at sample `t * HOP`, whatever its length."""

import numpy as np

from fastser.kernels.numba.fft import load_frames
from fastser.kernels.numba.jit import inline
from fastser.kernels.numba.lanes import store_row
from fastser.kernels.numba.simd import LANES, splat

SAMPLE_RATE = 16_000
HOP = 160
SPECTRAL_FRAME = 400
PITCH_FRAME = 960


def count_frames(samples: int) -> int:
    """How many frames of the longer kind fit; every contour stops there."""
    return max(0, 1 + (samples - PITCH_FRAME) // HOP)


@inline
def load_block(
    work: np.ndarray, samples: np.ndarray, first: int, frames: int, window: np.ndarray
) -> int:
    """Window a frame per lane from `first` on, and pad with zeros. Returns how many there are."""
    count = min(LANES, frames - first)
    load_frames(work, samples, first * HOP, HOP, count, window)
    for n in range(window.shape[0], work.shape[0]):
        store_row(work, n, splat(work, 0))
    return count
