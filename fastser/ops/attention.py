"""Multi-head self-attention within each of a batch of clips."""

from typing import Any

import torch
from torch import Tensor

from fastser.clips import Clips, Slots
from fastser.errors import InputError
from fastser.lengths import row_offsets
from fastser.ops.dispatch import choose_backend, is_cpu_inference, kernels_for
from fastser.ops.first_order import refuse_second_derivatives
from fastser.ops.library import kernel_op
from fastser.reference import attention as reference


def self_attention(clips: Clips) -> Tensor:
    """Rows (3, heads, width) of queries, keys and values, to (rows, heads, width)."""
    projected, lengths = clips
    if projected.ndim != 4 or projected.shape[1] != 3:
        raise InputError(f"projected must be (rows, 3, heads, width); got {tuple(projected.shape)}")
    kernels = () if isinstance(clips, Slots) else ("numba",)  # Slots suit PyTorch's own kernels.
    if kernels and is_cpu_inference(projected):
        return _attention_forward(projected, lengths)
    if choose_backend("self_attention", projected.device, kernels) == "reference":
        return reference.self_attention(clips)
    precision = torch.promote_types(projected.dtype, torch.float32)
    return _SelfAttention.apply(projected.to(precision), lengths).to(projected.dtype)


@kernel_op(lambda projected, lengths: projected.new_empty(projected[:, 0].shape))
def _attention_forward(projected: Tensor, lengths: Tensor) -> Tensor:
    offsets = row_offsets(lengths.numpy(), len(projected))
    return kernels_for("attention", "numba").forward(projected, offsets)


@kernel_op(lambda upstream, projected, lengths: projected.new_empty(projected.shape))
def _attention_backward(upstream: Tensor, projected: Tensor, lengths: Tensor) -> Tensor:
    offsets = row_offsets(lengths.numpy(), len(projected))
    return kernels_for("attention", "numba").backward(upstream, projected, offsets)


class _SelfAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projected: Tensor, lengths: Tensor) -> Tensor:
        ctx.save_for_backward(projected, lengths)
        return _attention_forward(projected, lengths)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        refuse_second_derivatives("self_attention")
        return _attention_backward(upstream, *ctx.saved_tensors), None
