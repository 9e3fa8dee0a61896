"""Zero mean and unit deviation over each clip, whose three passes stay in the cache.

starts   where each clip begins in the flat input, which may have padding between them
offsets  clip b is values offsets[b] to offsets[b + 1] of the output
"""

from typing import Any

import numpy as np
from torch import Tensor

from fastser.kernels.numba.arrays import as_array, empty
from fastser.kernels.numba.jit import kernel
from fastser.kernels.numba.threads import run_parallel
from fastser.kernels.numba.tiles import element


def forward(rows: Tensor, starts: np.ndarray, offsets: np.ndarray, epsilon: float) -> Tensor:
    """The clips end to end. Here `starts` and `offsets` count rows."""
    output, bins = empty((int(offsets[-1]), rows.shape[1])), rows.shape[1]
    arrays = as_array(output).ravel(), as_array(rows).ravel(), starts * bins, offsets * bins
    run_parallel(_standardise, len(starts), *arrays, epsilon, grain=4)
    return output


@kernel
def _standardise(
    start: int, stop: int, output: Any, values: Any, starts: Any, offsets: Any, epsilon: float
) -> None:
    for clip in range(start, stop):
        first, place, count = starts[clip], offsets[clip], offsets[clip + 1] - offsets[clip]
        total = energy = 0.0
        for i in range(count):
            total += element(values, first + i)
        mean = total / count
        for i in range(count):
            energy += (element(values, first + i) - mean) ** 2
        scale = 1 / np.sqrt(energy / count + epsilon)
        for i in range(count):
            output[np.uint64(place + i)] = (element(values, first + i) - mean) * scale
