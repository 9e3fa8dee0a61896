"""The telephone's band: whether speech is confined to it, and speech as if it were."""

from functools import cache

import numpy as np
import scipy

from fastser.data.audio import SAMPLE_RATE

_EDGES = (250, 350, 3300, 3500)  # Hz
INSIDE, ABOVE = slice(64, 102), slice(141, 224)  # 2 to 3.2 kHz and 4.4 to 7 kHz, of 512 bins
# Clips of the four open corpora have -23 dB or more, and -30 dB or less when saved at 8 kHz.
MOST_ABOVE = 10 ** (-27 / 10)
WINDOW = np.hanning(512)


def power_spectra(waveform: np.ndarray) -> np.ndarray:
    """(frames, 257), without overlap."""
    frames = waveform[: len(waveform) // len(WINDOW) * len(WINDOW)].reshape(-1, len(WINDOW))
    return np.square(np.abs(np.fft.rfft(frames * WINDOW)))


def is_telephone_band(spectra: np.ndarray) -> bool:
    power = spectra.sum(axis=0)
    return bool(power[ABOVE].mean() < MOST_ABOVE * power[INSIDE].mean())


def to_telephone_band(waveform: np.ndarray) -> np.ndarray:
    """Keep 300 to 3400 Hz. Speech from a telephone gets it too, so that all lines sound alike."""
    size = 1 << (len(waveform) + len(WINDOW)).bit_length()
    spectrum = scipy.fft.rfft(waveform, size)
    spectrum *= _response(size)
    return scipy.fft.irfft(spectrum, size)[: len(waveform)]


@cache
def _response(size: int) -> np.ndarray:
    return np.interp(np.fft.rfftfreq(size, 1 / SAMPLE_RATE), _EDGES, (0, 1, 1, 0)).astype("f")
