"""Find the speech in a recording, and cut it into spans of an utterance's length.

What stays in memory is one block of samples, and a few numbers for each frame of 32 ms.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastser.data.samples import Samples
from fastser.data.telephone import is_telephone_band, power_spectra
from fastser.data.voice import FRAME, VoiceDetector

# Lengths are in frames.
_BLOCK = 512
NEARBY = 94
_SYLLABLE = 3
SHORTEST_SPEECH = 5
PAUSE = 12
MARGIN = 5
LONGEST_SPAN, _SHORTEST_PART = 156, 31

# Levels are powers, or their ratios.
SILENCE = 1e-12
DETECTOR_LEVEL = 0.2**2  # The loudest frame nearby is brought to this.
EDGE = 10 ** (-45 / 10)
_FAINT = 10 ** (-18 / 10)
PURE = 1 - 10 ** (-35 / 10)
_SWING = 10 ** (10 / 10)

ONSET, OFFSET = 0.5, 0.35  # The makers' thresholds on the probability of speech.
EDGE_SAMPLES = 80


class Span(NamedTuple):
    """Where a piece of speech lies, in samples."""

    start: int
    end: int
    channel: int | None  # None unless the channels hold different talkers
    weights: list[float]  # of each channel in the piece
    telephone: bool  # whether it lacks all above the telephone's band


def find_speech(samples: Samples) -> list[Span]:
    """List the spans of speech by their start. The recording's gain makes no difference."""
    tracks = np.eye(samples.channels)
    powers = np.stack([_power(samples, track) for track in tracks])
    apart = len(tracks) > 1 and _take_turns(powers)
    if len(tracks) > 1 and not apart:
        tracks = _strongest_mix(samples)[None]
        powers = _power(samples, tracks[0])[None]

    spans, voices = [], [_voice(samples, *each) for each in zip(tracks, powers, strict=True)]
    if apart:
        _silence_leaks(voices, powers)
    for channel, (track, power, voice) in enumerate(zip(tracks, powers, voices, strict=True)):
        for first, last in _utterances(voice, power):
            waveform = samples.mix(first * FRAME, last * FRAME, track)
            spans += _span(waveform, first * FRAME, channel if apart else None, track.tolist())
    return sorted(spans)


class SpeechStream:
    """Finds in one live channel the spans that `find_speech` would find in the whole of it."""

    def __init__(self) -> None:
        self._listener = _Listener()
        self._origin = 0  # The frame at which what is kept starts.
        self._samples = np.empty(0, np.float32)
        self._voice, self._power = np.empty(0), np.empty(0)

    def push(self, samples: np.ndarray, last: bool = False) -> list[tuple[Span, np.ndarray]]:
        """Take the next samples at 16 kHz, and return the spans that have ended, with theirs."""
        self._samples = np.concatenate([self._samples, samples])
        new = self._samples[len(self._power) * FRAME :]
        new = new if last else new[: len(new) // FRAME * FRAME]
        frames = _framed(new, FRAME) if len(new) else np.empty((0, FRAME))
        power = _frame_power(frames)
        self._power = np.concatenate([self._power, power])
        self._voice = np.concatenate([self._voice, self._listener(frames, power, last)])

        # Nothing that is still to come can change a stretch that a whole pause has followed.
        quiet = np.convolve(np.append(self._voice, 1) < OFFSET, np.ones(PAUSE)) == PAUSE
        if not (last or quiet.any()):
            return []
        settled = len(self._voice) if last else int(np.flatnonzero(quiet)[-1]) + 1
        found = []
        for first, end in _utterances(self._voice[:settled], self._power):
            waveform, start = self._samples[first * FRAME : end * FRAME], self._origin + first
            for span in _span(waveform, start * FRAME, None, [1.0]):
                found.append(
                    (span, waveform[span.start - start * FRAME : span.end - start * FRAME])
                )
        done = max(settled - PAUSE, 0)
        self._origin, self._samples = self._origin + done, self._samples[done * FRAME :]
        self._voice, self._power = self._voice[done:], self._power[done:]
        return found


class _Listener:
    """Each frame's probability of speech, once all that is near enough to set its level is in."""

    def __init__(self) -> None:
        self._detect = VoiceDetector()
        self._waiting = np.empty((0, FRAME))
        self._near = np.empty((2, 0))  # The powers and means of those frames, and of earlier ones.

    def __call__(self, frames: np.ndarray, power: np.ndarray, last: bool) -> np.ndarray:
        near = np.hstack([self._near, [power, frames.mean(axis=1)]])
        frames = np.concatenate([self._waiting, frames])
        count = len(frames) if last else max(len(frames) - NEARBY, 0)
        first = near.shape[1] - len(frames)
        self._waiting, self._near = frames[count:], near[:, max(first + count - NEARBY, 0) :]
        if not count:
            return np.empty(0)
        ready = slice(first, first + count)
        loudest = _nearby(near[0], NEARBY)[ready].max(axis=1)
        sums, counts = (_nearby(of, NEARBY)[ready].sum(axis=1) for of in (near[1], near[0] > 0))
        centred = frames[:count] - (sums / counts)[:, None]
        return self._detect((centred * np.sqrt(DETECTOR_LEVEL / loudest)[:, None]).ravel())


def _span(
    waveform: np.ndarray, first: int, channel: int | None, weights: list[float]
) -> list[Span]:
    """The span of speech in an utterance that starts at sample `first`, unless it is a tone."""
    start, end = _edges(waveform)
    spectra = power_spectra(waveform[start:end])
    if _is_tone(spectra):
        return []
    return [Span(first + start, first + end, channel, weights, is_telephone_band(spectra))]


def _blocks(samples: Samples) -> Iterator[tuple[int, int]]:
    return ((start, start + _BLOCK * FRAME) for start in range(0, samples.length, _BLOCK * FRAME))


def _framed(waveform: np.ndarray, length: int) -> np.ndarray:
    filler = np.full(-len(waveform) % length, waveform[-1])
    return np.concatenate([waveform, filler], dtype=np.float64).reshape(-1, length)


def _power(samples: Samples, track: np.ndarray) -> np.ndarray:
    blocks = (_framed(samples.mix(*block, track), FRAME) for block in _blocks(samples))
    return np.concatenate([*map(_frame_power, blocks)])


def _frame_power(frames: np.ndarray) -> np.ndarray:
    return frames.var(axis=1) + SILENCE


def _nearby(values: np.ndarray, reach: int) -> np.ndarray:
    """(values, 2 * reach + 1): each one's neighbours, with zeros beyond the ends."""
    padded = np.concatenate([np.zeros(reach), values, np.zeros(reach)])
    return sliding_window_view(padded, 2 * reach + 1)


def _envelopes(powers: np.ndarray) -> np.ndarray:
    """(channels, frames) levels over a syllable's length, each relative to its channel's peak."""
    return np.stack([_nearby(power, _SYLLABLE).max(axis=1) / power.max() for power in powers])


def _take_turns(powers: np.ndarray) -> bool:
    """One talker keeps the balance between two channels, and two talkers swing it."""
    for one, other in itertools.combinations(_envelopes(powers), 2):
        balance = one / other
        high = np.quantile(balance[one >= _FAINT], 0.9)
        if high > _SWING * np.quantile(balance[other >= _FAINT], 0.1):
            return True
    return False


def _silence_leaks(voices: list[np.ndarray], powers: np.ndarray) -> None:
    """Clear each channel's voice where it is only another's, leaking in."""
    envelopes = _envelopes(powers)
    # Only talk counts: a dead or hissing channel is at its own peak all the time.
    loudest = (envelopes * list(map(_talking, voices, powers))).max(axis=0)
    for voice, envelope in zip(voices, envelopes, strict=True):
        voice[envelope < _FAINT * loudest] = 0


def _strongest_mix(samples: Samples) -> np.ndarray:
    """(channels,) weights, which turn round a channel that is in opposite phase."""
    blocks = (samples.read(*block).astype(np.float64) for block in _blocks(samples))
    weights = np.linalg.eigh(sum(np.cov(block.T, bias=True) for block in blocks))[1][:, -1]
    return weights * np.sign(weights[np.abs(weights).round(3).argmax()])


def _voice(samples: Samples, track: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Each frame's probability of speech."""
    listen, found = _Listener(), []
    for start, end in _blocks(samples):
        frames = _framed(samples.mix(start, end, track), FRAME)
        found.append(listen(frames, power[start // FRAME : end // FRAME], end >= samples.length))
    return np.concatenate(found)


def _utterances(voice: np.ndarray, power: np.ndarray) -> Iterator[tuple[int, int]]:
    """The frames at which each stretch between pauses starts and ends, the long ones cut up."""
    runs = np.flatnonzero(np.diff(voice >= OFFSET, prepend=False, append=False)).reshape(-1, 2)
    stretches: list[list[int]] = []
    for first, last in runs.tolist():
        if voice[first:last].max() < ONSET:
            continue
        if stretches and first - stretches[-1][1] < PAUSE:
            stretches[-1][1] = last
        else:
            stretches.append([first, last])
    for first, last in stretches:
        if np.count_nonzero(voice[first:last] >= ONSET) >= SHORTEST_SPEECH:
            yield from _cut(max(first - MARGIN, 0), min(last + MARGIN, len(voice)), power)


def _talking(voice: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Whether each frame lies in an utterance."""
    talking = np.zeros(len(voice), bool)
    for first, last in _utterances(voice, power):
        talking[first:last] = True
    return talking


def _cut(first: int, last: int, power: np.ndarray) -> Iterator[tuple[int, int]]:
    """Part a stretch where it is quietest, until each part is short enough."""
    loudness = np.convolve(np.log(power[first:last]), np.ones(SHORTEST_SPEECH), "same")
    pending = [(0, last - first)]
    while pending:
        start, end = pending.pop()
        if end - start <= LONGEST_SPAN:
            yield first + start, first + end
        else:
            inner = loudness[start + _SHORTEST_PART : end - _SHORTEST_PART]
            middle = start + _SHORTEST_PART + int(inner.argmin())
            pending += [(middle, end), (start, middle)]


def _edges(waveform: np.ndarray) -> tuple[int, int]:
    """Where the sound starts and ends, finer than the detector knows it."""
    power = _framed(waveform, EDGE_SAMPLES).var(axis=1)
    loud = np.flatnonzero(power >= EDGE * np.sort(power)[-1 - len(power) // 20]) * EDGE_SAMPLES
    start, end = int(loud[0]), min(int(loud[-1]) + EDGE_SAMPLES, len(waveform))
    return (start, end) if end - start >= SHORTEST_SPEECH * FRAME else (0, len(waveform))


def _is_tone(spectra: np.ndarray) -> bool:
    """The detector can take a gliding sine for a voice, but a voice has more than one peak."""
    distances = np.abs(np.arange(spectra.shape[1]) - spectra.argmax(axis=1, keepdims=True))
    return bool(np.mean(spectra.sum(1, where=distances <= 4) >= PURE * spectra.sum(1)) > 0.8)
