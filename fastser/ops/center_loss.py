"""Center loss: checks, choice of back end and autograd."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fastser.errors import InputError
from fastser.ops.dispatch import choose_backend, kernels_for
from fastser.ops.library import kernel_op
from fastser.reference import center_loss as reference
from fastser.reference.center_loss import UNLABELLED, move_centers

_LABEL_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def _fake_forward(x: Tensor, labels: Tensor, centers: Tensor, *_: Any) -> tuple[Tensor, ...]:
    loss, counts = centers.new_empty(()), labels.new_empty(centers.shape[0])
    return loss, centers.new_empty(centers.shape), counts, centers.new_empty(centers.shape)


# Compiled graphs pass alpha = 0, so to them the operator changes nothing.
@kernel_op(_fake_forward)
def _center_loss_forward(
    x: Tensor, labels: Tensor, centers: Tensor, alpha: float, backend: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    tensors = x.contiguous(), labels.contiguous(), centers.contiguous()
    return kernels_for("center_loss", backend).forward(*tensors, alpha)


@kernel_op(lambda grad_loss, x, *_: x.new_empty(x.shape))
def _center_loss_backward(
    grad_loss: Tensor, x: Tensor, labels: Tensor, centers: Tensor, counts: Tensor, backend: str
) -> Tensor:
    tensors = x.contiguous(), labels.contiguous(), centers.contiguous(), counts
    return kernels_for("center_loss", backend).backward(grad_loss, *tensors)


class _CenterLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, labels: Tensor, centers: Tensor, alpha: float, backend: str
    ) -> tuple[Tensor, Tensor, Tensor]:
        loss, sums, counts, previous = _center_loss_forward(x, labels, centers, alpha, backend)
        ctx.save_for_backward(x, labels, previous, counts)
        ctx.mark_non_differentiable(sums, counts)
        ctx.backend = backend
        return loss, sums, counts

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_loss: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        grad_x = _center_loss_backward(grad_loss, *ctx.saved_tensors, ctx.backend)
        return grad_x, None, None, None, None


def center_loss(x: Tensor, labels: Tensor, centers: Tensor, alpha: float = 0.0) -> Tensor:
    """The mean squared distance of labelled rows from their class's centre.

    Afterwards centre j moves, in place, by `alpha * sum(x_i - c_j) / (1 + n_j)` over its n_j rows.
    The loss and its gradient use the centres from before the move, and the centres get no gradient.

    A label out of range raises `InputError` on the CPU. On a GPU and under `torch.compile`, where
    looking would stall the step, it makes the loss NaN. Either way no centre moves.

    Args:
        x: (N, D).
        labels: (N,) integers below C; -1 marks a row that counts nowhere.
        centers: (C, D).

    Returns:
        A scalar, in float32 for half-precision `x`.
    """
    return _run(x, labels, centers, float(alpha))[0]


def center_statistics(x: Tensor, labels: Tensor, centers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`center_loss` with the move left to the caller, who may first add up several processes'.

    Returns the loss, each class's sum of `x - centre` (C, D) and its number of rows (C,): what
    `move_centers` takes.
    """
    return _run(x, labels, centers, 0.0)


def _run(x: Tensor, labels: Tensor, centers: Tensor, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
    _check(x, labels, centers)
    compiling = torch.compiler.is_compiling()
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    uncovered = "float64 input" if x.is_cuda and dtype == torch.float64 else None
    backend = choose_backend("center_loss", x.device, ("numba", "triton"), uncovered)

    if backend == "reference":
        loss, sums, counts = reference.center_statistics(x, labels.long(), centers)
        moved = False
    else:
        moved = not compiling and centers.dtype == dtype and centers.is_contiguous()
        table = centers if moved else centers.to(dtype)
        loss, sums, counts = _CenterLoss.apply(x, labels.long(), table, alpha * moved, backend)
    if alpha and not moved:
        move_centers(centers.detach(), sums, counts, alpha)
    elif alpha:
        torch.autograd.graph.increment_version(centers)

    if x.is_cpu and not compiling and math.isnan(loss.item()):
        _check_range(labels.long(), len(centers))
    return loss, sums, counts


def _check(x: Tensor, labels: Tensor, centers: Tensor) -> None:
    if centers.ndim != 2 or centers.numel() == 0 or not centers.is_floating_point():
        raise InputError(f"centers must be floats of shape (C, D), not {_describe(centers)}")
    width = centers.shape[1]
    if x.ndim != 2 or x.shape[1] != width or not x.is_floating_point():
        raise InputError(f"x must be floats of shape (N, {width}), not {_describe(x)}")
    count = x.shape[0]
    if labels.shape != (count,) or labels.dtype not in _LABEL_TYPES:
        raise InputError(f"labels must be integers of shape ({count},), not {_describe(labels)}")
    if not x.device == labels.device == centers.device:
        found = f"{x.device}, {labels.device} and {centers.device}"
        raise InputError(f"x, labels and centers must be on one device, not {found}")


def _check_range(labels: Tensor, num_classes: int) -> None:
    for row in ((labels < UNLABELLED) | (labels >= num_classes)).nonzero()[:1, 0].tolist():
        raise InputError(
            f"labels[{row}] is {int(labels[row])}; a label must be from 0 to {num_classes - 1}, "
            f"or {UNLABELLED} for an unlabelled row"
        )


def _describe(tensor: Tensor) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape)}"
