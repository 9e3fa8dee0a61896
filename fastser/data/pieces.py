"""Pieces of speech: what training, adapting and predicting all see in place of whole clips."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import msgspec
import numpy as np
import pandas as pd

from fastser.data.audio import SAMPLE_RATE
from fastser.data.cache import process_cached
from fastser.data.coding import as_if_coded
from fastser.data.decoding import Decoded, process_samples, report_problems
from fastser.data.recording import Recording, as_recordings
from fastser.data.samples import Samples
from fastser.data.speech import Span, find_speech
from fastser.data.telephone import to_telephone_band
from fastser.ops.blas import serial_blas
from fastser.provenance import code_digests, digest, package_versions
from fastser.text import printable

DEVIATION = 0.05
NOISE_FLOOR, TELEPHONE_FLOOR = 10 ** (-50 / 20), 10 ** (-40 / 20)  # A line's codec is noisy.
_NAMED = 5

logger = logging.getLogger(__name__)


@dataclass(eq=False, kw_only=True)
class Piece(Recording):
    """A span of a recording. It serves wherever a recording does, under that recording's path."""

    whole: Recording
    span: Span
    coded: bool = False

    def read(self) -> np.ndarray:
        """At one level, and over a faint fixed noise that hides how quiet the pauses were."""
        span = self.span
        waveform = self.whole.samples().mix(span.start, span.end, span.weights)
        waveform = waveform / (np.abs(waveform).max() or 1)  # Its square must not overflow.
        waveform -= waveform.mean()
        if span.telephone:
            waveform = to_telephone_band(waveform)
        if self.coded:
            waveform = as_if_coded(waveform, np.random.default_rng(span.end))
        waveform /= waveform.std() or 1
        floor = TELEPHONE_FLOOR if span.telephone else NOISE_FLOOR
        return DEVIATION * (waveform + floor * fixed_noise()[: len(waveform)])

    @cached_property
    def key(self) -> str | None:
        return self.whole.key and f"{self.whole.key}_{digest(*self.span, self.coded, _software())}"

    @property
    def stored_size(self) -> int:
        return 2 * (self.span.end - self.span.start)

    def by_telephone(self) -> "Piece":
        return replace(self, span=self.span._replace(telephone=True))


def is_telephone(recordings: Sequence[Recording]) -> np.ndarray:
    """Which are pieces in the telephone's band."""
    return np.array([isinstance(each, Piece) and each.span.telephone for each in recordings], bool)


def by_telephone(pieces: pd.DataFrame) -> pd.DataFrame:
    """A table from `speech_table`, with every piece as a telephone would carry it."""
    return pieces.assign(recording=[piece.by_telephone() for piece in pieces["recording"]])


def with_degraded_copies(table: pd.DataFrame) -> pd.DataFrame:
    """Add each full-band piece as if by telephone, and every other one as if lossily coded."""
    wide = table[
        [isinstance(each, Piece) and not each.span.telephone for each in as_recordings(table)]
    ]
    if wide.empty:
        return table
    coded = wide[::2].assign(recording=[replace(p, coded=True) for p in wide["recording"][::2]])
    return pd.concat([table, by_telephone(wide), coded], ignore_index=True)


def find_pieces(recordings: Sequence[Recording]) -> list[Decoded[list[Piece]]]:
    """Return each recording's pieces, or its problem."""
    name, found = f"speech/{_software()}", {}
    work = process_cached(_spans, recordings, name, "Finding speech", process=process_samples)
    with serial_blas():  # Its idle threads would spin, and stall ours and then a network's.
        clips = list(work)
    for place, clip in clips:
        whole = recordings[place]
        spans = msgspec.msgpack.decode(clip.result, type=list[Span]) if clip.result else []
        pieces = [Piece(whole.path, whole=whole, span=span) for span in spans]
        found[place] = Decoded(clip.path, pieces, clip.problem)
    return [found[place] for place in range(len(recordings))]


def speech_table(clips: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each piece of each clip. A warning names the clips without speech."""
    found = find_pieces(as_recordings(clips))
    report_problems(found)
    pieces = [clip.result or [] for clip in found]
    if speechless := [clip.path for clip in found if not clip.result]:
        named = "\n  ".join(speechless[:_NAMED] + ["..."] * (len(speechless) > _NAMED))
        logger.warning("Left out %d recording(s) without speech:\n  %s", len(speechless), named)
    table = clips.iloc[np.repeat(np.arange(len(clips)), list(map(len, pieces)))]
    listed = [piece for each in pieces for piece in each]
    return table.assign(recording=pd.Series(listed, table.index, object)).reset_index(drop=True)


def channels_as_speakers(pieces: pd.DataFrame) -> pd.DataFrame:
    """Where a recording holds a talker on each channel, name them as its pieces' speakers."""
    talkers = {(p.path, p.span.channel) for p in pieces["recording"] if p.span.channel is not None}
    counts = pd.Series([path for path, _ in talkers], dtype=object).value_counts().to_dict()
    speakers = [
        printable(f"{piece.path}#channel={piece.span.channel}")
        if counts.get(piece.path, 0) > 1
        else speaker
        for piece, speaker in zip(pieces["recording"], pieces["speaker"], strict=True)
    ]
    return pieces.assign(speaker=pd.Series(speakers, pieces.index, object))


def _spans(batch: list[Samples]) -> list[bytes]:
    return [msgspec.msgpack.encode(find_speech(samples)) for samples in batch]


@cache
def _software() -> str:
    return digest(package_versions(["silero-vad"]), code_digests(Piece))


@cache
def fixed_noise() -> np.ndarray:
    # A frozen stream: saved models have learned from it.
    return np.random.RandomState(0).standard_normal(5 * SAMPLE_RATE).astype(np.float32)
