"""Weights and optimisers' moments as a checkpoint's arrays, which are named `group/name`."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer


def join_groups(groups: Mapping[str, Mapping[str, Tensor]]) -> dict[str, np.ndarray]:
    return {
        f"{group}/{name}": tensor.cpu().contiguous().numpy()
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
    }


def take_group(arrays: Mapping[str, np.ndarray], group: str) -> dict[str, Tensor]:
    return {
        name.removeprefix(f"{group}/"): torch.tensor(array)
        for name, array in arrays.items()
        if name.startswith(f"{group}/")
    }


def moments_of(optimizer: Optimizer) -> dict[str, Tensor]:
    return {
        f"{index}/{name}": moment
        for index, moments in optimizer.state_dict()["state"].items()
        for name, moment in moments.items()
    }


def load_moments(optimizer: Optimizer, moments: Mapping[str, Tensor]) -> None:
    saved, weights = optimizer.state_dict(), optimizer.param_groups[0]["params"]
    for key, moment in moments.items():
        index, name = key.split("/")
        if moment.ndim:  # Laid out like its weight again, as the layout can decide the rounding.
            moment = torch.empty_like(weights[int(index)]).copy_(moment)
        saved["state"].setdefault(int(index), {})[name] = moment
    optimizer.load_state_dict(saved)
