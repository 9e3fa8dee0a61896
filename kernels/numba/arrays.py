"""Tensors as the NumPy arrays that kernels take."""

import numpy as np
import torch
from torch import Tensor

_NUMPY_DTYPES = {
    torch.float32: np.float32,
    torch.float64: np.float64,
    torch.int64: np.int64,
    torch.int32: np.int32,
    torch.uint8: np.uint8,
}
_HUGE_PAGE_THRESHOLD = 1 << 22
_CACHE_LINE = 64


def as_array(tensor: Tensor) -> np.ndarray:
    """A C-contiguous array of the tensor's values; the same memory if the tensor is contiguous."""
    return tensor.contiguous().numpy(force=True)


def empty(shape: tuple[int, ...] | torch.Size, dtype: torch.dtype = torch.float32) -> Tensor:
    """Like `torch.empty`, but a large block comes from NumPy.

    NumPy asks the system for huge pages and torch does not: touching 46 MB for the first time
    costs 11 ms in page faults from torch, more than most kernels take.
    """
    size = torch.Size(shape).numel() * dtype.itemsize
    if size < _HUGE_PAGE_THRESHOLD or dtype not in _NUMPY_DTYPES:
        return torch.empty(shape, dtype=dtype, device="cpu")
    block = np.empty(size + _CACHE_LINE, np.uint8)
    start = -block.ctypes.data % _CACHE_LINE
    return torch.from_numpy(block[start : start + size].view(_NUMPY_DTYPES[dtype]).reshape(shape))
