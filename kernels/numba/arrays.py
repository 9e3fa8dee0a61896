"""Tensors as the NumPy arrays that kernels take, and memory for their results."""

import math
import weakref

import numpy as np
import torch
from torch import Tensor

SPARE_BYTES = 512 << 20  # The most freed memory that is kept for later results.

_NUMPY_DTYPES = {
    torch.float32: np.float32,
    torch.float64: np.float64,
    torch.int64: np.int64,
    torch.int32: np.int32,
    torch.uint8: np.uint8,
    torch.int8: np.int8,
}
_LARGE = 1 << 19
_CACHE_LINE = 64
_HOST = torch.device("cpu")

# Oldest first, by id. Only atomic dict operations touch it: a finaliser may run at any moment, on
# any thread, so a lock could deadlock.
spare_blocks: dict[int, np.ndarray] = {}


def as_array(tensor: Tensor) -> np.ndarray:
    """A C-contiguous array of the tensor's values; the same memory if the tensor is contiguous."""
    try:
        return tensor.contiguous().numpy()  # Four operators fewer, where autograd is off.
    except RuntimeError:
        return tensor.contiguous().numpy(force=True)


def empty(shape: tuple[int, ...] | torch.Size, dtype: torch.dtype = torch.float32) -> Tensor:
    """Like `torch.empty`, but a large tensor reuses the memory of one that has died.

    Touching fresh memory costs up to 0.8 ms a megabyte in page faults, more than most kernels
    take. New blocks come from NumPy, which asks the system for huge pages where torch does not.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE or dtype not in _NUMPY_DTYPES:
        return torch.empty(size=shape, dtype=dtype, device=_HOST)  # The quickest spelling.
    block = _take_block(size + _CACHE_LINE)
    start = -block.ctypes.data % _CACHE_LINE
    array = block[start : start + size].view(_NUMPY_DTYPES[dtype]).reshape(shape)
    # The tensor's storage holds the only reference to `array`, and outlives every view of it.
    weakref.finalize(array, _keep_block, block).atexit = False
    return torch.from_numpy(array)


def _take_block(size: int) -> np.ndarray:
    for block in sorted(spare_blocks.copy().values(), key=len):
        if size <= len(block) <= 1.5 * size and spare_blocks.pop(id(block), None) is not None:
            return block
    return np.empty(size + size // 8, np.uint8)  # Room for a slightly longer batch next time.


def _keep_block(block: np.ndarray) -> None:
    if len(block) > SPARE_BYTES:
        return
    spare_blocks[id(block)] = block
    kept = 0
    for key, spare in reversed(spare_blocks.copy().items()):
        kept += len(spare)
        if kept > SPARE_BYTES:
            spare_blocks.pop(key, None)
