"""Center loss: checks, choice of back end and autograd."""

import math
from typing import Any

import torch
from torch import Tensor

from fastser.errors import InputError
from fastser.ops.dispatch import choose_backend, kernels_for
from fastser.ops.first_order import refuse_second_derivatives
from fastser.ops.first_use import Draw, first_use
from fastser.ops.library import kernel_op
from fastser.ops.torch_internals import is_last_backward
from fastser.reference import center_loss as reference
from fastser.reference.center_loss import UNLABELLED, move_centers

_LABEL_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def _fake(x: Tensor, labels: Tensor, centers: Tensor, *_: Any) -> list[Tensor]:
    floats = [centers.new_empty(shape) for shape in ((), x.shape, centers.shape)]
    return [*floats, labels.new_empty(centers.shape[0])]


# Compiled graphs pass alpha = 0, so to them the operator changes nothing.
@kernel_op(_fake)
def _center_loss_forward(
    x: Tensor, labels: Tensor, centers: Tensor, alpha: float, backend: str
) -> list[Tensor]:
    _check_first_use(backend, x)
    return kernels_for("center_loss", backend).forward(x, labels, centers, alpha)


@kernel_op(lambda gradient, *_: torch.empty_like(gradient))
def _center_loss_backward(gradient: Tensor, grad_loss: Tensor, backend: str) -> Tensor:
    return kernels_for("center_loss", backend).backward(gradient, grad_loss)


class _CenterLoss(torch.autograd.Function):
    """The one kernel also gives the gradient, so the backward pass only scales it."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, labels: Tensor, centers: Tensor, alpha: float, backend: str
    ) -> tuple[Tensor, ...]:
        loss, gradient, *statistics = _center_loss_forward(x, labels, centers, alpha, backend)
        ctx.save_for_backward(gradient)
        ctx.backend = backend
        if statistics:
            ctx.mark_non_differentiable(*statistics)
        return loss, *statistics

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("center loss")
        [gradient] = ctx.saved_tensors
        if ctx.backend == "numba" and is_last_backward():  # A third less has to stay in the cache.
            grad_x = gradient.mul_(grad_loss)
        else:
            grad_x = _center_loss_backward(gradient, grad_loss, ctx.backend)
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
    loss, sums, counts = _run(x, labels, centers, 0.0)
    return loss, sums, counts


def _run(x: Tensor, labels: Tensor, centers: Tensor, alpha: float) -> tuple[Tensor, ...]:
    """The loss, followed for alpha = 0 by the sums and counts."""
    check_arguments(x, labels, centers)
    compiling = torch.compiler.is_compiling()
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    uncovered = "float64 input" if dtype == torch.float64 and x.is_cuda else None
    backend = choose_backend("center_loss", x.device, ("numba", "triton"), uncovered)
    labels = labels if labels.dtype == torch.int64 else labels.long()
    centers = centers.detach() if centers.requires_grad else centers

    results: tuple[Tensor, ...]
    if backend == "reference":
        results = reference.center_statistics(x, labels, centers)
    elif alpha and not compiling and centers.dtype == dtype and centers.is_contiguous():
        results = _CenterLoss.apply(x, labels, centers, alpha, backend)
        torch.autograd.graph.increment_version(centers)
    else:
        results = _CenterLoss.apply(x, labels, centers.to(dtype).contiguous(), 0.0, backend)
    if alpha and len(results) > 1:
        move_centers(centers, results[1], results[2], alpha)

    if x.is_cpu and not compiling and math.isnan(results[0].item()):
        _check_range(labels, len(centers))
    return results


@first_use("center_loss")
def _check_first_use(draw: Draw) -> tuple[Tensor, Tensor]:
    labels = torch.arange(600, device=draw.device) % 4 + UNLABELLED
    centers = draw(3, 32, grad=False).to(torch.promote_types(draw.dtype, torch.float32))
    return center_loss(draw(600, 32), labels, centers, alpha=0.5), centers


def check_arguments(x: Tensor, labels: Tensor, centers: Tensor) -> None:
    if not isinstance(labels, Tensor):
        raise InputError(f"labels must be a tensor, not {type(labels).__name__}")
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
