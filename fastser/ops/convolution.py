"""Convolution, bias, ReLU and max-pooling over clips, in one pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastser.clips import Clips, Slots
from fastser.errors import InputError
from fastser.lengths import row_offsets
from fastser.ops.dispatch import (
    choose_backend,
    is_cpu_inference,
    kernels_for,
    meets_triton,
    product_dtype,
)
from fastser.ops.first_order import refuse_second_derivatives
from fastser.ops.first_use import Draw, first_use
from fastser.ops.library import kernel_op
from fastser.reference import convolution as reference
from fastser.reference.convolution import output_size

_MOST_CLIPS = 65_535  # Along a CUDA grid's second and third axes.


def conv_relu(
    clips: Clips, weight: Tensor, bias: Tensor, stride: int = 1, pool: bool = False
) -> Clips:
    """A "same" convolution, ReLU and optional 2x2 max-pool of each clip, in the clips' layout.

    Rows are (frequency, channels) and `weight` is (filters, channels, size, size) with an odd size.
    The CPU kernel computes in at least float32, also under autocast.
    """
    rows = clips.rows
    _check(rows, weight, bias, stride, pool)
    if type(clips) is Clips and is_cpu_inference(rows, weight, bias):
        return _infer(clips, weight, bias, stride, pool)
    tracked = [torch.is_grad_enabled() and t.requires_grad for t in (rows, weight, bias)]
    # Without a pool the gradient is dense, and PyTorch's own backward is as fast as any.
    kernels = () if any(tracked) and not pool else ("numba", "triton")
    uncovered = None
    if meets_triton(rows.device):
        uncovered = _outside_triton(clips, weight, pool, for_rows=tracked[0])
    backend = choose_backend("conv_relu", rows.device, kernels, uncovered)
    if backend == "reference":
        return reference.conv_relu(clips, weight, bias, stride, pool)

    precision = torch.promote_types(rows.dtype, torch.float32)
    result = clips.with_lengths(output_size(clips.lengths, stride, pool))
    if backend == "triton":
        clips, dtype = clips.slotted(), product_dtype(rows)
        inputs = clips.rows.to(dtype)
    else:
        dtype, inputs = rows.dtype, rows.to(precision)
    if slotted := isinstance(clips, Slots):
        height = clips.lengths.shape[0] * output_size(clips.steps, stride, pool)
    else:
        height = int(result.lengths.sum())
    operands = inputs, weight.to(precision), bias.to(precision), clips.lengths
    output = _ConvRelu.apply(*operands, height, stride, pool, slotted, backend).to(dtype)
    if slotted:
        return result.with_padded(output.unflatten(0, (clips.lengths.shape[0], -1)))
    return result.with_rows(output)


def _infer(clips: Clips, weight: Tensor, bias: Tensor, stride: int, pool: bool) -> Clips:
    (count, bins, _), lengths = clips.rows.shape, clips.lengths.numpy()
    new_lengths = np.array([output_size(size, stride, pool) for size in lengths.tolist()], np.int64)
    offsets = row_offsets(lengths, count), row_offsets(new_lengths, sum(new_lengths.tolist()))
    sizes = *offsets, output_size(bins, stride, pool), stride, pool
    kernels = kernels_for("convolution", "numba")
    output, _ = kernels.forward(clips.rows, weight, bias, *sizes, with_winners=False)
    return Clips(output, torch.from_numpy(new_lengths))


@first_use("conv_relu")
def _check_first_use(draw: Draw) -> list[Tensor]:
    clips = Clips(draw(9, 64, 16), torch.tensor([6, 3], device="cpu"))
    weight, bias = draw(32, 16, 3, 3, scale=1 / 8), draw(32)
    with torch.no_grad():
        strided = conv_relu(clips, weight, bias, stride=2)
    return [conv_relu(clips, weight, bias, pool=True).rows, strided.rows]


def _check(rows: Tensor, weight: Tensor, bias: Tensor, stride: int, pool: bool) -> None:
    if weight.ndim != 4 or weight.shape[2] != weight.shape[3] or weight.shape[2] % 2 == 0:
        raise InputError(
            f"weight must be (filters, channels, size, size), size odd; got {tuple(weight.shape)}"
        )
    if rows.ndim != 3 or rows.shape[2] != weight.shape[1]:
        raise InputError(
            f"rows must be (time, frequency, {weight.shape[1]}); got {tuple(rows.shape)}"
        )
    if bias.shape != weight.shape[:1]:
        raise InputError(f"bias must be ({len(weight)},); got {tuple(bias.shape)}")
    if stride < 1 or (pool and stride > 1):
        raise InputError(f"stride must be positive, and 1 before a pool; got {stride}")
    if not rows.device == weight.device == bias.device:
        raise InputError(f"the rows are on {rows.device} but the weights on {weight.device}")


def _outside_triton(clips: Clips, weight: Tensor, pool: bool, for_rows: bool) -> str | None:
    filters, channels, size, _ = weight.shape
    if clips.rows.dtype == torch.float64:
        return "float64 input"
    if filters not in (16, 32, 64):
        return f"{filters} filters"
    if for_rows and (size != 3 or channels not in (4, 8, 16, 32)):
        return f"the input's gradient through {size}x{size} filters of {channels} channels"
    # Offsets within a clip are 32-bit.
    pixels = clips.steps * clips.rows.shape[1]
    if clips.lengths.shape[0] > _MOST_CLIPS or pixels * max(channels, filters) >= 2**30:
        return "a batch this large"
    return "an empty output" if min(clips.steps, clips.rows.shape[1]) <= pool else None


def _empty_output(
    rows: Tensor,
    weight: Tensor,
    bias: Tensor,
    lengths: Tensor,
    height: int,
    stride: int,
    pool: bool,
    *_: Any,
) -> tuple[Tensor, Tensor]:
    shape = (output_size(rows.shape[1], stride, pool), len(weight))
    winners = rows.new_empty(height if pool else 0, *shape, dtype=torch.uint8)
    return rows.new_empty(height, *shape), winners


@kernel_op(_empty_output)
def _conv_relu_forward(
    rows: Tensor,
    weight: Tensor,
    bias: Tensor,
    lengths: Tensor,
    height: int,
    stride: int,
    pool: bool,
    slotted: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    kernels = kernels_for("convolution", backend)
    width = output_size(rows.shape[1], stride, pool)
    if backend == "triton":
        _check_first_use(backend, rows)
        return kernels.forward(rows, weight, bias, lengths, height, width, stride, pool)
    new_lengths = output_size(lengths, stride, pool)
    rows = Slots(rows, lengths).packed().rows if slotted else rows
    offsets = row_offsets(lengths.numpy(), len(rows))
    new_offsets = row_offsets(new_lengths.numpy(), int(new_lengths.sum()) if slotted else height)
    output, winners = kernels.forward(rows, weight, bias, offsets, new_offsets, width, stride, pool)
    if slotted:
        output = _in_slots(output, new_lengths, height)
        winners = _in_slots(winners, new_lengths, height) if pool else winners
    return output, winners


def _empty_gradients(
    upstream: Tensor,
    winners: Tensor,
    rows: Tensor,
    weight: Tensor,
    lengths: Tensor,
    for_rows: bool,
    *_: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    row_gradient = rows.new_empty(rows.shape[0] if for_rows else 0, *rows.shape[1:])
    return row_gradient, weight.new_empty(weight.shape), weight.new_empty(len(weight))


@kernel_op(_empty_gradients)
def _conv_relu_backward(
    upstream: Tensor,
    winners: Tensor,
    rows: Tensor,
    weight: Tensor,
    lengths: Tensor,
    for_rows: bool,
    slotted: bool,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor]:
    kernels, height = kernels_for("convolution_backward", backend), len(rows)
    if backend == "triton":
        return kernels.backward(upstream, winners, rows, weight, lengths, for_rows)
    if slotted:
        upstream, winners = (Slots(t, lengths // 2).packed().rows for t in (upstream, winners))
        rows = Slots(rows, lengths).packed().rows
    offsets = row_offsets(lengths.numpy(), len(rows))
    new_offsets = row_offsets(lengths.numpy() // 2, len(winners))
    rows, weight, bias = kernels.backward(
        upstream, winners, rows, weight, offsets, new_offsets, for_rows
    )
    return _in_slots(rows, lengths, height) if slotted and for_rows else rows, weight, bias


def _in_slots(rows: Tensor, lengths: Tensor, height: int) -> Tensor:
    """The CPU kernels take packed clips. Inside an operator, a graph does not see the change."""
    return Clips(rows, lengths).slotted(height // len(lengths)).rows


class _ConvRelu(torch.autograd.Function):
    """Keeps a byte per pooled value, where PyTorch keeps four floats and an int64."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor, lengths: Tensor, *choices: Any
    ) -> Tensor:
        output, winners = _conv_relu_forward(rows, weight, bias, lengths, *choices)
        ctx.save_for_backward(winners, rows, weight, lengths)
        ctx.slotted, ctx.backend = choices[-2:]
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("conv_relu")
        for_rows = ctx.needs_input_grad[0]
        winners, rows, weight, lengths = ctx.saved_tensors
        rows, weight, bias = _conv_relu_backward(
            upstream, winners, rows, weight, lengths, for_rows, ctx.slotted, ctx.backend
        )
        return rows if for_rows else None, weight, bias, *[None] * 6
