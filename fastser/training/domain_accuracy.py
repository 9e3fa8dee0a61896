"""How well each domain head does on the training batches: the paper's Figure 5."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fastser.training.processes import current_processes


@dataclass
class DomainAccuracy:
    """`curves` holds, by attribute and step, the percentage right since the step listed before."""

    curves: dict[str, dict[str, float]] = field(default_factory=dict)
    counts: dict[str, Tensor] = field(default_factory=dict)  # Right and known, on the device.

    def add(self, logits: Mapping[str, Tensor], domains: Mapping[str, Tensor]) -> None:
        """Count one batch: (clips, values) logits against (clips,) values, -1 where unknown."""
        for attribute, values in domains.items():
            counts = torch.stack([logits[attribute].argmax(1) == values, values >= 0]).sum(1)
            self.counts[attribute] = current_processes().sum(counts) + self.counts.get(attribute, 0)

    def close_interval(self, step: int) -> None:
        for attribute, counts in self.counts.items():
            right, known = counts.tolist()
            if known:
                self.curves.setdefault(attribute, {})[str(step)] = round(100 * right / known, 2)
        self.counts.clear()
