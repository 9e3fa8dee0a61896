"""The two kinds of frame, 20 ms and 60 ms long. Frame t of either starts at sample `t * HOP`."""

import numpy as np

from fastser.kernels.numba.is10.framing import HOP, PITCH_FRAME, SAMPLE_RATE
from fastser.kernels.numba.jit import inline

FRAME_RATE = SAMPLE_RATE / HOP
SHORT_FFT = 512
SHORT_WINDOW = np.hamming(2 * HOP).astype(np.float32)
LONG_WINDOW = np.exp(-0.5 * (np.linspace(-1, 1, PITCH_FRAME) / 0.4) ** 2).astype(np.float32)


@inline
def next_voiced(pitch: np.ndarray, frame: int) -> int:
    """The first voiced frame from `frame` on, or a number past the last frame."""
    while frame < pitch.shape[0] and pitch[frame] == 0:
        frame += 1
    return frame
