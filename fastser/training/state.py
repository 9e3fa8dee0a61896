"""All that training changes, and how it becomes arrays and JSON and back."""

from dataclasses import dataclass, field

from torch import Tensor
from torch.optim import Optimizer

from fastser.models import ADoGT
from fastser.training.checkpoint import Snapshot
from fastser.training.divergence import LossLog
from fastser.training.domain_accuracy import DomainAccuracy
from fastser.training.groups import join_groups, load_moments, moments_of, take_group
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
            "optimizer": moments_of(self.optimizer),
            "best_weights": self.best_weights,
            "domain_counts": self.domain_accuracy.counts,
        }
        if self.pretraining:
            values["pretraining_losses"] = self.pretraining.losses.read()
            groups["pretraining"] = moments_of(self.pretraining.optimizer)
        return Snapshot(values, join_groups(groups))

    def restore(self, snapshot: Snapshot) -> None:
        """Take an untrained state to where the same run's `snapshot` was made."""
        values, arrays = snapshot
        device = next(self.model.parameters()).device
        self.step = values["step"]
        self.losses.extend(values["losses"])
        self.validation_uars = dict(values["validation_uars"])
        saved = take_group(arrays, "domain_counts")
        counts = {head: saved[head].to(device) for head in self.model.domain_heads if head in saved}
        self.domain_accuracy = DomainAccuracy(values["domain_accuracy"], counts)
        self.model.load_state_dict(take_group(arrays, "model"))
        self.objective.load_state_dict(take_group(arrays, "objective"))
        load_moments(self.optimizer, take_group(arrays, "optimizer"))
        self.best_weights = take_group(arrays, "best_weights")
        if self.pretraining:
            self.pretraining.losses.extend(values["pretraining_losses"])
            load_moments(self.pretraining.optimizer, take_group(arrays, "pretraining"))
