"""Trains an autoencoder on more speech than fits in memory."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fastser.models import Autoencoder
from fastser.nn import Clips
from fastser.training.checkpoint import Checkpoint
from fastser.training.pretraining import BATCH_SIZE, Pretraining
from fastser.training.runtime import choose_precision, seeded
from fastser.training.spectrograms import covering_windows, stream_spectrograms

logger = logging.getLogger(__name__)

_BUFFERED_WINDOWS = 256  # 92 MB at most. It keeps a long recording from filling whole batches.


def train_on_stream(
    paths: Sequence[str],
    steps: int | None,
    rng: np.random.Generator,
    device: torch.device,
    checkpoint: Checkpoint,
) -> tuple[Autoencoder, list[float]]:
    """Train a new autoencoder for `steps`, or for one pass. Return it and each step's loss."""
    with seeded(rng, device):
        run = Pretraining(Autoencoder().to(device), choose_precision("auto", device))
    if snapshot := checkpoint.read():
        run.restore(snapshot)
        logger.warning("Resuming from a checkpoint at step %d", len(run.losses.read()))
    laps = itertools.count() if steps else [0]
    windows = (window for _ in laps for window in _shuffled(_windows(paths, rng), rng))
    groups = iter(lambda: list(itertools.islice(windows, BATCH_SIZE)), [])
    # A resumed run reads past the batches that it has had: far quicker than training on them.
    for group in itertools.islice(groups, len(run.losses.read()), steps):
        run.train_step(Clips.from_list([window.to(device) for window in group]))
        if checkpoint.due:
            checkpoint.write(run.snapshot())
    return run.autoencoder, run.losses.read()


def _windows(paths: Sequence[str], rng: np.random.Generator) -> Iterator[Tensor]:
    """Every window (at most 700, 129) of each recording, with the recordings in a random order."""
    order = [paths[index] for index in rng.permutation(len(paths))]
    for spec in stream_spectrograms(order, conditioning=True, description="Pretraining"):
        for window in covering_windows(len(spec)):
            yield spec[window].clone()  # A view would keep the whole recording alive.


def _shuffled(windows: Iterable[Tensor], rng: np.random.Generator) -> Iterator[Tensor]:
    buffer: list[Tensor] = []
    for window in windows:
        buffer.insert(rng.integers(len(buffer) + 1), window)
        if len(buffer) == _BUFFERED_WINDOWS:
            yield buffer.pop(rng.integers(len(buffer)))
    yield from buffer
