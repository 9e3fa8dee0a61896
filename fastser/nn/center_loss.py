"""Center loss as a module that keeps and moves its own centres."""

import torch
from torch import Tensor, nn

from fastser.errors import InputError
from fastser.ops.center_loss import center_loss


class CenterLoss(nn.Module):
    """The mean squared distance of embeddings (N, feat_dim) from their class's centre.

    The buffer `centers` (num_classes, feat_dim) starts at zero and needs no optimiser: in training
    mode each call moves it at the rate `alpha`. Rows labelled -1 count nowhere.
    """

    centers: Tensor

    def __init__(self, num_classes: int, feat_dim: int, alpha: float = 0.5) -> None:
        super().__init__()
        for name, size in (("num_classes", num_classes), ("feat_dim", feat_dim)):
            if size < 1:
                raise InputError(f"{name} must be at least 1, not {size}")
        if not 0 <= alpha <= 1:
            raise InputError(f"alpha must be from 0 to 1, not {alpha}")
        self.num_classes = num_classes
        self.feat_dim = feat_dim
        self.alpha = alpha
        self.register_buffer("centers", torch.zeros(num_classes, feat_dim))

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        return center_loss(x, labels, self.centers, self.alpha if self.training else 0.0)

    def extra_repr(self) -> str:
        return f"{self.num_classes}, {self.feat_dim}, alpha={self.alpha}"
