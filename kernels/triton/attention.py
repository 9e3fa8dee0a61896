"""Self-attention within each clip in Triton, for half precision.

B clips lie in slots of T rows; H heads of W values.

    projected  (B * T, 3, H, W): queries, keys and values
    mixed      (B * T, H, W), zero past each clip's end
    totals     (B * T, H), float32: log2 of each softmax's denominator

A program owns M rows of one head and walks the rest of its clip N rows at a time, so no score is
stored and padding costs nothing. Backward, it owns those rows as queries and as keys: it computes
each score twice, and in return needs no atomics.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastser.kernels.triton.tiles import launch, load_length

FORWARD_TILE = {"M": 64, "N": 64, "num_warps": 4, "num_stages": 2}
BACKWARD_TILE = {"M": 64, "N": 32, "num_warps": 4, "num_stages": 1}
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _head(lengths_ptr, T, H: tl.constexpr, W: tl.constexpr, M: tl.constexpr):
    """The clip's length, this program's first row, and where its head starts in each array."""
    across = tl.cdiv(T, M)
    clip, head = (tl.program_id(0) // across).to(tl.int64), tl.program_id(1)
    first = tl.program_id(0) % across * M
    return (
        load_length(lengths_ptr, clip, T),
        first,
        (clip * T * 3 * H + head) * W,
        clip * T * H + head,
    )


@triton.jit
def _at(rows, PITCH: tl.constexpr, W: tl.constexpr):
    return rows[:, None].to(tl.int64) * PITCH + tl.arange(0, W)[None, :]


@triton.jit
def _load(ptr, rows, length, PITCH: tl.constexpr, W: tl.constexpr):
    return tl.load(ptr + _at(rows, PITCH, W), rows[:, None] < length, other=0.0)


@triton.jit
def _store(ptr, values, rows, length, T, PITCH: tl.constexpr, W: tl.constexpr):
    inside = tl.where(rows[:, None] < length, values, 0.0)
    tl.store(ptr + _at(rows, PITCH, W), inside, rows[:, None] < T)


@triton.jit(do_not_specialize=["T"])
def attention_forward(
    projected_ptr,
    lengths_ptr,
    mixed_ptr,
    totals_ptr,
    T,
    H: tl.constexpr,
    W: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
):
    length, first, projected_at, head_at = _head(lengths_ptr, T, H, W, M)
    projected_ptr += projected_at
    own = first + tl.arange(0, M)
    queries = _load(projected_ptr, own, length, 3 * H * W, W)
    peak = tl.full((M,), float("-inf"), tl.float32)
    total = tl.full((M,), 1, tl.float32)
    sums = tl.zeros((M, W), tl.float32)
    for start in range(0, tl.where(first < length, length, 0), N):
        others = start + tl.arange(0, N)
        keys = _load(projected_ptr + H * W, others, length, 3 * H * W, W)
        values = _load(projected_ptr + 2 * H * W, others, length, 3 * H * W, W)
        scores = tl.dot(queries, tl.trans(keys)) * (LOG2_E * W**-0.5)
        scores = tl.where(others[None, :] < length, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        shrink, weights = tl.exp2(peak - higher), tl.exp2(scores - higher[:, None])
        sums = tl.dot(weights.to(values.dtype), values, sums * shrink[:, None])
        peak, total = higher, total * shrink + tl.sum(weights, 1)
    _store(mixed_ptr + head_at * W, sums / total[:, None], own, length, T, H * W, W)
    tl.store(totals_ptr + head_at + own * H, peak + tl.log2(total), own < T)


@triton.jit
def _load_softmax(
    upstream_ptr, mixed_ptr, totals_ptr, rows, length, H: tl.constexpr, W: tl.constexpr
):
    """These queries' upstream gradient, its product with their output, and their totals."""
    upstream = _load(upstream_ptr, rows, length, H * W, W)
    mixed = _load(mixed_ptr, rows, length, H * W, W)
    along = tl.sum(upstream.to(tl.float32) * mixed.to(tl.float32), 1)
    return upstream, along, tl.load(totals_ptr + rows * H, rows < length, other=0.0)


@triton.jit(do_not_specialize=["T"])
def attention_backward(
    upstream_ptr,
    projected_ptr,
    lengths_ptr,
    mixed_ptr,
    totals_ptr,
    grad_ptr,
    T,
    H: tl.constexpr,
    W: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
):
    PITCH: tl.constexpr = 3 * H * W
    SCALE: tl.constexpr = W**-0.5
    length, first, projected_at, head_at = _head(lengths_ptr, T, H, W, M)
    projected_ptr += projected_at
    grad_ptr += projected_at
    upstream_ptr += head_at * W
    mixed_ptr += head_at * W
    totals_ptr += head_at
    own, end = first + tl.arange(0, M), tl.where(first < length, length, 0)

    queries = _load(projected_ptr, own, length, PITCH, W)
    upstream, along, totals = _load_softmax(upstream_ptr, mixed_ptr, totals_ptr, own, length, H, W)
    d_queries = tl.zeros((M, W), tl.float32)
    for start in range(0, end, N):
        others = start + tl.arange(0, N)
        keys = _load(projected_ptr + H * W, others, length, PITCH, W)
        values = _load(projected_ptr + 2 * H * W, others, length, PITCH, W)
        scores = tl.dot(queries, tl.trans(keys)) * (LOG2_E * SCALE) - totals[:, None]
        weights = tl.where(others[None, :] < length, tl.exp2(scores), 0.0)
        d_scores = weights * (tl.dot(upstream, tl.trans(values)) - along[:, None])
        d_queries = tl.dot(d_scores.to(keys.dtype), keys, d_queries)
    _store(grad_ptr, d_queries * SCALE, own, length, T, PITCH, W)

    own_keys = _load(projected_ptr + H * W, own, length, PITCH, W)
    own_values = _load(projected_ptr + 2 * H * W, own, length, PITCH, W)
    d_keys, d_values = tl.zeros((M, W), tl.float32), tl.zeros((M, W), tl.float32)
    for start in range(0, end, N):
        # Queries past the clip's end are zero, as is their upstream gradient, and add nothing.
        others = start + tl.arange(0, N)
        askers = _load(projected_ptr, others, length, PITCH, W)
        theirs, their_along, their_totals = _load_softmax(
            upstream_ptr, mixed_ptr, totals_ptr, others, length, H, W
        )
        scores = tl.dot(own_keys, tl.trans(askers)) * (LOG2_E * SCALE) - their_totals[None, :]
        weights = tl.where(own[:, None] < length, tl.exp2(scores), 0.0)
        d_values = tl.dot(weights.to(theirs.dtype), theirs, d_values)
        d_scores = weights * (tl.dot(own_values, tl.trans(theirs)) - their_along[None, :])
        d_keys = tl.dot(d_scores.to(askers.dtype), askers, d_keys)
    _store(grad_ptr + H * W, d_keys * SCALE, own, length, T, PITCH, W)
    _store(grad_ptr + 2 * H * W, d_values, own, length, T, PITCH, W)


def forward(projected: Tensor, lengths: Tensor) -> list[Tensor]:
    """The mixed rows and the totals."""
    rows, _, heads, width = projected.shape
    mixed = projected.new_empty(rows, heads, width)
    totals = projected.new_empty(rows, heads, dtype=torch.float32)
    _launch(attention_forward, FORWARD_TILE, len(lengths), projected, lengths, mixed, totals)
    return [mixed, totals]


def backward(
    upstream: Tensor, projected: Tensor, lengths: Tensor, mixed: Tensor, totals: Tensor
) -> Tensor:
    """The gradient of `projected`."""
    grad = projected.new_empty(projected.shape)
    arrays = upstream, projected, lengths, mixed, totals, grad
    _launch(attention_backward, BACKWARD_TILE, len(lengths), *arrays)
    return grad


def _launch(kernel: triton.JITFunction, tile: dict[str, int], count: int, *arrays: Tensor) -> None:
    rows, *_, heads, width = arrays[0].shape
    steps = rows // count
    grid = triton.cdiv(steps, tile["M"]) * count, heads
    launch(kernel, grid, *(array.contiguous() for array in arrays), steps, heads, width, **tile)
