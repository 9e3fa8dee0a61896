"""What a lossy codec at a low rate does to speech, the same on every machine."""

import numpy as np
import scipy

_HOP, _BAND = 256, 16
_WINDOW = np.hanning(2 * _HOP + 1)[:-1].astype(np.float32)


def as_if_coded(waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Drop what is weak within its band or its frame, and all above a cut-off of 4.7 to 8 kHz."""
    # Frames overlap by half, so they split and join as whole arrays. SciPy's `istft` loops.
    hops = np.pad(waveform, (_HOP, _HOP + -len(waveform) % _HOP)).reshape(-1, _HOP)
    spectra = scipy.fft.rfft(np.hstack([hops[:-1], hops[1:]]) * _WINDOW)
    sizes = np.abs(spectra)
    bands = np.sqrt(np.square(sizes[:, :-1]).reshape(len(sizes), -1, _BAND).mean(axis=2))
    nearby = bands[:, np.minimum(np.arange(_HOP + 1) // _BAND, bands.shape[1] - 1)]
    within_band = nearby * rng.uniform(0.5, 1.5)
    within_frame = sizes.max(axis=1, keepdims=True) * 10 ** (-rng.uniform(30, 50) / 20)
    spectra *= sizes > 0.7 * np.maximum(within_band, within_frame)
    spectra[:, rng.integers(150, _HOP + 1) :] = 0
    frames = scipy.fft.irfft(spectra) * _WINDOW
    joined = (frames[:-1, _HOP:] + frames[1:, :_HOP]) / np.square(_WINDOW).reshape(2, -1).sum(0)
    return joined.ravel()[: len(waveform)]
