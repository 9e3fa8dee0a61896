"""From a method's probabilities for pieces of speech to a timeline, and to whole recordings."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from fastser.data.decoding import Decoded, report_problems
from fastser.data.pieces import Piece, find_pieces
from fastser.data.recording import Recording, holding
from fastser.methods.method import Method

NO_SPEECH = "no speech"

_PIECES_AT_ONCE = 256
_GROUP_RECORDINGS = 256
_GROUP_BYTES = 16 * 2**20


def predict_pieces(
    method: Method, recordings: Sequence[Recording]
) -> Iterator[tuple[list[Piece], np.ndarray]]:
    """Yield each recording's pieces and their (pieces, classes) probabilities, if it has any.

    After a broken file the others are only checked, and one error then lists all that failed.
    """
    clips: list[Decoded[list[Piece]]] = []
    broken = False
    for group in _groups(recordings):
        with holding(group):
            found = find_pieces(group)
            clips += found
            if broken := broken or any(clip.problem for clip in found):
                continue
            pieces: list[Recording] = [piece for clip in found for piece in clip.result or []]
            rows = itertools.chain.from_iterable(
                method.predict_proba(pieces[start : start + _PIECES_AT_ONCE])
                for start in range(0, len(pieces), _PIECES_AT_ONCE)
            )
            for clip in found:
                own = clip.result or []
                yield own, np.array(list(itertools.islice(rows, len(own))))
    report_problems(clips)


def predict_recordings(method: Method, recordings: list[Recording], classes: int) -> np.ndarray:
    """Return (recordings, classes): the mean over each one's speech, or NaN if it has none."""
    if method.settings.whole_clips and recordings:
        return method.predict_proba(recordings)
    means = np.full((len(recordings), classes), np.nan)
    for place, (pieces, probabilities) in enumerate(predict_pieces(method, recordings)):
        if pieces:
            lengths = [piece.span.end - piece.span.start for piece in pieces]
            means[place] = np.average(probabilities, axis=0, weights=lengths)
    return means


def _groups(recordings: Sequence[Recording]) -> Iterator[list[Recording]]:
    """As many as may stay decoded between finding their speech and scoring it."""
    group, size = [], 0
    for recording in recordings:
        group.append(recording)
        size += recording.stored_size
        if len(group) == _GROUP_RECORDINGS or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
