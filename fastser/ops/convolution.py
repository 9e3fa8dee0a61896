"""Convolution, bias, ReLU and max-pooling over packed clips, in one pass."""

from typing import Any

import torch
from torch import Tensor

from fastser.errors import InputError
from fastser.ops.dispatch import choose_backend, kernels_for
from fastser.ops.first_order import refuse_second_derivatives
from fastser.ops.lengths import row_offsets
from fastser.ops.library import kernel_op
from fastser.reference import convolution as reference
from fastser.reference.convolution import output_size


def conv_relu(
    rows: Tensor, lengths: Tensor, weight: Tensor, bias: Tensor, stride: int = 1, pool: bool = False
) -> tuple[Tensor, Tensor]:
    """A "same" convolution, ReLU and optional 2x2 max-pool of each clip; returns rows and lengths.

    `rows` is (sum of lengths, frequency, channels) and `weight` is (filters, channels, size, size)
    with an odd size. The CPU kernel computes in at least float32, also under autocast.
    """
    _check(rows, weight, bias, stride, pool)
    new_lengths = output_size(lengths, stride, pool)
    backend = choose_backend("conv_relu", rows.device, ("numba",))
    tracked = torch.is_grad_enabled() and any(t.requires_grad for t in (rows, weight, bias))
    # Without a pool the gradient is dense, and PyTorch's own backward is as fast as any.
    if backend == "reference" or (tracked and not pool):
        return reference.conv_relu(rows, lengths, weight, bias, stride, pool), new_lengths
    precision = torch.promote_types(rows.dtype, torch.float32)
    operands = (tensor.to(precision) for tensor in (rows, weight, bias))
    output = _ConvRelu.apply(*operands, lengths, int(new_lengths.sum()), stride, pool)
    return output.to(rows.dtype), new_lengths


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


def _empty_output(
    rows: Tensor,
    weight: Tensor,
    bias: Tensor,
    lengths: Tensor,
    height: int,
    stride: int,
    pool: bool,
) -> tuple[Tensor, Tensor]:
    shape = (output_size(rows.shape[1], stride, pool), len(weight))
    return rows.new_empty(height, *shape), rows.new_empty(
        height if pool else 0, *shape, dtype=torch.uint8
    )


@kernel_op(_empty_output)
def _conv_relu_forward(
    rows: Tensor,
    weight: Tensor,
    bias: Tensor,
    lengths: Tensor,
    height: int,
    stride: int,
    pool: bool,
) -> tuple[Tensor, Tensor]:
    offsets = row_offsets(lengths.numpy(), len(rows))
    new_offsets = row_offsets(output_size(lengths.numpy(), stride, pool), height)
    width = output_size(rows.shape[1], stride, pool)
    kernels = kernels_for("convolution", "numba")
    return kernels.forward(rows, weight, bias, offsets, new_offsets, width, stride, pool)


def _empty_gradients(
    upstream: Tensor, winners: Tensor, rows: Tensor, weight: Tensor, lengths: Tensor, for_rows: bool
) -> tuple[Tensor, Tensor, Tensor]:
    row_gradient = rows.new_empty(rows.shape[0] if for_rows else 0, *rows.shape[1:])
    return row_gradient, weight.new_empty(weight.shape), weight.new_empty(len(weight))


@kernel_op(_empty_gradients)
def _conv_relu_backward(
    upstream: Tensor, winners: Tensor, rows: Tensor, weight: Tensor, lengths: Tensor, for_rows: bool
) -> tuple[Tensor, Tensor, Tensor]:
    offsets = row_offsets(lengths.numpy(), len(rows))
    new_offsets = row_offsets(lengths.numpy() // 2, len(winners))
    kernels = kernels_for("convolution_backward", "numba")
    return kernels.backward(upstream, winners, rows, weight, offsets, new_offsets, for_rows)


class _ConvRelu(torch.autograd.Function):
    """Keeps a byte per pooled value, where PyTorch keeps four floats and an int64."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor,
        lengths: Tensor,
        height: int,
        stride: int,
        pool: bool,
    ) -> Tensor:
        output, winners = _conv_relu_forward(rows, weight, bias, lengths, height, stride, pool)
        ctx.save_for_backward(winners, rows, weight, lengths)
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("conv_relu")
        for_rows = ctx.needs_input_grad[0]
        winners, rows, weight, lengths = ctx.saved_tensors
        rows, weight, bias = _conv_relu_backward(upstream, winners, rows, weight, lengths, for_rows)
        return rows if for_rows else None, weight, bias, None, None, None, None
