"""The probability of speech in each 32 ms, from the Silero VAD network.

The weights are those in the makers' `silero-vad` package. The package itself is not imported: that
would import torch, which takes longer than a whole prediction, and set its thread count to 1. Only
the LSTM looks at earlier frames, so every other layer is one matrix product over all frames.
"""

from functools import cache
from importlib.metadata import distribution
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import scipy
from numpy.lib.stride_tricks import sliding_window_view

FRAME = 512
CONTEXT = 64

_WEIGHTS = "silero_vad/data/silero_vad_16k.safetensors"
_WINDOW, HOP = 256, 128
_STRIDES = (1, 2, 2, 1)


class _Network(NamedTuple):
    window: np.ndarray
    layers: list[tuple[np.ndarray, np.ndarray]]  # the convolutions, as dense layers
    gates: tuple[np.ndarray, np.ndarray]
    recurrent: np.ndarray
    head: tuple[np.ndarray, np.ndarray]


class VoiceDetector:
    """Follows one channel through a recording: each call goes on where the last one ended."""

    def __init__(self) -> None:
        self._network = load_network()
        self._context = np.zeros(CONTEXT, np.float32)
        self._state = np.zeros((2, self._network.recurrent.shape[1]), np.float32)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Map (frames * 512,) samples at 16 kHz to (frames,)."""
        from fastser.kernels.numba.one_sequence import recur

        network = self._network
        samples = np.concatenate([self._context, samples], dtype=np.float32)
        self._context = samples[-CONTEXT:]
        frames = sliding_window_view(samples, CONTEXT + FRAME)[::FRAME]
        frames = np.hstack([frames, frames[:, -2 : -2 - CONTEXT : -1]])
        windows = sliding_window_view(frames, _WINDOW, axis=1)[:, ::HOP]
        rows = np.abs(scipy.fft.rfft(windows * network.window)).reshape(len(frames), -1)
        for weight, bias in network.layers:
            rows = np.maximum(rows @ weight + bias, 0)
        hidden = np.empty((len(frames), 1, self._state.shape[1]), np.float32)
        weight, bias = network.gates
        recur(hidden, 0, 0, len(frames), rows @ weight, network.recurrent, bias, self._state)
        logits = np.maximum(hidden[:, 0], 0) @ network.head[0] + network.head[1]
        return (1 + np.tanh(logits / 2)) / 2


@cache
def load_network() -> _Network:
    from fastser.kernels.numba.lanes import aligned_copy

    saved = safetensors.numpy.load_file(str(distribution("silero-vad").locate_file(_WEIGHTS)))
    layers, steps = [], (2 * CONTEXT + FRAME - _WINDOW) // HOP + 1
    for number, stride in enumerate(_STRIDES, start=1):
        weight, bias = saved[f"conv{number}.weight"], saved[f"conv{number}.bias"]
        centres = range(0, steps, stride)
        dense = np.zeros((steps + 2, weight.shape[1], len(centres), len(bias)), np.float32)
        for position, centre in enumerate(centres):
            dense[centre : centre + 3, :, position] = weight.T
        layers.append(
            (dense[1:-1].reshape(steps * weight.shape[1], -1), np.tile(bias, len(centres)))
        )
        steps = len(centres)
    return _Network(
        saved["stft_conv.weight"][0, 0].copy(),  # The Fourier basis at 0 Hz is the window.
        layers,
        (saved["lstm_cell.weight_ih"].T, saved["lstm_cell.bias_ih"] + saved["lstm_cell.bias_hh"]),
        aligned_copy(saved["lstm_cell.weight_hh"]),
        (saved["final_conv.weight"].ravel(), saved["final_conv.bias"]),
    )
