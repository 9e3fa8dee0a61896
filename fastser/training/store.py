"""Each clip's spectrogram, computed once while it fits a memory budget."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fastser.nn import Clips
from fastser.training.spectrograms import read_spectrogram, stream_spectrograms


class ClipStore:
    """Spectrograms, kept on the device up to `budget` bytes in all.

    Building the store reads every file, so broken audio is reported before any training.
    What did not fit is computed again each time that it is asked for.

    Attributes:
        frames: (clips,) each clip's length.
    """

    def __init__(
        self, paths: Sequence[str], conditioning: bool, budget: int, device: torch.device
    ) -> None:
        self.paths, self.conditioning, self.device = paths, conditioning, device
        self.frames = np.empty(len(paths), np.int64)
        self._kept: dict[int, Tensor] = {}
        for clip, spec in enumerate(stream_spectrograms(paths, conditioning, "Reading audio")):
            self.frames[clip] = len(spec)
            if spec.nbytes <= budget:
                budget -= spec.nbytes
                self._kept[clip] = spec.to(device, non_blocking=True)

    def spectrogram(self, clip: int) -> Tensor:
        """Every frame of a clip, (frames, 129)."""
        if clip in self._kept:
            return self._kept[clip]
        spec = read_spectrogram(self.paths[clip], self.conditioning)
        return spec.to(self.device, non_blocking=True)

    def windows(self, clips: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Clips:
        """One batch, of `lengths` frames of each clip from its start."""
        windows = []
        for clip, start, length in zip(clips.tolist(), starts, lengths, strict=True):
            window = self.spectrogram(clip)[start : start + length]
            # A view would keep the whole of a long recording alive, outside the budget.
            windows.append(window if clip in self._kept else window.clone())
        return Clips.from_list(windows)
