"""All that training changes, and how it becomes arrays and JSON and back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from fastser.models import ADoGT
from fastser.training.checkpoint import Snapshot
from fastser.training.divergence import LossLog
from fastser.training.domain_accuracy import DomainAccuracy
from fastser.training.objective import Objective
from fastser.training.pretraining import Pretraining


@dataclass
class TrainingState:
    """All that a step changes. Batches, windows, dropout and the schedules follow from `step`."""

    model: ADoGT
    objective: Objective
    optimizer: Optimizer
    pretraining: Pretraining | None
    step: int = 0
    losses: LossLog = field(default_factory=lambda: LossLog("the loss"))
    validation_uars: dict[int, float] = field(default_factory=dict)  # By step.
    domain_accuracy: DomainAccuracy = field(default_factory=DomainAccuracy)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def best_step(self) -> int:
        """The step of the best validation; of equals, the one that trained longest."""
        return max(reversed(self.validation_uars), key=self.validation_uars.__getitem__)

    def snapshot(self) -> Snapshot:
        """The state between two steps. On the CPU its arrays last only until the next one."""
        values = {
            "step": self.step,
            "losses": self.losses.read(),
            "validation_uars": list(self.validation_uars.items()),
            "domain_accuracy": self.domain_accuracy.curves,
        }
        groups = {
            "model": self.model.state_dict(),
            "objective": self.objective.state_dict(),
            "optimizer": _moments(self.optimizer),
            "best_weights": self.best_weights,
            "domain_counts": self.domain_accuracy.counts,
        }
        if self.pretraining:
            values["pretraining_losses"] = self.pretraining.losses.read()
            groups["pretraining"] = _moments(self.pretraining.optimizer)
        arrays = {
            f"{group}/{name}": tensor.cpu().contiguous().numpy()
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }
        return Snapshot(values, arrays)

    def restore(self, snapshot: Snapshot) -> None:
        """Take an untrained state to where the same run's `snapshot` was made."""
        values, arrays = snapshot
        device = next(self.model.parameters()).device
        self.step = values["step"]
        self.losses.extend(values["losses"])
        self.validation_uars = dict(values["validation_uars"])
        saved = _group(arrays, "domain_counts")
        counts = {head: saved[head].to(device) for head in self.model.domain_heads if head in saved}
        self.domain_accuracy = DomainAccuracy(values["domain_accuracy"], counts)
        self.model.load_state_dict(_group(arrays, "model"))
        self.objective.load_state_dict(_group(arrays, "objective"))
        _load_moments(self.optimizer, _group(arrays, "optimizer"))
        self.best_weights = _group(arrays, "best_weights")
        if self.pretraining:
            self.pretraining.losses.extend(values["pretraining_losses"])
            _load_moments(self.pretraining.optimizer, _group(arrays, "pretraining"))


def _group(arrays: Mapping[str, np.ndarray], group: str) -> dict[str, Tensor]:
    return {
        name.removeprefix(f"{group}/"): torch.tensor(array)
        for name, array in arrays.items()
        if name.startswith(f"{group}/")
    }


def _moments(optimizer: Optimizer) -> dict[str, Tensor]:
    return {
        f"{index}/{name}": moment
        for index, moments in optimizer.state_dict()["state"].items()
        for name, moment in moments.items()
    }


def _load_moments(optimizer: Optimizer, moments: Mapping[str, Tensor]) -> None:
    saved, weights = optimizer.state_dict(), optimizer.param_groups[0]["params"]
    for key, moment in moments.items():
        index, name = key.split("/")
        if moment.ndim:  # Laid out like its weight again, as the layout can decide the rounding.
            moment = torch.empty_like(weights[int(index)]).copy_(moment)
        saved["state"].setdefault(int(index), {})[name] = moment
    optimizer.load_state_dict(saved)
