"""Recognise one clip in another format, at another rate or at another level.

A coarse spectrogram finds the few pairs worth comparing. Its slots of time follow the centre and
spread of the energy, so a codec's padding does not move them. The phases of one second then decide:
two takes of a sentence may look alike, but only copies share a waveform. Both lie in the telephone
band, which every codec and rate keeps.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import scipy

from fastser.data.audio import SAMPLE_RATE

_WINDOW, _HOP = 512, 192
_BANDS, _SLOTS = 16, 24
_LOWEST_HZ, _HIGHEST_HZ = 150, 3400
_SPREADS_COVERED = 2.0
_FRAMES_AT_ONCE, _CLIPS_AT_ONCE = 4096, 256
_EXCERPT, _DELAYS = 16_384, 4096
_PHASE_BINS = slice(256, 1280)  # 250 to 1250 Hz

_SAME_SPREAD = 0.04
_SAME_CENTRE = 0.06  # of the spread
_SAME_DETAIL = 1.1
_SAME_PHASES = 0.7  # On acted corpora, two takes stay under 0.5 and a lossy copy is about 0.95.

_SKETCH = np.dtype(
    [
        ("spread", "<f4"),  # of the energy in time: the logarithm of a number of frames
        ("centre", "<f4"),  # of the energy, in samples from the excerpt's start
        ("levels", "<f2", _SLOTS * _BANDS),
        ("phases", "i1", _PHASE_BINS.stop - _PHASE_BINS.start),
    ]
)


def sketch(waveform: np.ndarray) -> bytes | None:
    """Return what `near_copies` needs of a clip, in under 2 kB; or None if it is silent."""
    energy = _band_energies(waveform)  # (frames, bands)
    loudness = energy.sum(axis=1)
    if not 0 < loudness.sum() < np.inf:
        return None
    frames = np.arange(len(energy))
    centre = np.average(frames, weights=loudness)
    spread = max(np.sqrt(np.average((frames - centre) ** 2, weights=loudness)), 1.0)
    edges = centre + spread * np.linspace(-_SPREADS_COVERED, _SPREADS_COVERED, _SLOTS + 2)
    levels = (_triangles(frames, edges) @ energy).ravel() ** 0.25

    # Unlike the centre, the median lies in sound and not in a pause.
    median = np.searchsorted(loudness.cumsum(), loudness.sum() / 2) * _HOP - _WINDOW // 2
    half = min(round(1.5 * spread * _HOP), _EXCERPT // 2)
    start = max(median - half, 0)
    excerpt = waveform[start : median + half]
    phases = np.angle(scipy.fft.rfft(excerpt * _hann(len(excerpt)), _EXCERPT)[_PHASE_BINS])
    packed = levels / np.linalg.norm(levels), np.round(phases * 127 / np.pi)
    return np.array((np.log(spread), centre * _HOP - start, *packed), _SKETCH).tobytes()


def near_copies(sketches: Sequence[bytes | None]) -> Iterator[tuple[int, int]]:
    """Yield the pairs of places whose clips are one sound."""
    places = np.flatnonzero([each is not None for each in sketches])
    clips = np.frombuffer(b"".join(filter(None, sketches)), _SKETCH)
    order = np.argsort(clips["spread"], kind="stable")
    places, clips = places[order], clips[order]
    for row, others in _look_alikes(clips["spread"], clips["levels"].astype(np.float32)):
        turns = (clips["phases"][others] - clips["phases"][row].astype(np.float32)) * np.pi / 127
        # A delay turns each phase in proportion to its frequency. A copy's delay is that of its
        # centre: two overlapping cuts of one sound agree at some other.
        agreement = np.abs(np.fft.ifft(np.exp(1j * turns), _DELAYS, norm="forward"))
        expected = clips["centre"][others, None] - clips["centre"][row]
        delays = np.fft.fftfreq(_DELAYS, 1 / _EXCERPT)
        near = np.abs(delays - expected) < _SAME_CENTRE * np.exp(clips["spread"][row]) * _HOP
        for other in others[(near * agreement).max(axis=1) > _SAME_PHASES * turns.shape[1]]:
            yield int(places[row]), int(places[other])


def _look_alikes(spreads: np.ndarray, levels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each row with the later ones that differ from it by no more than their detail.

    Detail is what they hold beyond one spectrum and one envelope, in which all hisses agree.
    """
    levels /= np.linalg.norm(levels, axis=1, keepdims=True)
    grids = levels.reshape(-1, _SLOTS, _BANDS)
    plain = grids.sum(2, keepdims=True) * grids.sum(1, keepdims=True) / levels.sum(1)[:, None, None]
    reach = _SAME_DETAIL**2 * np.square(grids - plain).sum(axis=(1, 2))
    for first in range(0, len(levels), _CLIPS_AT_ONCE):
        rows = slice(first, first + _CLIPS_AT_ONCE)
        others = slice(first, np.searchsorted(spreads, spreads[rows][-1] + _SAME_SPREAD, "right"))
        distances = 2 - 2 * levels[rows] @ levels[others].T
        close = np.triu(distances < np.minimum(reach[rows, None], reach[others]), 1)
        close &= spreads[others] <= spreads[rows, None] + _SAME_SPREAD
        for row in np.flatnonzero(close.any(axis=1)):
            yield first + int(row), first + np.flatnonzero(close[row])


def _band_energies(waveform: np.ndarray) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(waveform, _WINDOW), _WINDOW)[::_HOP]
    window, bands = _filters()
    blocks = (frames[at : at + _FRAMES_AT_ONCE] for at in range(0, len(frames), _FRAMES_AT_ONCE))
    spectra = (scipy.fft.rfft(block * window)[:, : len(bands)] for block in blocks)
    return np.concatenate([np.square(np.abs(each), dtype=float) @ bands for each in spectra])


@cache
def _filters() -> tuple[np.ndarray, np.ndarray]:
    """The window, and the (bins, bands) weights."""
    hertz = np.fft.rfftfreq(_WINDOW, 1 / SAMPLE_RATE)
    edges = np.linspace(_LOWEST_HZ**0.5, _HIGHEST_HZ**0.5, _BANDS + 2)
    return _hann(_WINDOW), _triangles(np.sqrt(hertz[hertz < _HIGHEST_HZ]), edges).T


def _hann(length: int) -> np.ndarray:
    """`np.hanning` in float32, whose sine is several times faster."""
    return np.sin(np.arange(length, dtype=np.float32) * (np.pi / max(length - 1, 1))) ** 2


def _triangles(points: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return overlapping weights (edges - 2, points), each of which peaks at an inner edge."""
    return np.maximum(1 - np.abs(points - edges[1:-1, None]) / (edges[1] - edges[0]), 0)
