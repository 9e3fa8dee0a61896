"""Center loss and its centre update, by the rule of Wen et al. (2016)."""

import torch
from torch import Tensor

UNLABELLED = -1


def center_statistics(x: Tensor, labels: Tensor, centers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Compare rows `x` (N, D) with the `centers` (C, D) that their `labels` (N,) name.

    Returns the mean squared distance over labelled rows, each class's sum of `x - centre` (C, D),
    and each class's number of rows (C,). One label out of range voids the batch: the loss is NaN
    and nothing is counted.
    """
    dtype = torch.promote_types(x.dtype, torch.float32)
    valid = ((labels >= UNLABELLED) & (labels < len(centers))).all()
    counted = valid & (labels != UNLABELLED)
    labels = labels.where(counted, 0)

    offsets = (x.to(dtype) - centers.detach()[labels].to(dtype)).where(counted[:, None], 0)
    loss = offsets.square().sum() / counted.sum().clamp(min=1)
    sums = offsets.new_zeros(centers.shape).index_add(0, labels, offsets.detach())
    counts = labels.new_zeros(len(centers)).index_add(0, labels, counted.long())
    return loss.where(valid, torch.nan), sums, counts


def move_centers(centers: Tensor, sums: Tensor, counts: Tensor, alpha: float) -> None:
    """Move `centers` (C, D) in place towards their rows, given `center_statistics`' results."""
    steps = sums / (1 + counts[:, None])
    # A gradient scaler skips a batch that overflowed; the centres must survive it too.
    centers.add_(steps.nan_to_num(nan=0, posinf=0, neginf=0), alpha=alpha)
