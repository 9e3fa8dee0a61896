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

    def random_windows(self, clips: np.ndarray, rng: np.random.Generator) -> Iterator[Window]:
        """One window of each clip, as training sees it."""
        for clip in clips.tolist():
            spec = self.spectrogram(clip)
            frames = spec[random_window(len(spec), rng)]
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
            for place, latent in zip(missing, encoded.split(), strict=True):
                latents[place] = latent
                self._keep_latent(windows[place].clip, latent)
        return Clips.from_list([latents[place] for place in range(len(windows))])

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
