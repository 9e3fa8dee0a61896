"""What code written once for NumPy, CuPy and other array API libraries needs beyond the standard.

CuPy follows the standard in nearly everything, but its arrays do not name their namespace, and it
works on a current device instead of taking `device=`.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any


def is_cupy(array: object) -> bool:
    return "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray)


def is_tensor(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def namespace(array: Array) -> Any:
    """The module whose functions work on `array`."""
    return sys.modules["cupy"] if is_cupy(array) else array.__array_namespace__()


def current_device(array: Array) -> AbstractContextManager[object]:
    """A context in which `array`'s device is the current one."""
    return array.device if is_cupy(array) else nullcontext()


def asarray_like(values: np.ndarray, like: Array) -> Array:
    """Host `values` in the library and on the device of `like`; floats take its dtype too."""
    dtype = like.dtype if values.dtype.kind == "f" else None
    placement = {} if is_cupy(like) else {"device": like.device}
    return namespace(like).asarray(values, dtype=dtype, **placement)


def take_rows(array: Array, rows: np.ndarray) -> Array:
    """A copy of the rows of `array` whose numbers are in the host array `rows`."""
    return namespace(array).take(array, asarray_like(rows, array), axis=0)


def to_numpy(array: Array) -> np.ndarray:
    return array.get() if is_cupy(array) else np.from_dlpack(array, device="cpu")
