"""Decode any recording to mono float32 at 16 kHz."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from fastser.data.truncation import check_length
from fastser.errors import InputError

if TYPE_CHECKING:
    import soundfile
    import torch

AudioPath = str | os.PathLike[str]
Recordings: TypeAlias = AudioPath | Iterable[AudioPath] | pd.DataFrame

SAMPLE_RATE = 16_000
MAX_HOURS = 3
LOWEST_RATE, HIGHEST_RATE = 4_000, 384_000

_BLOCK_SAMPLES = 1 << 22
_UNKNOWN_LENGTH = 2**63 - 1  # libsndfile's count for a stream that was written without one
_SEGMENT = re.compile(r"(?P<file>.+)#t=(?P<start>\d+(\.\d+)?),(?P<end>\d+(\.\d+)?)?", re.DOTALL)
_END_SLACK_SECONDS = 0.05  # Annotation tools round the last segment's end.


def as_paths(recordings: Recordings) -> list[str]:
    """List the paths of one recording, of several, or of a table with a path column."""
    if isinstance(recordings, str | os.PathLike):
        return [os.fspath(recordings)]
    try:
        listed = recordings["path"] if isinstance(recordings, pd.DataFrame) else recordings
        return [os.fspath(path) for path in listed]
    except (KeyError, TypeError):
        raise InputError("paths must be file names, or a table with a column named path") from None


def segment_path(file: str, start: float, end: float | None) -> str:
    """Name a stretch of a file as a media fragment does: `talk.wav#t=1.5,3.25`, in seconds."""
    times = [
        "" if time is None else np.format_float_positional(time, trim="-") for time in (start, end)
    ]
    return f"{file}#t={','.join(times)}"


def split_segment(path: AudioPath) -> tuple[str, float, float | None]:
    """Return the file, start and end that a path names; a whole file is (file, 0, None)."""
    path = os.fspath(path)
    match = _SEGMENT.fullmatch(path)
    if match is None:
        return path, 0.0, None
    return match["file"], float(match["start"]), float(match["end"]) if match["end"] else None


def load_audio(path: AudioPath) -> "torch.Tensor":
    """Read a recording as a float32 tensor (samples,), mono, at 16 kHz."""
    import torch

    return torch.from_numpy(read_audio(path))


def read_audio(path: AudioPath) -> np.ndarray:
    """Read a recording as a float32 array (samples,), mono, at 16 kHz.

    The format is told from the file's content, and channels are averaged.
    """
    import soundfile

    file, start, end = split_segment(path)
    try:
        # soundfile cannot encode a name that is not valid in the file system's encoding.
        with soundfile.SoundFile(file if sys.platform == "win32" else os.fsencode(file)) as sound:
            pieces = list(_resampled(_mono_blocks(sound, file, start, end), sound.samplerate))
    except soundfile.LibsndfileError as error:
        raise InputError(f"{path}: {_why_unreadable(file, error.error_string)}") from None
    except (TypeError, ValueError) as error:  # soundfile's TypeError: a headerless .raw file
        raise InputError(f"{path}: {error}") from None
    if not any(len(piece) for piece in pieces):
        raise InputError(f"{path}: holds no samples")
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _mono_blocks(
    sound: "soundfile.SoundFile", file: str, start: float, end: float | None
) -> Iterator[np.ndarray]:
    """Decode block by block, so that memory follows the real audio and not the header's claim."""
    rate = sound.samplerate
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise InputError(f"its rate of {rate} Hz is outside {LOWEST_RATE} to {HIGHEST_RATE} Hz")
    if sound.frames == _UNKNOWN_LENGTH:
        raise InputError("its header gives no length: the file is cut short or was never closed")
    exact = sound.seekable() and check_length(file, sound.format)  # A pipe is read only once.
    seconds = sound.frames / rate
    if max(start, end or 0) > seconds + _END_SLACK_SECONDS:
        raise InputError(f"the recording ends at {seconds:.2f} s")
    first = round(start * rate)
    remaining = (sound.frames if end is None else min(round(end * rate), sound.frames)) - first
    if remaining > MAX_HOURS * 3600 * rate:
        raise InputError(f"lasts {remaining / rate / 3600:.1f} hours; the limit is {MAX_HOURS}")
    if first and remaining > 0:
        sound.seek(first)
    while remaining > 0:
        block = sound.read(min(remaining, _BLOCK_SAMPLES // sound.channels), dtype="float32")
        if len(block) == 0:
            break
        if not np.isfinite(block).all():
            raise InputError("holds NaN or infinite samples")
        remaining -= len(block)
        # A product is many times faster than `mean` over an axis this short.
        yield block if block.ndim == 1 else block @ np.full(sound.channels, 1 / sound.channels, "f")
    if exact and remaining > _END_SLACK_SECONDS * rate:
        raise InputError(f"cut short: its header promises {seconds:.2f} s, and less is there")


def _resampled(blocks: Iterator[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    if rate == SAMPLE_RATE:
        yield from blocks
        return
    import soxr

    stream = soxr.ResampleStream(rate, SAMPLE_RATE, num_channels=1, dtype="float32")
    for block in blocks:
        yield stream.resample_chunk(block)
    yield stream.resample_chunk(np.empty(0, np.float32), last=True)


def _why_unreadable(file: str, decoder_message: str) -> str:
    try:
        with Path(file).open("rb") as stream:
            head = stream.read(64)
    except OSError as error:
        return str(error.strerror).lower()
    if not head:
        return "the file is empty"
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not audio: run `git lfs pull`"
    return f"not readable as WAV, FLAC, OGG, MP3 or AIFF ({decoder_message.rstrip('.')})"
