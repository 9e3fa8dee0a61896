"""Teaches the autoencoder to rebuild speech, before the rest of the network trains."""

import torch

from fastser.models import Autoencoder
from fastser.nn import Clips
from fastser.training.checkpoint import Snapshot
from fastser.training.divergence import LossLog
from fastser.training.groups import join_groups, load_moments, moments_of, take_group
from fastser.training.runtime import autocast

BATCH_SIZE = 8
_LEARNING_RATE = 2e-3


class Pretraining:
    """An autoencoder's own optimiser and losses. The weights are frozen between its steps."""

    def __init__(self, autoencoder: Autoencoder, precision: str) -> None:
        self.autoencoder, self.precision = autoencoder, precision
        self.optimizer = torch.optim.Adam(autoencoder.parameters(), _LEARNING_RATE)
        self.losses = LossLog("the autoencoder's loss")

    def train_step(self, clips: Clips) -> None:
        self.autoencoder.requires_grad_(True)
        with autocast(self.precision, clips.rows.device):
            loss = self.autoencoder.loss(clips)
        self.losses.add(loss)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.autoencoder.requires_grad_(False)

    def snapshot(self) -> Snapshot:
        groups = {"model": self.autoencoder.state_dict(), "optimizer": moments_of(self.optimizer)}
        return Snapshot({"losses": self.losses.read()}, join_groups(groups))

    def restore(self, snapshot: Snapshot) -> None:
        self.losses.extend(snapshot.values["losses"])
        self.autoencoder.load_state_dict(take_group(snapshot.arrays, "model"))
        load_moments(self.optimizer, take_group(snapshot.arrays, "optimizer"))
