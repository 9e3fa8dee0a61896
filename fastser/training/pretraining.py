"""Teaches the autoencoder to rebuild speech, before the rest of the network trains."""

from collections.abc import Iterable

import torch

from fastser.models import Autoencoder
from fastser.nn import Clips
from fastser.training.divergence import LossLog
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


def pretrain(autoencoder: Autoencoder, batches: Iterable[Clips], precision: str) -> list[float]:
    """Take one step on each batch of spectrograms, freeze the weights, and return the losses."""
    pretraining = Pretraining(autoencoder, precision)
    for clips in batches:
        pretraining.train_step(clips)
    return pretraining.losses.read()
