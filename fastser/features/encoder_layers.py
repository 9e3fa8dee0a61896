"""The first layers of each family of speech encoders.

A call takes (samples,) windows of at most `context` samples. It returns each window's sums over
time, (windows, layers x width) on the device, and its number of tokens. Unless `summed`, it returns
the tokens of all windows end to end in place of the sums.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from fastser.clips import Clips, Slots
from fastser.data.audio import SAMPLE_RATE
from fastser.errors import InputError, require
from fastser.features.log_mel import HOP_LENGTH, log_mel, within
from fastser.features.pretrained import PretrainedModel
from fastser.ops.attention import self_attention
from fastser.ops.int8 import Int8Linear
from fastser.ops.product import linear

Dense = Callable[[Tensor], Tensor]

WAV2VEC_TYPES = (
    "wav2vec2",
    "wav2vec2-conformer",
    "hubert",
    "wavlm",
    "data2vec-audio",
    "unispeech",
    "unispeech-sat",
)


class Padded:
    """Tokens as (windows, longest, width): each step is one call for all, as a GPU needs."""

    def __init__(self, inside: Tensor, lengths: list[int]) -> None:
        self._inside, self._lengths = inside, inside.sum((1, 2))

    def arrange(self, tokens: Tensor) -> Tensor:
        return tokens

    def attend(self, projected: Tensor) -> Tensor:
        # Without our kernel cuDNN would take this, and spend 0.3 s planning each new shape.
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            slots = Slots(projected.flatten(0, 1), self._lengths)
            return slots.with_rows(self_attention(slots)).grid()

    def sums(self, tokens: Tensor) -> Tensor:
        return tokens.where(self._inside, 0).sum(1)

    def copy_out(self, tokens: Tensor) -> Tensor:
        return tokens[self._inside[..., 0]]


class EndToEnd:
    """Tokens as (all windows' tokens, width): no work goes into padding, as a CPU needs."""

    def __init__(self, inside: Tensor, lengths: list[int]) -> None:
        self._inside, self._lengths = inside, lengths

    def arrange(self, tokens: Tensor) -> Tensor:
        return tokens[self._inside[..., 0]]

    def attend(self, projected: Tensor) -> Tensor:
        return self_attention(Clips(projected, torch.tensor(self._lengths, device="cpu")))

    def sums(self, tokens: Tensor) -> Tensor:
        return torch.stack([window.sum(0) for window in tokens.split(self._lengths)])

    def copy_out(self, tokens: Tensor) -> Tensor:
        return tokens.clone()


class _Block:
    """One of Whisper's layers, with its products made by `dense`."""

    def __init__(self, layer: Any, dense: Callable[..., Dense]) -> None:
        attention = layer.self_attn
        parts = attention.q_proj, attention.k_proj, attention.v_proj
        biases = [attention.q_proj.bias, torch.zeros_like(parts[0].bias), attention.v_proj.bias]
        self._heads = attention.num_heads
        self._norms = layer.self_attn_layer_norm, layer.final_layer_norm
        self._project = dense(torch.cat([part.weight for part in parts]), torch.cat(biases))
        self._mix = dense(attention.out_proj.weight, attention.out_proj.bias)
        self._widen = dense(layer.fc1.weight, layer.fc1.bias, gelu=True)
        self._narrow = dense(layer.fc2.weight, layer.fc2.bias)

    def add_to(self, hidden: Tensor, layout: Padded | EndToEnd) -> None:
        # Not `unflatten`, after which ONNX's exporter fixes the sizes.
        heads = *hidden.shape[:-1], 3, self._heads, -1
        projected = self._project(self._norms[0](hidden)).reshape(heads)
        hidden += self._mix(layout.attend(projected).flatten(-2))
        hidden += self._narrow(self._widen(self._norms[1](hidden)))


def _dense(dtype: torch.dtype, weight: Tensor, bias: Tensor, gelu: bool = False) -> Dense:
    """A linear layer whose products are in `dtype`."""
    if dtype == torch.int8:
        return Int8Linear(weight, bias, gelu)
    weight, bias = weight.detach().to(dtype), bias.detach().to(dtype)

    def run(rows: Tensor) -> Tensor:
        output = linear(rows.to(dtype), weight, bias)
        return functional.gelu(output) if gelu else output

    return run


class WhisperLayers:
    """All windows run together. Products are in `dtype`; norms and running sums in float32."""

    SIZE_KEYS = ("encoder_layers", "d_model")

    def __init__(
        self, pretrained: PretrainedModel, layers: Sequence[int], device: str, dtype: torch.dtype
    ) -> None:
        whisper = require("transformers.models.whisper.modeling_whisper", "pretrained")
        model = pretrained.load(
            whisper.WhisperEncoder,
            device,
            encoder_layers=max(layers),
            key_mapping={r"^(model\.)?encoder\.": ""},
        )
        if (activation := model.config.activation_function) != "gelu":
            raise InputError(f"{pretrained.source}: its activation is {activation}, not Whisper's")
        dense = partial(_dense, dtype)
        # As products, since the convolution libraries plan anew for each shape.
        self._convolutions = [
            (layer.stride[0], dense(layer.weight.mT.flatten(1), layer.bias, gelu=True))
            for layer in (model.conv1, model.conv2)
        ]
        self._blocks = [_Block(layer, dense) for layer in model.layers]
        self._layers, self._bands = layers, model.num_mel_bins
        self._positions = model.embed_positions.weight.detach()
        self.context = model.max_source_positions * 2 * HOP_LENGTH
        self.layout = EndToEnd if self._positions.is_cpu else Padded

    def __call__(self, windows: Sequence[np.ndarray], summed: bool) -> tuple[Tensor, list[int]]:
        lengths = [(len(window) // HOP_LENGTH + 1) // 2 for window in windows]
        embedded, inside = self._embed(*_upload(windows, self._positions.device))
        return self._encode(embedded, self.layout(inside, lengths), summed), lengths

    def means(self, waves: Tensor, samples: Tensor) -> Tensor:
        """The features of padded rows (windows, samples), in operators that a graph can hold."""
        embedded, inside = self._embed(waves, samples)
        return self._encode(embedded, Padded(inside, []), summed=True) / inside.sum(1)

    def _encode(self, embedded: Tensor, layout: Padded | EndToEnd, summed: bool) -> Tensor:
        hidden, kept = layout.arrange(embedded), []
        for number, block in enumerate(self._blocks, start=1):
            block.add_to(hidden, layout)
            if number in self._layers:
                kept.append(layout.sums(hidden) if summed else layout.copy_out(hidden))
        return torch.cat(kept, dim=1)

    def _embed(self, waves: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        """(windows, longest, width) tokens, and which of them are not padding."""
        rows = (log_mel(waves, self._bands, samples) + 4) / 4
        inside = within(samples // HOP_LENGTH, rows.shape[1])
        for stride, convolve in self._convolutions:
            padded = functional.pad(rows.where(inside, 0), (0, 0, 1, 1))
            taps = padded[:, :-2:stride], padded[:, 1:-1:stride], padded[:, 2::stride]
            rows, inside = convolve(torch.cat(taps, 2)), inside[:, ::stride]
        return rows + self._positions[: rows.shape[1]], inside


def _upload(windows: Sequence[np.ndarray], device: torch.device) -> tuple[Tensor, Tensor]:
    """The windows as rows with undefined padding, and their lengths, without waiting for a card."""
    lengths, pinned = [len(window) for window in windows], device.type == "cuda"
    shape = len(windows), max(lengths)
    waves = torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=pinned)
    for row, window in zip(waves.numpy(), windows, strict=True):
        row[: len(window)] = window
    samples = torch.tensor(lengths, device="cpu", pin_memory=pinned)
    return waves.to(device, non_blocking=pinned), samples.to(device, non_blocking=pinned)


class Wav2VecLayers:
    """One window at a time, as group normalisation and relative positions span the whole input."""

    SIZE_KEYS = ("num_hidden_layers", "hidden_size")
    context = 30 * SAMPLE_RATE

    def __init__(self, pretrained: PretrainedModel, layers: Sequence[int], device: str) -> None:
        transformers = require("transformers", "pretrained")
        self._model = pretrained.load(
            transformers.AutoModel, device, num_hidden_layers=max(layers), trust_remote_code=False
        )
        self._standardise = True
        with suppress(OSError):  # A folder may hold the model alone.
            preprocessor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(
                **pretrained.address
            )
            self._standardise = preprocessor.do_normalize
        # `output_hidden_states` would not do: some models normalise the last state that it gives.
        self._outputs: list[Tensor] = []
        self._lock = Lock()
        for number in layers:
            self._model.encoder.layers[number - 1].register_forward_hook(self._keep)

    def __call__(self, windows: Sequence[np.ndarray], summed: bool) -> tuple[Tensor, list[int]]:
        kept, lengths = [], []
        for window in windows:
            wave = torch.tensor(window, dtype=torch.float32, device=self._model.device)
            if self._standardise:
                wave = functional.layer_norm(wave, wave.shape, eps=1e-7)
            with self._lock:
                outputs = self._outputs = []
                self._model(wave[None])
            kept.append(torch.cat([each.sum(0)[None] if summed else each for each in outputs], 1))
            lengths.append(len(outputs[0]))
        return torch.cat(kept), lengths

    def _keep(self, layer: object, inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        self._outputs.append((output[0] if isinstance(output, tuple) else output)[0])
