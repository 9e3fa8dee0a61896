"""A pretrained speech encoder's layers: their mean over time, or their frames."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d

from fastser.data.audio import SAMPLE_RATE
from fastser.errors import InputError
from fastser.features.encoder_layers import WAV2VEC_TYPES, Wav2VecLayers, WhisperLayers
from fastser.features.log_mel import check_length
from fastser.features.pretrained import PretrainedModel

_PRECISIONS: tuple[str, ...] = ("float32", "bfloat16", "float16", "int8")
_ACCURATE_IN_INT8 = ("openai/whisper-small",)  # Measured. Another may have larger outliers.
# Enough to fill the matrix products: 1,000 tokens on a CPU and 24,000 on a card.
_CPU_BATCH_SAMPLES = 20 * SAMPLE_RATE
_CARD_BATCH_SAMPLES = 480 * SAMPLE_RATE


class SpeechEncoder:
    """Features from Whisper's encoder or a model of the wav2vec 2.0 family.

    Each clip is encoded at its own length, up to the last layer asked for. One that is longer
    than the model's context is cut into equal windows.

    Args:
        name: A name on the Hugging Face hub, or a folder that `save_pretrained` wrote.
        layers: The transformer layers to average, counted from 1. By default those from a quarter
            to half of the depth, since later layers trade the voice for the words.
        device: Where the model runs.
        precision: That of Whisper's matrix products: "float32", "bfloat16", "float16" or, on the
            CPU, "int8". By default the fastest that the device has and the model is known to bear.
    """

    parallel = False  # torch spreads the work over the cores.
    packages = ("transformers",)
    rounding = 0.02  # How far devices and precisions may differ, as a share of the norm.

    def __init__(
        self,
        name: str | os.PathLike[str] = "openai/whisper-small",
        layers: Sequence[int] | None = None,
        device: str = "cpu",
        precision: str | None = None,
    ) -> None:
        self._pretrained = PretrainedModel(os.fspath(name))
        self.source = self._pretrained.source
        self._device = torch.device(device)
        config = self._pretrained.config
        kind = config.get("model_type")
        if kind != "whisper" and kind not in WAV2VEC_TYPES:
            known = ", ".join(["whisper", *WAV2VEC_TYPES])
            raise InputError(f"{name}: is a model of type {kind!r}, not one of {known}")
        self._family = WhisperLayers if kind == "whisper" else Wav2VecLayers
        offered = _PRECISIONS if self._device.type == "cpu" else _PRECISIONS[:-1]
        offered = offered if kind == "whisper" else offered[:1]
        if precision not in (None, *offered):
            raise InputError(
                f"precision must be {' or '.join(offered)} for {name}, not {precision!r}"
            )
        fastest = _fastest_precision(self._device, os.fspath(name).partition("@")[0])
        self.precision = precision or (fastest if fastest in offered else "float32")
        depth, width = (config.get(key) for key in self._family.SIZE_KEYS)
        if not isinstance(depth, int) or not isinstance(width, int):
            raise InputError(f"{name}: config.json lacks {' or '.join(self._family.SIZE_KEYS)}")
        self.width = width
        if layers is None:
            layers = range(max(depth // 4, 1), max(depth // 2, 1) + 1)
        if not len(layers) or not set(layers) <= set(range(1, depth + 1)):
            raise InputError(f"layers must be numbers from 1 to {depth}, not {layers!r}")
        self.layers = sorted({int(layer) for layer in layers})
        self.columns = [f"layer{n}_{unit}" for n in self.layers for unit in range(self.width)]
        self.fingerprint = f"encoder-v1 {self._pretrained.identity} {self.layers}"

    @torch.inference_mode()
    def __call__(self, waveforms: Sequence[np.ndarray]) -> np.ndarray:
        """Map mono clips at 16 kHz to (clips, layers x width) float32, each row on its own."""
        sums = np.zeros((len(waveforms), len(self.columns)), np.float32)
        tokens = np.zeros((len(waveforms), 1), np.float32)
        for clip, row, length in self._encode(waveforms, summed=True):
            sums[clip] += row[0].numpy()
            tokens[clip] += length
        return np.divide(sums, tokens, out=sums)

    @torch.inference_mode()
    def frames(self, waveforms: Sequence[np.ndarray], hop: int) -> list[np.ndarray]:
        """Each clip as (samples // hop, width) float32: the mean of the layers over `hop` samples.

        A clip that is shorter than `hop` has one frame.
        """
        windows: list[list[Tensor]] = [[] for _ in waveforms]
        for clip, tokens, _ in self._encode(waveforms, summed=False):
            windows[clip].append(tokens.unflatten(1, (len(self.layers), -1)).mean(1))
        frames = []
        for waveform, tokens in zip(waveforms, map(torch.cat, windows), strict=True):
            count = max(len(waveform) // hop, 1)
            covered = tokens[: round(len(tokens) * count * hop / len(waveform))]
            frames.append(adaptive_avg_pool1d(covered.T, count).T.numpy())
        return frames

    def _encode(
        self, waveforms: Sequence[np.ndarray], summed: bool
    ) -> Iterator[tuple[int, Tensor, int]]:
        """For each window: its clip, its tokens or their sum on the host, and their count."""
        for waveform in waveforms:
            check_length(len(waveform))
        owners, windows = [], []
        for clip, waveform in enumerate(waveforms):
            count = -(-len(waveform) // self.network.context)
            owners += [clip] * count
            windows += np.array_split(waveform, count) if count > 1 else [waveform]
        budget = _CPU_BATCH_SAMPLES if self._device.type == "cpu" else _CARD_BATCH_SAMPLES
        with torch.autocast(self._device.type, enabled=False):
            # All batches are queued before any is read, so that a card never waits for the host.
            queued = [
                (batch, *self.network([windows[index] for index in batch], summed))
                for batch in _similar_lengths([len(window) for window in windows], budget)
            ]
        encoded: dict[int, tuple[Tensor, int]] = {}
        for batch, rows, lengths in queued:
            parts = rows.cpu().split(1 if summed else lengths)
            encoded |= dict(zip(batch, zip(parts, lengths, strict=True), strict=True))
        return ((clip, *encoded[index]) for index, clip in enumerate(owners))

    @cached_property
    def network(self) -> WhisperLayers | Wav2VecLayers:
        arguments = self._pretrained, self.layers, str(self._device)
        if self._family is Wav2VecLayers:
            return Wav2VecLayers(*arguments)
        return WhisperLayers(*arguments, getattr(torch, self.precision))


def _fastest_precision(device: torch.device, name: str) -> str:
    if device.type == "cuda":
        return "float16"
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return "float32"
    instructions = get_host_cpu_features()
    if instructions.get("avx512vnni") and name in _ACCURATE_IN_INT8:
        return "int8"
    return "bfloat16" if instructions.get("avx512bf16") else "float32"


def _similar_lengths(lengths: list[int], budget: int) -> Iterator[list[int]]:
    """Batches of indices that fit `budget` when padded, and are at most half padding."""
    batch: list[int] = []
    total = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[index] > min(budget, 2 * (total + lengths[index])):
            yield batch
            batch, total = [], 0
        batch.append(index)
        total += lengths[index]
    if batch:
        yield batch
