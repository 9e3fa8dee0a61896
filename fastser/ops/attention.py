"""Multi-head self-attention within each of a batch of clips."""

from typing import Any

import torch
from torch import Tensor

from fastser.clips import Clips, Slots
from fastser.errors import InputError
from fastser.lengths import row_offsets
from fastser.ops.dispatch import choose_backend, is_cpu_inference, kernels_for, product_dtype
from fastser.ops.first_order import refuse_second_derivatives
from fastser.ops.first_use import Draw, first_use
from fastser.ops.library import kernel_op
from fastser.reference import attention as reference

_TRITON_WIDTHS = (16, 32, 64)


def self_attention(clips: Clips) -> Tensor:
    """Rows (3, heads, width) of queries, keys and values, to (rows, heads, width)."""
    projected, lengths = clips
    if projected.ndim != 4 or projected.shape[1] != 3:
        raise InputError(f"projected must be (rows, 3, heads, width); got {tuple(projected.shape)}")
    if not isinstance(clips, Slots) and is_cpu_inference(projected):
        return _attention_forward(projected, lengths, "numba")[0]
    dtype, kernels = product_dtype(projected), ["numba"]
    if isinstance(clips, Slots):  # In float32, PyTorch's own kernels suit them.
        covered = dtype.itemsize == 2 and projected.shape[3] in _TRITON_WIDTHS
        kernels = ["triton"] if covered else []
    backend = choose_backend("self_attention", projected.device, tuple(kernels))
    if backend == "reference":
        return reference.self_attention(clips)
    if backend == "triton":
        return _SelfAttention.apply(projected.to(dtype), lengths, backend)
    precision = torch.promote_types(projected.dtype, torch.float32)
    return _SelfAttention.apply(projected.to(precision), lengths, backend).to(projected.dtype)


@first_use("self_attention")
def _check_first_use(draw: Draw) -> Tensor:
    slots = Slots(draw(2 * 87, 3, 8, 32), torch.tensor([87, 9], device=draw.device))
    return slots.with_rows(self_attention(slots)).cleared().rows


def _empty_outputs(projected: Tensor, lengths: Tensor, backend: str) -> list[Tensor]:
    mixed = projected.new_empty(projected[:, 0].shape)
    totals = projected.new_empty(mixed.shape[:2], dtype=torch.float32)
    return [mixed, totals] if backend == "triton" else [mixed]


@kernel_op(_empty_outputs)
def _attention_forward(projected: Tensor, lengths: Tensor, backend: str) -> list[Tensor]:
    kernels = kernels_for("attention", backend)
    if backend == "triton":
        _check_first_use(backend, projected)
        return kernels.forward(projected, lengths)
    return [kernels.forward(projected, row_offsets(lengths.numpy(), len(projected)))]


@kernel_op(lambda upstream, projected, *_: projected.new_empty(projected.shape))
def _attention_backward(
    upstream: Tensor, projected: Tensor, lengths: Tensor, results: list[Tensor], backend: str
) -> Tensor:
    kernels = kernels_for("attention", backend)
    if backend == "triton":
        return kernels.backward(upstream, projected, lengths, *results)
    return kernels.backward(upstream, projected, row_offsets(lengths.numpy(), len(projected)))


class _SelfAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projected: Tensor, lengths: Tensor, backend: str) -> Tensor:
        results = _attention_forward(projected, lengths, backend)
        ctx.save_for_backward(projected, lengths, *(results if backend == "triton" else []))
        ctx.backend = backend
        return results[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        refuse_second_derivatives("self_attention")
        projected, lengths, *results = ctx.saved_tensors
        return _attention_backward(upstream, projected, lengths, results, ctx.backend), None, None
