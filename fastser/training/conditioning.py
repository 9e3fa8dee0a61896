"""Takes out of a clip's log spectrogram what tells of the recording and not of the speech."""

import math

import numpy as np
import torch
from torch import Tensor

from fastser.models import MIN_FRAMES

_DECIBEL = math.log(10) / 20
_SILENCE = 30 * _DECIBEL
_FLOOR = 55 * _DECIBEL
_LOUDEST_SHARE = 0.05  # A click or a slammed door in fewer frames does not set the level.


def condition(spec: Tensor) -> Tensor:
    """Return (frames, 129), from the host, less its silent ends, noise floor and channel."""
    values = spec.numpy()  # NumPy's calls cost a fraction of torch's on one clip.
    peaks = values.max(axis=1)
    level = np.sort(peaks)[-1 - int(_LOUDEST_SHARE * len(peaks))]
    loud = np.flatnonzero(peaks >= level - _SILENCE)
    start = min(loud[0], len(values) - MIN_FRAMES)
    speech = np.maximum(values[start : max(loud[-1] + 1, start + MIN_FRAMES)], level - _FLOOR)
    # A microphone or a room multiplies each bin by a constant, which the logarithm adds.
    speech -= speech.mean(axis=0, dtype=np.float64).astype(speech.dtype)
    return torch.from_numpy(speech)
