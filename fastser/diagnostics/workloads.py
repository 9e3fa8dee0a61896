"""Realistic batch shapes for the benchmarks, without the recordings."""

import numpy as np
import torch
from torch import Tensor

# Every fifth percentile of EmoDB's lengths in spectrogram frames, capped at 700.
# fmt: off
_EMODB_PERCENTILES = (
    152, 194, 209, 224, 237, 252, 261, 277, 294, 305, 322,
    335, 355, 371, 393, 412, 434, 466, 490, 590, 700,
)
# fmt: on


def emodb_frames(batch: int) -> Tensor:
    """`batch` lengths spread as EmoDB's are, in a fixed random order."""
    shares = (np.random.default_rng(0).permutation(batch) + 0.5) / batch
    return torch.from_numpy(np.quantile(_EMODB_PERCENTILES, shares)).round().long()
