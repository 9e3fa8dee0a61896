"""A run's clips, kept on the device where a step can gather its windows from them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import torch

from fastser.clips import Clips
from fastser.data.audio import AudioPath
from fastser.methods.network.front_end import Heard, stream_clips
from fastser.models import ADoGT
from fastser.models.autoencoder import LATENT_WIDTH
from fastser.models.images import BINS, FRAMES_PER_STEP
from fastser.ops.spectrogram import PAPER_FRAMES

if TYPE_CHECKING:
    from fastser.methods.network.encoder_frames import EncoderFrames

Count = TypeVar("Count", int, np.ndarray)

_ENCODED_AT_ONCE = 32


class _Pile:
    """Rows that arrive in parts, and end up in one tensor.

    Touching fresh memory takes longer than computing a spectrogram. So on the host the parts go
    straight into one buffer, which the C library enlarges without a copy.
    """

    def __init__(self, width: int, dtype: torch.dtype, device: torch.device) -> None:
        self._parts = [torch.empty(0, width, dtype=dtype, device=device)]
        self._buffer = bytearray()

    def add(self, rows: torch.Tensor) -> None:
        rows = rows.to(self._parts[0]).contiguous()
        if rows.is_cpu:
            self._buffer += rows.numpy().data
        else:
            self._parts.append(rows)

    def add_blank(self, count: int) -> None:
        self.add(self._parts[0].new_zeros(count, self._parts[0].shape[1]))

    def joined(self, spare: int) -> torch.Tensor:
        self.add_blank(spare)
        if not self._buffer:
            return torch.cat(self._parts)
        like = self._parts[0]
        return torch.frombuffer(self._buffer, dtype=like.dtype).view(-1, like.shape[1])


class ClipStore:
    """Spectrograms, and an `encoder`'s frames, kept on the device up to `budget` bytes in all.

    Building the store reads every file, so broken audio is reported before any training.
    What did not fit is computed again each time that it is asked for.

    Args:
        stretches, span: How many stretches one call of `locate` may ask for, and of what length.

    Attributes:
        frames: (clips,) each clip's length.
        rows: (frames, 129) the kept clips end to end, and then, if any did not fit, spare rows
            for the stretches of those that a batch needs. It never moves, so a graph can read it.
        latent: (frames / 8, width) with an encoder: its row `n // 8` goes with row `n` of `rows`.
        latent_means: (width,) for each clip, with an encoder.
    """

    def __init__(
        self,
        paths: Sequence[AudioPath],
        conditioning: bool,
        budget: int,
        device: torch.device,
        stretches: int = 0,
        span: int = 0,
        encoder: "EncoderFrames | None" = None,
    ) -> None:
        self.paths, self.device = paths, device
        self._conditioning, self._encoder = conditioning, encoder
        self._grain = FRAMES_PER_STEP if encoder else 1  # Clips start at multiples of it.
        self.frames = np.empty(len(paths), np.int64)
        self.latent_means: list[torch.Tensor] = []
        self._scalers: Sequence[torch.Tensor | None] = [None] * len(paths)
        self._kept = np.zeros(len(paths), bool)
        rows = _Pile(BINS, torch.float32, device)
        latent = _Pile(encoder.width, torch.half, device) if encoder else None
        for clip, heard in enumerate(self._stream(paths)):
            self.frames[clip] = frames = len(heard.spec)
            if heard.latent is not None:
                self.latent_means.append(heard.latent.mean(0, dtype=torch.float32))
            if heard.nbytes <= budget:
                budget, self._kept[clip] = budget - heard.nbytes, True
                rows.add(heard.spec)
                if latent and heard.latent is not None:
                    rows.add_blank(self._padded(frames) - frames)
                    latent.add(heard.latent)
        self._room = budget
        self._firsts = np.cumsum([0, *(self._padded(self.frames) * self._kept)])
        spare = 0 if self._kept.all() else stretches * self._padded(self._grain - 1 + span)
        self.rows = rows.joined(spare)
        self.latent = latent.joined(spare // self._grain) if latent else None

    def scale_latents(self, scalers: Sequence[torch.Tensor]) -> None:
        """Give each clip its scaler, once."""
        self._scalers = scalers
        for clip in np.flatnonzero(self._kept).tolist():
            heard = self.clip(clip).scaled(scalers[clip])
            self._put(self._firsts[clip], heard, 0, len(heard.spec))

    def clip(self, clip: int) -> Heard:
        """Every frame of a clip."""
        if not self._kept[clip]:
            [heard] = self._stream([self.paths[clip]])
            return heard.scaled(self._scalers[clip])
        first, end = self._firsts[clip : clip + 2]
        spec = self.rows[first : first + self.frames[clip]]
        if self.latent is None:
            return Heard(spec)
        return Heard(spec, self.latent[first // self._grain : end // self._grain])

    def with_frozen_latents(self, clips: Sequence[int], model: ADoGT) -> list[Heard] | None:
        """Those clips with the autoencoder's output, if that is worth keeping and there is room."""
        frames = self.frames[clips]
        whole = self._kept[clips].all() and frames.max() <= PAPER_FRAMES
        size = frames.sum() // FRAMES_PER_STEP * LATENT_WIDTH * self.rows.itemsize
        if not (whole and size <= self._room and self.rows.is_cpu and model.autoencoder):
            return None
        specs = [self.clip(clip).spec for clip in clips]
        latents: list[torch.Tensor] = []
        for first in range(0, len(specs), _ENCODED_AT_ONCE):
            latents += model.frozen_latent(
                Clips.from_list(specs[first:][:_ENCODED_AT_ONCE])
            ).split()
        return list(map(Heard, specs, latents))

    def locate(self, clips: np.ndarray, starts: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """Where in `rows` each clip's `spans` frames from `starts` lie, until the next call."""
        firsts, free = self._firsts[clips] + starts, self._firsts[-1]
        for index in np.flatnonzero(~self._kept[clips]):
            start, span, lead = starts[index], spans[index], starts[index] % self._grain
            self._put(free, self.clip(clips[index]), start - lead, start + span)
            firsts[index], free = free + lead, free + self._padded(lead + span)
        return firsts

    def _put(self, row: int, heard: Heard, start: int, end: int) -> None:
        self.rows[row : row + end - start] = heard.spec[start:end]
        if self.latent is not None and heard.latent is not None:
            steps = heard.latent[start // self._grain : self._padded(end) // self._grain]
            self.latent[row // self._grain :][: len(steps)] = steps

    def _padded(self, frames: Count) -> Count:
        return frames + -frames % self._grain

    def _stream(self, paths: Sequence[AudioPath]) -> Iterator[Heard]:
        return stream_clips(paths, self._conditioning, "Reading audio", self.device, self._encoder)
