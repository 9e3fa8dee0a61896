"""From files to the network's input, and the windows that a long clip is seen through."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from fastser.data.audio import SAMPLE_RATE, read_audio
from fastser.data.decoding import process_audio, report_problems
from fastser.errors import InputError
from fastser.models import MIN_FRAMES
from fastser.ops.spectrogram import HOP_LENGTH, N_FFT, spectrogram
from fastser.training.conditioning import condition

MAX_FRAMES = 700
MIN_SAMPLES = N_FFT + (MIN_FRAMES - 1) * HOP_LENGTH


def read_spectrogram(path: str, conditioning: bool) -> Tensor:
    """Return the spectrogram (frames, 129) of a recording that is known to be usable."""
    return _whole_spectrogram(read_audio(path), conditioning)


def stream_spectrograms(
    paths: Sequence[str], conditioning: bool, description: str
) -> Iterator[Tensor]:
    """Yield the spectrogram (frames, 129) of each recording in turn, on the host.

    After a broken file the others are only checked, and one error then lists all that failed.
    """
    outcomes, broken = [], False
    # Threads only decode: the caller's choice of back end does not reach them.
    for outcome in process_audio(lambda waveforms: waveforms, paths, description):
        waveform, outcome.result = outcome.result, None
        outcomes.append(outcome)
        if waveform is not None:
            try:
                spec = _whole_spectrogram(waveform, conditioning)
            except InputError as error:
                outcome.problem = f"{outcome.path}: {error}"
        broken = broken or outcome.problem is not None
        if not broken:
            yield spec
    report_problems(outcomes)


def covering_windows(frames: int) -> list[slice]:
    """The fewest windows that cover a clip. They overlap evenly, so none is a scrap."""
    hops = (frames - 1) // MAX_FRAMES
    starts = [0, *(hop * (frames - MAX_FRAMES) // hops for hop in range(1, hops + 1))]
    return [slice(start, start + MAX_FRAMES) for start in starts]


def _whole_spectrogram(waveform: np.ndarray, conditioning: bool) -> Tensor:
    if len(waveform) < MIN_SAMPLES:
        raise InputError(
            f"too short: {len(waveform)} samples at 16 kHz, and a network needs "
            f"{MIN_SAMPLES} ({1000 * MIN_SAMPLES // SAMPLE_RATE} ms)"
        )
    spec, _ = spectrogram(waveform[None], max_frames=None)
    return condition(spec[0]) if conditioning else spec[0]
