"""Keeps the memory of the last large result that was dropped, for the next one.

The C library does the same for blocks under 32 MB, and returns larger ones to the system. Touching
46 MB afresh cost 4 ms in page faults, at times 55 ms on a virtual machine, beside 20 ms of work.
"""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

_KEPT_BYTES = range(2**24, 2**28)

_spare: deque[NDArray[np.float32]] = deque(maxlen=1)


def recycled_floats(*shape: int) -> NDArray[np.float32]:
    """An uninitialised array. Its memory is used again only when no view of it is left."""
    size = math.prod(shape)
    if 4 * size not in _KEPT_BYTES:
        return np.empty(shape, np.float32)
    block = None
    with suppress(IndexError):
        block = _spare.pop()
    if block is None or not size <= block.size <= 2 * size:
        block = np.empty(size, np.float32)
    # Through a memoryview, every later view refers to `lent` instead of directly to `block`.
    lent = np.frombuffer(block.data, np.float32, size)
    weakref.finalize(lent, _spare.append, block)
    return lent.reshape(shape)
