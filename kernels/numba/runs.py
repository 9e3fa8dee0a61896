"""Copying, adding and clearing runs of values. Numba's slice assignment is not vectorised."""

from typing import Any

from fastser.kernels.numba.jit import inline
from fastser.kernels.numba.simd import LANES, load, load_part, splat, store, store_part


@inline
def copy(target: Any, source: Any, count: int) -> None:
    whole = count - count % LANES
    for start in range(0, whole, LANES):
        store(target, start, load(source, start))
    if whole < count:
        store_part(target, whole, load_part(source, whole, count - whole), count - whole)


@inline
def add(target: Any, source: Any, count: int) -> None:
    for start in range(0, count, LANES):
        left = count - start
        both = load_part(target, start, left) + load_part(source, start, left)
        store_part(target, start, both, left)


@inline
def clear(target: Any, count: int) -> None:
    for start in range(0, count, LANES):
        store_part(target, start, splat(target, 0), count - start)
