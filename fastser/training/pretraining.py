"""Teaches the autoencoder to rebuild speech, before the rest of the network trains."""

from collections.abc import Iterable

import torch

from fastser.models import Autoencoder
from fastser.nn import Clips
from fastser.training.divergence import LossLog
from fastser.training.runtime import autocast

BATCH_SIZE = 8
_LEARNING_RATE = 2e-3


def pretrain(autoencoder: Autoencoder, batches: Iterable[Clips], precision: str) -> list[float]:
    """Take one step on each batch of spectrograms, freeze the weights, and return the losses."""
    autoencoder.requires_grad_(True)
    optimizer = torch.optim.Adam(autoencoder.parameters(), _LEARNING_RATE)
    losses = LossLog("the autoencoder's loss")
    for clips in batches:
        with autocast(precision, clips.rows.device):
            loss = autoencoder.loss(clips)
        losses.add(loss)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    autoencoder.requires_grad_(False)
    return losses.read()
