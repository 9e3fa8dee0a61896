"""What training needs of each clip, computed once while it fits a memory budget."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastser.models import ADoGT
from fastser.nn import Clips
from fastser.training.spectrograms import (
    MAX_FRAMES,
    random_window,
    read_spectrogram,
    stream_spectrograms,
)


class Window(NamedTuple):
    """Frames (at most 700, 129) of the clip with this number."""

    clip: int
    spec: Tensor


class ClipStore:
    """Spectrograms and frozen encodings, kept on the device up to `budget` bytes in all.

    Building the store reads every file, so broken audio is reported before any training.
    What did not fit is computed again each time that it is asked for.
    """

    def __init__(self, paths: Sequence[str], budget: int, device: torch.device) -> None:
        self.paths = paths
        self.device = device
        self.free_bytes = budget
        self.encoded_batches: list[list[int]] = []  # The batches that the kept encodings came from.
        self._frames: list[int] = []
        self._spectrograms: dict[int, Tensor] = {}
        self._latents: dict[int, Tensor] = {}
        for clip, spec in enumerate(stream_spectrograms(paths, "Reading audio")):
            self._frames.append(len(spec))
            if self._reserve(spec):
                self._spectrograms[clip] = spec.to(device, non_blocking=True)

    def spectrogram(self, clip: int) -> Tensor:
        """Every frame of a clip, (frames, 129)."""
        if clip in self._spectrograms:
            return self._spectrograms[clip]
        return read_spectrogram(self.paths[clip]).to(self.device, non_blocking=True)

    def random_windows(
        self, clips: np.ndarray, rng: np.random.Generator, share: slice = slice(None)
    ) -> Iterator[Window]:
        """One window of each of `clips[share]`, as training sees it. `rng` draws for them all."""
        drawn = [(clip, random_window(self._frames[clip], rng)) for clip in clips.tolist()]
        for clip, window in drawn[share]:
            frames = self.spectrogram(clip)[window]
            # A view would keep the whole of a long recording alive, outside the budget.
            yield Window(clip, frames if clip in self._spectrograms else frames.clone())

    def latent(self, model: ADoGT, windows: Sequence[Window]) -> Clips | None:
        """The frozen encoder's output for the windows, if the model has that branch."""
        if model.autoencoder is None:
            return None
        latents = {
            place: self._latents[window.clip]
            for place, window in enumerate(windows)
            if window.clip in self._latents
        }
        if missing := [place for place in range(len(windows)) if place not in latents]:
            encoded = model.frozen_latent(pack([windows[place] for place in missing]))
            kept = len(self._latents)
            for place, latent in zip(missing, encoded.split(), strict=True):
                latents[place] = latent
                self._keep_latent(windows[place].clip, latent)
            if len(self._latents) > kept:
                self.encoded_batches.append([windows[place].clip for place in missing])
        return Clips.from_list([latents[place] for place in range(len(windows))])

    def encode_again(self, model: ADoGT, batches: Sequence[Sequence[int]]) -> None:
        """Keep what another store did, bit for bit: an encoding's rounding depends on its batch."""
        for clips in batches:
            self.latent(
                model, [Window(clip, self.spectrogram(clip)[:MAX_FRAMES]) for clip in clips]
            )

    def _keep_latent(self, clip: int, latent: Tensor) -> None:
        # Each window of a long clip is standardised by itself, so no two share an encoding.
        if self._frames[clip] <= MAX_FRAMES and clip not in self._latents and self._reserve(latent):
            self._latents[clip] = latent.clone()

    def _reserve(self, tensor: Tensor) -> bool:
        fits = tensor.nbytes <= self.free_bytes
        if fits:
            self.free_bytes -= tensor.nbytes
        return fits


def pack(windows: Sequence[Window]) -> Clips:
    """The windows as one batch."""
    return Clips.from_list([window.spec for window in windows])
