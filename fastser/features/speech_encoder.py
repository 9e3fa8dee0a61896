"""The mean over time of a pretrained speech encoder's layers."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch

from fastser.data.audio import SAMPLE_RATE
from fastser.errors import InputError
from fastser.features.encoder_layers import WAV2VEC_TYPES, Wav2VecLayers, WhisperLayers
from fastser.features.log_mel import check_length
from fastser.features.pretrained import PretrainedModel

_VERSION = 1
_PACK_SAMPLES = 40 * SAMPLE_RATE  # 2000 tokens: enough to fill the matrix products.


class SpeechEncoder:
    """Features from Whisper's encoder or a model of the wav2vec 2.0 family.

    Each clip is encoded at its own length, up to the last layer asked for. One that is longer
    than the model's context is cut into equal windows.

    Args:
        name: A name on the Hugging Face hub, or a folder that `save_pretrained` wrote.
        layers: The transformer layers to average, counted from 1. By default those from a quarter
            to half of the depth, since later layers trade the voice for the words.
        device: Where the model runs.
    """

    parallel = False  # torch spreads the work over the cores.

    def __init__(
        self,
        name: str | os.PathLike[str] = "openai/whisper-small",
        layers: Sequence[int] | None = None,
        device: str = "cpu",
    ) -> None:
        self._pretrained = PretrainedModel(os.fspath(name))
        self.source = self._pretrained.source
        self._device = device
        config = self._pretrained.config
        kind = config.get("model_type")
        if kind != "whisper" and kind not in WAV2VEC_TYPES:
            known = ", ".join(["whisper", *WAV2VEC_TYPES])
            raise InputError(f"{name}: is a model of type {kind!r}, not one of {known}")
        self._family = WhisperLayers if kind == "whisper" else Wav2VecLayers
        depth, self._width = (config.get(key) for key in self._family.SIZE_KEYS)
        if not isinstance(depth, int) or not isinstance(self._width, int):
            raise InputError(f"{name}: config.json lacks {' or '.join(self._family.SIZE_KEYS)}")
        if layers is None:
            layers = range(max(depth // 4, 1), max(depth // 2, 1) + 1)
        if not len(layers) or not set(layers) <= set(range(1, depth + 1)):
            raise InputError(f"layers must be numbers from 1 to {depth}, not {layers!r}")
        self.layers = sorted({int(layer) for layer in layers})
        self.columns = [f"layer{n}_{unit}" for n in self.layers for unit in range(self._width)]
        self.fingerprint = f"encoder-v{_VERSION} {self._pretrained.identity} {self.layers}"

    @torch.inference_mode()
    def __call__(self, waveforms: Sequence[np.ndarray]) -> np.ndarray:
        """Map mono clips at 16 kHz to (clips, layers x width) float32, each row on its own."""
        for waveform in waveforms:
            check_length(len(waveform))
        sums = np.zeros((len(waveforms), len(self.columns)))
        tokens = np.zeros((len(waveforms), 1))
        for owners, windows in self._packs(waveforms):
            states, lengths = self._network(windows)
            pooled = [torch.stack([part.sum(0) for part in s.split(lengths)]) for s in states]
            np.add.at(sums, owners, torch.cat(pooled, dim=1).numpy(force=True))
            np.add.at(tokens[:, 0], owners, lengths)
        return (sums / tokens).astype(np.float32)

    @cached_property
    def _network(self) -> WhisperLayers | Wav2VecLayers:
        return self._family(self._pretrained, self.layers, self._device)

    def _packs(
        self, waveforms: Sequence[np.ndarray]
    ) -> Iterator[tuple[list[int], list[torch.Tensor]]]:
        """Yield windows that are encoded together, and the clip that each is from."""
        owners: list[int] = []
        windows: list[torch.Tensor] = []
        for clip, waveform in enumerate(waveforms):
            for window in np.array_split(waveform, -(-len(waveform) // self._network.context)):
                owners.append(clip)
                windows.append(torch.tensor(window, dtype=torch.float32, device=self._device))
                if sum(map(len, windows)) >= _PACK_SAMPLES:
                    yield owners, windows
                    owners, windows = [], []
        if windows:
            yield owners, windows
