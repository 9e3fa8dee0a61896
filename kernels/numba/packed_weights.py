"""Keeps a rearranged weight for as long as its values stay the same.

The values themselves are compared, which takes microseconds for a convolution. A tensor's version
would miss an edit through `.data` or NumPy.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from torch import Tensor

from fastser.kernels.numba.arrays import as_array

Packed = TypeVar("Packed")

MOST_LAYERS, LARGEST_BYTES = 64, 1 << 18


def while_unchanged(
    pack: Callable[[Tensor, Tensor, int], Packed],
) -> Callable[[Tensor, Tensor, int], Packed]:
    """Remember `pack(weight, bias, setting)`. Nobody may change what it returns."""
    kept: dict[int, tuple[tuple[Any, ...], Packed]] = {}  # By the weight's address.

    @wraps(pack)
    def remembered(weight: Tensor, bias: Tensor, setting: int) -> Packed:
        if weight.nbytes > LARGEST_BYTES:
            return pack(weight, bias, setting)
        values = as_array(weight).tobytes(), as_array(bias).tobytes()
        given = weight.shape, weight.dtype, setting, values
        entry = kept.get(weight.data_ptr())
        if entry is None or entry[0] != given:
            if len(kept) >= MOST_LAYERS:
                kept.clear()
            entry = kept[weight.data_ptr()] = given, pack(weight, bias, setting)
        return entry[1]

    return remembered
