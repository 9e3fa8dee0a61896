"""Self-attention within packed clips, a clip and a head at a time, with no padding and no mask.

    projected  (rows, 3, heads, width): queries, keys and values
    offsets    clip b is rows offsets[b] to offsets[b + 1]
    weights    (BLOCK, steps): the softmax for one block of queries; backward computes it again

Made for clips of up to a few hundred steps, whose keys and values stay in the cache.
"""

from operator import sub
from typing import Any

import numpy as np
from torch import Tensor

from fastser.kernels.numba import runs, scratch
from fastser.kernels.numba.arrays import as_array, empty
from fastser.kernels.numba.elementary import exp, maximum
from fastser.kernels.numba.jit import inline, kernel
from fastser.kernels.numba.simd import LANES, largest, load, splat, store, total, where
from fastser.kernels.numba.streams import prefetch
from fastser.kernels.numba.threads import run_parallel
from fastser.kernels.numba.tiles import WIDTH, multiply_tall, pack, pack_transposed, whole_panels

BLOCK = 96
QUERY, KEY, VALUE = range(3)


def forward(projected: Tensor, offsets: np.ndarray) -> Tensor:
    rows, _, heads, width = projected.shape
    output = empty((rows, heads, width), projected.dtype)
    _run(_attend, offsets, output[:, None], projected)
    return output


def backward(upstream: Tensor, projected: Tensor, offsets: np.ndarray) -> Tensor:
    gradient = empty(projected.shape, projected.dtype)
    _run(_attend_backward, offsets, gradient, upstream[:, None], projected)
    return gradient


def _run(attend: Any, offsets: np.ndarray, *tensors: Tensor) -> None:
    """Threads share out the heads, which are equal work whatever the clips' lengths."""
    rows, _, heads, _ = tensors[-1].shape
    ends = offsets.tolist()
    longest = max(map(sub, ends[1:], ends))
    arrays = map(as_array, tensors)
    run_parallel(attend, heads, longest, offsets, *arrays, grain=1 + 64 // (rows + 1))


@kernel
def _new_panels(like: Any, depth: int, columns: int) -> Any:
    return scratch.zeros((whole_panels(columns) // WIDTH, depth, WIDTH), like.dtype)


@inline
def _unpack(target: Any, source: Any) -> None:
    for row in range(len(target)):
        runs.copy(target[row], source[row], target.shape[1])


@inline
def _fetch(rows: Any, first: int, end: int, head: int) -> None:
    """Ask for one head of (rows, parts, heads, width). The hardware would miss its pieces."""
    _, parts, heads, width = rows.shape
    for piece in range(first * parts, end * parts):
        for column in range(0, width, LANES):
            prefetch(rows, (piece * heads + head) * width + column)


@kernel
def _weigh(weights: Any, queries: Any, keys: Any, steps: int) -> None:
    """The softmax of the scaled scores; zero from `steps` to the end of its vector."""
    count, width = queries.shape
    multiply_tall(weights, queries, keys, count, width, steps, False)
    for row in range(count):
        for step in range(steps, whole_panels(steps)):
            weights[row, step] = -np.inf
        highest = load(weights, (row, 0))
        for step in range(LANES, steps, LANES):
            highest = maximum(highest, load(weights, (row, step)))
        peak = largest(highest)
        mass = splat(weights, 0)
        for step in range(0, steps, LANES):
            score = (load(weights, (row, step)) - peak) * (1 / np.sqrt(width))
            weight = where(score < -60, 0, exp(score))  # Nor may denormals slow the products.
            store(weights, (row, step), weight)
            mass += weight
        share = 1 / total(mass)
        for step in range(0, steps, LANES):
            store(weights, (row, step), load(weights, (row, step)) * share)


@inline
def _softmax_backward(d_weights: Any, weights: Any, count: int, steps: int, scale: float) -> None:
    for row in range(count):
        for step in range(steps, whole_panels(steps)):
            d_weights[row, step] = 0
        products = splat(weights, 0)
        for step in range(0, steps, LANES):
            products += load(d_weights, (row, step)) * load(weights, (row, step))
        mean = total(products)
        for step in range(0, steps, LANES):
            centred = load(d_weights, (row, step)) - mean
            store(d_weights, (row, step), centred * load(weights, (row, step)) * scale)


@inline
def _attend_head(first: int, end: int, head: int, output: Any, projected: Any, room: Any) -> None:
    (keys, values, weights, mixed), width = room, projected.shape[3]
    pack_transposed(keys, projected[first:end, KEY, head])
    pack(values, projected[first:end, VALUE, head])
    for top in range(first, end, BLOCK):
        count = min(BLOCK, end - top)
        _weigh(weights, projected[top : top + count, QUERY, head], keys, end - first)
        _fetch(output, top, top + count, head)
        multiply_tall(mixed, weights, values, count, end - first, width, False)
        _unpack(output[top : top + count, 0, head], mixed)


@kernel
def _attend(start: int, stop: int, longest: int, offsets: Any, output: Any, projected: Any) -> None:
    width = projected.shape[3]
    keys, values = _new_panels(output, width, longest), _new_panels(output, longest, width)
    weights = scratch.empty((BLOCK, whole_panels(longest)), output.dtype)
    room = keys, values, weights, scratch.empty((BLOCK, whole_panels(width)), output.dtype)
    for clip in range(len(offsets) - 1):
        for head in range(start, stop):
            _fetch(projected, offsets[clip], offsets[clip + 1], head)
            _attend_head(offsets[clip], offsets[clip + 1], head, output, projected, room)


@inline
def _undo_head(
    first: int, end: int, head: int, gradient: Any, upstream: Any, projected: Any, room: Any
) -> None:
    keys, values, right, weights, d_scores, sums = room
    steps, width = end - first, projected.shape[3]
    pack_transposed(keys, projected[first:end, KEY, head])
    pack_transposed(values, projected[first:end, VALUE, head])
    for top in range(first, end, BLOCK):
        count, later = min(BLOCK, end - top), top > first
        queries = projected[top : top + count, QUERY, head]
        d_output = upstream[top : top + count, 0, head]
        _fetch(upstream, top, top + count, head)
        _weigh(weights, queries, keys, steps)
        multiply_tall(d_scores, d_output, values, count, width, steps, False)
        _softmax_backward(d_scores, weights, count, steps, 1 / np.sqrt(width))
        _fetch(gradient, top, top + count, head)
        pack(right, d_output)
        multiply_tall(sums[VALUE], weights.T, right, steps, count, width, later)
        pack(right, queries)
        multiply_tall(sums[KEY], d_scores.T, right, steps, count, width, later)
        pack(right, projected[first:end, KEY, head])
        multiply_tall(sums[QUERY, top - first :], d_scores, right, count, steps, width, False)
    for part in range(3):
        _unpack(gradient[first:end, part, head], sums[part])


@kernel
def _attend_backward(
    start: int, stop: int, longest: int, offsets: Any, gradient: Any, upstream: Any, projected: Any
) -> None:
    width, dtype = projected.shape[3], gradient.dtype
    keys, values = _new_panels(gradient, width, longest), _new_panels(gradient, width, longest)
    right = _new_panels(gradient, longest, width)
    weights = scratch.empty((BLOCK, whole_panels(longest)), dtype)
    d_scores = scratch.empty((BLOCK, whole_panels(longest)), dtype)
    sums = scratch.empty((3, longest, whole_panels(width)), dtype)
    room = keys, values, right, weights, d_scores, sums
    for clip in range(len(offsets) - 1):
        for head in range(start, stop):
            _fetch(projected, offsets[clip], offsets[clip + 1], head)
            _undo_head(offsets[clip], offsets[clip + 1], head, gradient, upstream, projected, room)
