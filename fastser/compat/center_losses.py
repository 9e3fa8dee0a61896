"""The two center losses that most code copies, each with its own scale and centre gradient.

In both, `centers` is a Parameter that an optimiser trains. `fastser.nn.CenterLoss` needs none.
"""

from typing import Any

import torch
from torch import Tensor, nn

from fastser.errors import InputError
from fastser.ops.center_loss import center_statistics, check_arguments, move_centers

_LEAST, _MOST = 1e-12, 1e12  # Zhou's bounds on a squared distance.


class ZhouCenterLoss(nn.Module):
    """KaiyangZhou/pytorch-center-loss: `sum(||x - c||^2) / B`, with the true gradient for centres.

    As there, a squared distance is clamped to [1e-12, 1e12] and has no gradient where it is, and a
    row whose label is no class adds nothing but counts in B.
    """

    def __init__(self, num_classes: int = 10, feat_dim: int = 2, use_gpu: bool = True) -> None:
        super().__init__()
        self.num_classes, self.feat_dim, self.use_gpu = num_classes, feat_dim, use_gpu
        centers = torch.randn(num_classes, feat_dim)
        self.centers = nn.Parameter(
            centers.cuda() if use_gpu and torch.cuda.is_available() else centers
        )

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        """x is (B, feat_dim) and labels (B,). Returns a scalar."""
        labels = labels.long()
        check_arguments(x, labels, self.centers)
        dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
        return _ClampedDistances.apply(x, labels, self.centers.to(dtype))


class _ClampedDistances(torch.autograd.Function):
    """Zhou's loss from each row's own centre alone. The kernel has no row's distance to clamp."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, labels: Tensor, centers: Tensor) -> Tensor:
        classes = labels.clamp(0, len(centers) - 1)
        to_center = centers.index_select(0, classes).sub_(x)
        distances = torch.linalg.vector_norm(to_center, dim=1).square_()
        distances.masked_fill_(classes != labels, 0)
        clamped = (distances < _LEAST) | (distances > _MOST)
        ctx.save_for_backward(x, centers, to_center, classes, clamped)
        return distances.clamp_(_LEAST, _MOST).mean() + (len(centers) - 1) * _LEAST

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor, None, Tensor]:
        x, centers, to_center, classes, clamped = ctx.saved_tensors
        if torch.is_grad_enabled():  # For second derivatives.
            to_center = centers[classes] - x
        grad_x = to_center * (grad_loss * (-2 / max(len(classes), 1)))
        # A product with 0 would let NaN through. The fill is slow, so the host first looks.
        if torch.compiler.is_compiling() or not clamped.is_cpu or clamped.any():
            grad_x.masked_fill_(clamped[:, None], 0)
        # Unlike `index_add_`, this sum by class repeats bit for bit on a GPU.
        sums = torch.ops.aten.embedding_dense_backward(grad_x, classes, len(centers), -1, False)
        return grad_x, None, sums.neg_()


class JxguCenterLoss(nn.Module):
    """jxgu1016/MNIST_center_loss_pytorch: `sum(||x - c||^2) / 2B`, with the labels first.

    As there, a centre's gradient is `sum(c - x) / ((1 + n) B)` whatever multiplies the loss. That
    includes a `GradScaler`'s scale, so step the centres' optimiser directly, not through it.
    """

    def __init__(self, num_classes: int, feat_dim: int, size_average: bool = True) -> None:
        super().__init__()
        self.centers = nn.Parameter(torch.randn(num_classes, feat_dim))
        self.centerlossfunc = _jxgu_loss
        self.feat_dim, self.size_average = feat_dim, size_average

    def forward(self, label: Tensor, feat: Tensor) -> Tensor:
        """label is (B,) and feat (B, ...) with `feat_dim` values a row. Returns shape (1,)."""
        rows = feat.reshape(feat.shape[0], -1)
        if rows.shape[1] != self.feat_dim:
            raise InputError(
                f"feat must have {self.feat_dim} values a row, but its shape is "
                f"{tuple(feat.shape)}; the labels are the first argument"
            )
        batch_size = rows.shape[0] if self.size_average else 1
        return self.centerlossfunc(rows, label, self.centers, batch_size)


def _jxgu_loss(feature: Tensor, label: Tensor, centers: Tensor, batch_size: Tensor | int) -> Tensor:
    mean, sums, counts = center_statistics(feature, label.long(), centers)
    step = torch.zeros_like(sums)
    move_centers(step, sums, counts, alpha=-1)
    loss = mean * counts.sum() / (2 * batch_size)
    return loss + _FixedGradient.apply(centers, step / batch_size)


class _FixedGradient(torch.autograd.Function):
    """A zero of shape (1,) that gives `x` this `gradient`, whatever comes from upstream."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gradient: Tensor) -> Tensor:
        ctx.save_for_backward(gradient)
        return gradient.new_zeros(1)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0].clone(), None
