"""Stops a run whose loss is no longer finite, without making each step wait for a GPU."""

import math

import torch
from torch import Tensor

from fastser.errors import InputError

_STEPS_BETWEEN_READS = 50


class LossLog:
    """Every step's loss. Those on an accelerator are read, and checked, many at a time."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._read: list[float] = []
        self._unread: list[Tensor] = []

    def add(self, loss: Tensor) -> None:
        """Record the next step's loss."""
        self._unread.append(loss.detach())
        if loss.is_cpu or len(self._unread) == _STEPS_BETWEEN_READS:
            self.read()

    def extend(self, losses: list[float]) -> None:
        """Record the losses of steps that an earlier process took."""
        self.read().extend(losses)

    def read(self) -> list[float]:
        """Return the losses so far, or raise an error that names the first bad step."""
        unread, self._unread = self._unread, []
        for loss in torch.stack(unread).tolist() if unread else []:
            if not math.isfinite(loss):
                raise divergence(f"{self._name} is {loss}", step=len(self._read) + 1)
            self._read.append(loss)
        return self._read


def divergence(symptom: str, step: int) -> InputError:
    """The error that ends such a run. Steps count from 1."""
    return InputError(f"training diverged at step {step}: {symptom}")
