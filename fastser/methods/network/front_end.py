"""From recordings to the network's input: conditioned spectrograms, and an encoder's frames."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastser.clips import Clips
from fastser.data.audio import SAMPLE_RATE, Recordings
from fastser.data.decoding import process_audio, report_problems
from fastser.data.recording import Recording, as_recordings
from fastser.errors import InputError
from fastser.models import MIN_FRAMES
from fastser.models.images import FRAMES_PER_STEP
from fastser.ops.spectrogram import HOP_LENGTH, N_FFT, PAPER_FRAMES, spectrogram

if TYPE_CHECKING:
    from fastser.methods.network.encoder_frames import EncoderFrames

MIN_SAMPLES = N_FFT + (MIN_FRAMES - 1) * HOP_LENGTH
_DECIBEL = math.log(10) / 20
_SILENCE = 30 * _DECIBEL
_FLOOR = 55 * _DECIBEL
_ONE_LOUD_FRAME_IN = 20  # A click or a slammed door in fewer frames does not set the level.
_CARD_SAMPLES = 2**24  # Of a batch, padding included.
_ENCODER_SAMPLES = 2**22  # On the host, only a speech encoder gains from a batch.
_FARTHEST = 100  # Deviations. A value that hardly varied in training must not swamp the others.
_HOST = torch.device("cpu")


class Heard(NamedTuple):
    """What the network takes of one clip."""

    spec: Tensor  # (frames, 129)
    latent: Tensor | None = None  # (ceil(frames / 8), width): a speech encoder's, step for step

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self if part is not None)

    def scaled(self, scaler: Tensor | None) -> "Heard":
        """With the latent less a centre and over a deviation, the two rows of `scaler`."""
        if self.latent is None or scaler is None:
            return self
        centre, deviation = scaler.to(self.latent.device)
        latent = ((self.latent - centre) / deviation).clamp_(-_FARTHEST, _FARTHEST)
        return Heard(self.spec, latent.to(self.latent.dtype))

    def window(self, frames: slice) -> "Heard":
        """Those frames, with a row of the latent for each whole step."""
        spec, first = self.spec[frames], frames.start // FRAMES_PER_STEP
        if self.latent is None:
            return Heard(spec)
        return Heard(spec, self.latent[first : first + len(spec) // FRAMES_PER_STEP])


def stream_clips(
    paths: Recordings,
    conditioning: bool,
    description: str,
    device: torch.device = _HOST,
    encoder: "EncoderFrames | None" = None,
) -> Iterator[Heard]:
    """Yield each recording in turn, on `device`."""
    recordings, done = as_recordings(paths), 0
    most = _CARD_SAMPLES if device.type == "cuda" else _ENCODER_SAMPLES if encoder else 0
    for batch in _batches(_waveforms(recordings, description), most):
        yield from _hear(recordings[done : done + len(batch)], batch, conditioning, device, encoder)
        done += len(batch)


def covering_windows(frames: int) -> list[slice]:
    """The fewest windows that cover a clip. They overlap evenly, so none is a scrap."""
    hops = (frames - 1) // PAPER_FRAMES
    starts = [0, *(hop * (frames - PAPER_FRAMES) // hops for hop in range(1, hops + 1))]
    return [slice(start, start + PAPER_FRAMES) for start in starts]


def _waveforms(paths: Recordings, description: str) -> Iterator[np.ndarray]:
    """After a broken file the others are only checked, and one error then lists all that failed."""
    clips, broken = [], False
    # Threads only decode: the caller's choice of back end does not reach them.
    for clip in process_audio(lambda waveforms: map(_long_enough, waveforms), paths, description):
        waveform, clip.result = clip.result, None
        clips.append(clip)
        broken = broken or waveform is None
        if waveform is not None and not broken:
            yield waveform
    report_problems(clips)


def _long_enough(waveform: np.ndarray) -> np.ndarray:
    if len(waveform) < MIN_SAMPLES:
        raise InputError(
            f"too short: {len(waveform)} samples at 16 kHz, and a network needs "
            f"{MIN_SAMPLES} ({1000 * MIN_SAMPLES // SAMPLE_RATE} ms)"
        )
    return waveform


def _batches(waveforms: Iterable[np.ndarray], most: int) -> Iterator[list[np.ndarray]]:
    """Single clips, or as many as hold `most` samples when padded."""
    batch: list[np.ndarray] = []
    for waveform in waveforms:
        if batch and (len(batch) + 1) * max(map(len, [*batch, waveform])) > most:
            yield batch
            batch = []
        batch.append(waveform)
    if batch:
        yield batch


def _hear(
    recordings: Sequence[Recording],
    waveforms: list[np.ndarray],
    conditioning: bool,
    device: torch.device,
    encoder: "EncoderFrames | None",
) -> list[Heard]:
    if conditioning and len(waveforms) == 1 and device.type == "cpu" and not encoder:
        clip = spectrogram(torch.from_numpy(waveforms[0][None]), max_frames=None)[0].numpy()[0]
        return [Heard(torch.from_numpy(conditioned_in_place(clip)))]
    waves = [torch.from_numpy(waveform) for waveform in waveforms]
    if device.type == "cuda":  # One copy takes them all to the card's kernel.
        waves = list(Clips.from_list(waves).to(device).split())
    spec, frames = spectrogram(waves, max_frames=None)
    if conditioning:
        spec, cuts = conditioned(spec, frames)
        bounds = cuts.tolist()
    else:
        bounds = [[0, end] for end in frames.tolist()]
    latents = encoder(recordings, waveforms) if encoder else [None] * len(bounds)
    return [
        # Copies, or one clip that is kept would hold on to its whole batch.
        Heard(
            clip[start:end].to(device, copy=len(bounds) > 1),
            None if latent is None else _steps_between(latent, start, end).to(device),
        )
        for clip, latent, (start, end) in zip(spec, latents, bounds, strict=True)
    ]


def _steps_between(latent: Tensor, start: int, end: int) -> Tensor:
    """For each step of the frames `start:end`, the row of a recording's latent at its middle."""
    middles = torch.arange(start, end, FRAMES_PER_STEP, device=_HOST) + FRAMES_PER_STEP // 2
    return latent[(middles // FRAMES_PER_STEP).clamp(max=len(latent) - 1)]


def conditioned(spec: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
    """Take the noise floor and the channel out of each of (clips, frames, 129).

    Also return where to cut each clip's silent ends: (clips, 2).
    """
    frames, time = frames.to(spec.device)[:, None], torch.arange(spec.shape[1], device=spec.device)
    peaks = spec.amax(2).masked_fill_(time >= frames, -math.inf)
    level = peaks.sort(descending=True).values.gather(1, frames // _ONE_LOUD_FRAME_IN)
    loud = peaks >= level - _SILENCE
    starts = torch.where(loud, time, frames).amin(1, keepdim=True).minimum(frames - MIN_FRAMES)
    ends = ((time + 1) * loud).amax(1, keepdim=True).maximum(starts + MIN_FRAMES)
    speech = spec.maximum(level[:, :, None] - _FLOOR)
    speech *= ((time >= starts) & (time < ends))[:, :, None]
    # A microphone or a room multiplies each bin by a constant, which the logarithm adds.
    channel = speech.sum(1, dtype=torch.float64) / (ends - starts)
    speech -= channel.to(spec.dtype)[:, None]
    return speech, torch.cat([starts, ends], 1)


def conditioned_in_place(spec: np.ndarray) -> np.ndarray:
    """`conditioned`, and cut, for one (frames, 129) on the host, in a third of the time."""
    peaks = spec.max(1)
    level = np.sort(peaks)[-1 - len(peaks) // _ONE_LOUD_FRAME_IN]
    loud = np.flatnonzero(peaks >= level - np.float32(_SILENCE))
    start = min(int(loud[0]), len(spec) - MIN_FRAMES)
    end = max(int(loud[-1]) + 1, start + MIN_FRAMES)
    speech = np.maximum(spec[start:end], level - np.float32(_FLOOR), out=spec[start:end])
    speech -= (speech.sum(0, np.float64) / (end - start)).astype(spec.dtype)
    return speech
