"""Decode a file's audio at its own rate: with libsndfile, and with PyAV what that cannot read."""

import io
import itertools
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np
import soundfile

from fastser.data.truncation import check_header, check_outer_size, count_mp3_samples
from fastser.errors import InputError

if TYPE_CHECKING:
    import av

SLACK_SECONDS = 0.05  # Annotation tools round the last segment's end, and codecs pad.

_BLOCK_SAMPLES = 1 << 22
_UNKNOWN_LENGTH = 2**63 - 1  # libsndfile's count for a stream that was written without one
_MALFORMED = 3  # libsndfile's error for a damaged file, of which FFmpeg would read a part
_MPEG_START = re.compile(rb"ID3|\xff[\xe0-\xff]")
_FILE_STARTS = {"OGG": re.compile(rb"OggS\0\x02\0{8}"), "FLAC": re.compile(rb'fLaC[\0\x80]\0\0"')}
_LONGEST_OPENING_PAGE = 256  # Ogg streams that play together open on neighbouring pages.

# FFmpeg's readers. Playlists are not among them, as those would open other files and addresses.
_STATE_A_LENGTH = "aiff,ape,asf,au,avi,caf,flac,flv,matroska,mov,nistsphere,tta,wav,wv"
_STATE_NONE = "aac,ac3,amr,dss,dts,eac3,loas,mp3,mpeg,mpegts,ogg,shn,w64"
_CONTAINER_SLACK_SECONDS = 0.3
_WARM_UP_SECONDS = 2  # A lossy codec's frame depends on the frames before it.


class Block(NamedTuple):
    """Consecutive samples of a recording."""

    samples: np.ndarray  # (frames, channels), float32
    rate: int
    start: float  # in seconds

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / self.rate


@dataclass
class Track:
    """A file's audio, from the start that was asked for or from before it."""

    blocks: Iterator[Block]
    seconds: float = 0.0  # what its header gives, if anything


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Stop soundfile from seeking after each read, which upsets MP3 and streamed FLAC."""
        return False


@contextmanager
def open_track(stream: BinaryIO, name: str | bytes, start: float, end: float) -> Iterator[Track]:
    """Open a seekable stream. libsndfile is faster with the `name` of its file, if it has one."""
    with ExitStack() as stack:
        try:
            yield _choose_decoder(stack, stream, name, start, end)
        except soundfile.LibsndfileError as error:
            raise InputError(f"damaged or cut short ({error.error_string.rstrip('.')})") from None


def _choose_decoder(
    stack: ExitStack, stream: BinaryIO, name: str | bytes, start: float, end: float
) -> Track:
    held = 0
    if _MPEG_START.match(_head(stream)) or name[-4:].lower() in (".mp3", b".mp3"):
        with _container(stream) as container:
            if container.format.name != "mp3":
                name = ""  # libsndfile would trust the extension.
            elif start:  # libsndfile seeks without warming up, and complains aloud.
                return _ffmpeg_track(stack, stream, start)
            else:
                held, joined = count_mp3_samples(container, stream)
                if joined:
                    return _ffmpeg_track(stack, stream, start)
    try:
        stream.seek(0)
        sound = stack.enter_context(_Sound(name or stream))
    except soundfile.LibsndfileError as error:
        if error.code == _MALFORMED:
            raise
        check_outer_size(stream)
        return _ffmpeg_track(stack, stream, start)

    seconds = 0.0 if sound.frames == _UNKNOWN_LENGTH else sound.frames / sound.samplerate
    if end > seconds and len(starts := _find_joined_files(stream, sound.format)) > 1:
        return Track(_joined_blocks(stream, starts))
    check_header(sound, stream)
    if sound.format == "RF64" and not sound.frames:  # Written to a pipe, with zeros for sizes.
        return _ffmpeg_track(stack, stream, start, ignore_length="1")
    if held > sound.frames + _CONTAINER_SLACK_SECONDS * sound.samplerate:
        return _ffmpeg_track(stack, stream, start)  # libsndfile would stop at its guess.
    # An MP3's frames have been counted, and its length may be a guess.
    return Track(_sound_blocks(sound, start, end), 0.0 if sound.format == "MP3" else seconds)


def _head(stream: BinaryIO) -> bytes:
    stream.seek(0)
    head = stream.read(64)
    if not head:
        raise InputError("the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise InputError("a Git LFS pointer, not audio: run `git lfs pull`")
    return head


def _sound_blocks(sound: soundfile.SoundFile, start: float, end: float) -> Iterator[Block]:
    """Decode block by block, so that memory follows the real audio and not the header's claim."""
    rate, position = sound.samplerate, 0
    can_seek = soundfile.SoundFile.seekable(sound) and sound.frames != _UNKNOWN_LENGTH
    if start and can_seek:
        position = sound.seek(max(min(round(start * rate), sound.frames - 1), 0))
    last = sound.frames if math.isinf(end) else min(round(end * rate), sound.frames)
    while position < last:
        count = min(last - position, _BLOCK_SAMPLES // sound.channels)
        if sound.subtype == "PCM_16":  # The same values in half the time.
            samples = sound.read(count, dtype="int16", always_2d=True) * np.float32(2**-15)
        else:
            samples = sound.read(count, dtype="float32", always_2d=True)
        if not len(samples):
            return
        yield Block(samples, rate, position / rate)
        position += len(samples)


def _find_joined_files(stream: BinaryIO, container: str) -> list[int]:
    """Return where each file starts in what `cat` made of several. libsndfile reads the first."""
    if container not in _FILE_STARTS:
        return []
    found, resume = set(), stream.tell()
    for offset in range(0, stream.seek(0, io.SEEK_END), _BLOCK_SAMPLES):
        stream.seek(offset)
        matches = _FILE_STARTS[container].finditer(stream.read(_BLOCK_SAMPLES + 16))
        found |= {offset + match.start() for match in matches}
    stream.seek(resume)
    pairs = itertools.pairwise([-_BLOCK_SAMPLES, *sorted(found)])
    return [offset for before, offset in pairs if offset - before > _LONGEST_OPENING_PAGE]


def _joined_blocks(stream: BinaryIO, starts: list[int]) -> Iterator[Block]:
    elapsed = 0.0
    for first, last in itertools.pairwise([*starts, stream.seek(0, io.SEEK_END)]):
        stream.seek(first)
        with open_track(io.BytesIO(stream.read(last - first)), "", 0, math.inf) as part:
            offset = elapsed
            for block in part.blocks:
                yield block._replace(start=offset + block.start)
                elapsed = offset + block.end
            if offset + part.seconds > elapsed + SLACK_SECONDS:
                raise InputError("one of the files that it was joined from is cut short")


@contextmanager
def _container(stream: BinaryIO, **options: str) -> Iterator["av.container.InputContainer"]:
    import av

    stream.seek(0)
    options["format_whitelist"] = f"{_STATE_A_LENGTH},{_STATE_NONE}"
    try:
        with av.open(stream, "r", container_options=options) as container:
            if not container.streams.audio:
                raise InputError("has no sound track")
            yield container
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"not readable as audio, or cut short ({error.strerror})") from None


def _ffmpeg_track(stack: ExitStack, stream: BinaryIO, start: float, **options: str) -> Track:
    return Track(_ffmpeg_blocks(stack.enter_context(_container(stream, **options)), start))


def _ffmpeg_blocks(container: "av.container.InputContainer", start: float) -> Iterator[Block]:
    import av

    frames, elapsed = _frames(container), 0.0
    # FFmpeg seeks in these by bytes, and misjudges the time for codecs such as G.722.
    by_bytes = container.format.name in ("aiff", "au", "caf", "nistsphere", "w64", "wav")
    can_seek = not by_bytes or container.streams.audio[0].codec_context.name.startswith("pcm")
    if can_seek and start > 2 * _WARM_UP_SECONDS and (opening := next(frames, None)):
        origin = opening.time or 0.0
        container.seek(round((origin + start - _WARM_UP_SECONDS) * av.time_base))
        frames = _frames(container)
        if (first := next(frames, None)) is None:
            return
        if first.time is None or first.time - origin > start:
            raise InputError("its stretches cannot be found: convert it to WAV or FLAC")
        frames, elapsed = itertools.chain([first], frames), first.time - origin

    for (rate, *_), run in itertools.groupby(
        frames, lambda f: (f.rate, f.layout.name, f.format.name)
    ):
        to_float = av.AudioResampler("flt", frame_size=rate)
        for frame in itertools.chain(run, [None]):
            for second in to_float.resample(frame):
                block = Block(second.to_ndarray().reshape(second.samples, -1), rate, elapsed)
                elapsed = block.end
                yield block


def _frames(container: "av.container.InputContainer") -> Iterator["av.AudioFrame"]:
    """Decode the first sound track. The others' packets count too in the length that is stated."""
    import av

    audio, reader = container.streams.audio[0], container.format.name.split(",")[0]
    reached = 0.0
    for packet in container.demux():
        if (time := packet.dts if packet.pts is None else packet.pts) is not None:
            reached = max(reached, float((time + (packet.duration or 0)) * packet.time_base))
        if packet.stream is audio:
            try:
                yield from audio.decode(packet)
            except (av.InvalidDataError, av.error.PatchWelcomeError):
                if reader != "mp3":  # An MP3 may hold tags between its frames.
                    raise
    promised = (container.duration or 0) / av.time_base
    if reader in _STATE_A_LENGTH.split(",") and promised > reached + _CONTAINER_SLACK_SECONDS:
        raise InputError(f"cut short: its header promises {promised:.2f} s, and less is there")
