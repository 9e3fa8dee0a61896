"""Teaches the autoencoder to rebuild speech: within a fit, or alone on any amount of audio."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fastser.array_file import Snapshot
from fastser.clips import Clips, Slots, prefers_slots
from fastser.data.audit import distinct_clips
from fastser.data.corpus import list_recordings
from fastser.errors import InputError
from fastser.methods.device import choose_device
from fastser.methods.network.checkpoints import (
    AUTOENCODER_FILE,
    Checkpoint,
    Resumable,
    join_groups,
    load_moments,
    moments_of,
    resume,
    save_if_due,
    take_group,
    write_autoencoder,
)
from fastser.methods.network.front_end import covering_windows, stream_clips
from fastser.methods.network.monitoring import LossLog
from fastser.methods.network.runtime import autocast, choose_precision, is_graphed, repeated, seeded
from fastser.models import Autoencoder
from fastser.ops.spectrogram import PAPER_FRAMES
from fastser.storage import occupied, output_folder
from fastser.version import __version__

BATCH_SIZE = 8
_LEARNING_RATE = 2e-3
_BUFFERED_WINDOWS = 256  # 92 MB at most. It keeps a long recording from filling whole batches.


class Pretraining:
    """An autoencoder's own optimiser and losses. The weights are frozen between its steps."""

    def __init__(self, autoencoder: Autoencoder, precision: str) -> None:
        self.autoencoder, self.precision = autoencoder, precision
        weights = list(autoencoder.parameters())
        device = weights[0].device
        self.optimizer = torch.optim.Adam(weights, _LEARNING_RATE, capturable=is_graphed(device))
        self._update = repeated(self.update, device)
        self.losses = LossLog("the autoencoder's loss")

    @property
    def step(self) -> int:
        return len(self.losses.read())

    def run(
        self, batches: Iterable[Clips], checkpoint: Checkpoint | None, saved: Resumable
    ) -> list[float]:
        """Take a step on each batch, and keep `saved` in the checkpoint. Return every loss."""
        for clips in batches:
            self.train_step(clips)
            save_if_due(checkpoint, saved)
        return self.losses.read()

    def train_step(self, clips: Clips) -> None:
        """The clips are in the layout that the autoencoder's device prefers."""
        self.losses.add(self._update(*clips))

    def update(self, rows: Tensor, lengths: Tensor) -> Tensor:
        """All of a step's arithmetic, which a GPU replays as one graph. Returns the loss."""
        clips = (Slots if prefers_slots(rows.device) else Clips)(rows, lengths)
        self.autoencoder.requires_grad_(True).zero_grad()
        with autocast(self.precision, rows.device):
            loss = self.autoencoder.loss(clips)
        loss.backward()
        self.optimizer.step()
        self.autoencoder.requires_grad_(False).zero_grad()
        return loss.detach()

    def snapshot(self) -> Snapshot:
        groups = {"model": self.autoencoder.state_dict(), "optimizer": moments_of(self.optimizer)}
        return Snapshot({"losses": self.losses.read()}, join_groups(groups))

    def restore(self, snapshot: Snapshot) -> None:
        self.losses.extend(snapshot.values["losses"])
        self.autoencoder.load_state_dict(take_group(snapshot.arrays, "model"))
        load_moments(self.optimizer, take_group(snapshot.arrays, "optimizer"))


def pretrain(
    audio: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    steps: int | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
) -> list[float]:
    """Train on folders, manifests or recordings, save to `out`, and return each step's loss.

    A step takes eight windows of up to 5.6 s; by default there is one pass over the audio. The
    setting `autoencoder=out` then starts a network from the result. An interrupted call, made
    again, goes on from its checkpoint in `out`.
    """
    if steps is not None and steps < 1:
        raise InputError(f"steps must be at least 1, not {steps}")
    folder, place = Path(out), torch.device(choose_device(device))
    paths = list_recordings(map(Path, [audio] if isinstance(audio, str | os.PathLike) else audio))
    if not paths:
        raise InputError("no audio was given")
    rng = np.random.default_rng(seed)
    # A short run needs few files, and only those are checked before it starts.
    drawn = [paths[i] for i in rng.permutation(len(paths))[: steps and steps * BATCH_SIZE]]
    with output_folder(folder):
        if (folder / AUTOENCODER_FILE).exists() and not overwrite:
            raise occupied(folder, "an autoencoder")
        [clips] = distinct_clips(pd.DataFrame({"path": drawn}, dtype=object))
        sounds = hashlib.sha256(str((len(paths), list(clips["sound"]))).encode()).hexdigest()[:16]
        identity = {"steps": steps, "seed": seed, "the audio's checksum": sounds}
        checkpoint = Checkpoint(folder / "checkpoint-autoencoder.safetensors", identity)
        with seeded(rng, place):
            run = Pretraining(Autoencoder().to(place), choose_precision("auto", place))
        resume(checkpoint, run)
        # A resumed run reads past the batches that it has had: far quicker than training on them.
        groups = itertools.islice(_stream(list(clips["path"]), bool(steps), rng), run.step, steps)
        losses = run.run((_as_batch(group, place) for group in groups), checkpoint, run)
        facts = {"fastser_version": __version__, "steps": len(losses), "seed": seed}
        write_autoencoder(folder, run.autoencoder, clips["sound"], facts)
        checkpoint.discard()
    return losses


def _as_batch(windows: list[Tensor], device: torch.device) -> Clips:
    clips = Clips.from_list(windows).to(device)
    return clips.slotted(PAPER_FRAMES) if prefers_slots(device) else clips


def _stream(
    paths: Sequence[str], endless: bool, rng: np.random.Generator
) -> Iterator[list[Tensor]]:
    """Batches of shuffled windows, from more speech than fits in memory."""
    laps = itertools.count() if endless else [0]
    windows = (window for _ in laps for window in _shuffled(_windows(paths, rng), rng))
    return iter(lambda: list(itertools.islice(windows, BATCH_SIZE)), [])


def _windows(paths: Sequence[str], rng: np.random.Generator) -> Iterator[Tensor]:
    """Every window (at most 700, 129) of each recording, with the recordings in a random order."""
    order = [paths[index] for index in rng.permutation(len(paths))]
    for spec, _ in stream_clips(order, conditioning=True, description="Pretraining"):
        for window in covering_windows(len(spec)):
            yield spec[window].clone()  # A view would keep the whole recording alive.


def _shuffled(windows: Iterable[Tensor], rng: np.random.Generator) -> Iterator[Tensor]:
    buffer: list[Tensor] = []
    for window in windows:
        buffer.insert(rng.integers(len(buffer) + 1), window)
        if len(buffer) == _BUFFERED_WINDOWS:
            yield buffer.pop(rng.integers(len(buffer)))
    yield from buffer
