"""The first layers of each family of speech encoders, run without padding.

A call takes (samples,) windows of at most `context` samples. It returns a (tokens, width) tensor
for each layer that was asked for, the windows one after another, and each window's tokens.
"""

from collections.abc import Sequence
from contextlib import suppress
from threading import Lock
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fastser.data.audio import SAMPLE_RATE
from fastser.errors import require
from fastser.features.log_mel import HOP_LENGTH, log_mel
from fastser.features.pretrained import PretrainedModel

WAV2VEC_TYPES = (
    "wav2vec2",
    "wav2vec2-conformer",
    "hubert",
    "wavlm",
    "data2vec-audio",
    "unispeech",
    "unispeech-sat",
)


class WhisperLayers:
    """All windows go through each linear layer together; only attention keeps them apart."""

    SIZE_KEYS = ("encoder_layers", "d_model")

    def __init__(self, pretrained: PretrainedModel, layers: Sequence[int], device: str) -> None:
        whisper = require("transformers.models.whisper.modeling_whisper", "pretrained")
        self._layers = layers
        self._model = pretrained.load(
            whisper.WhisperEncoder,
            device,
            encoder_layers=max(layers),
            key_mapping={r"^(model\.)?encoder\.": ""},
        )
        self.context = self._model.max_source_positions * 2 * HOP_LENGTH

    def __call__(self, windows: Sequence[Tensor]) -> tuple[list[Tensor], list[int]]:
        embedded = [self._embed(window) for window in windows]
        lengths = [len(tokens) for tokens in embedded]
        hidden, states = torch.cat(embedded), []
        for number, layer in enumerate(self._model.layers, start=1):
            hidden = hidden + _attend(layer.self_attn, layer.self_attn_layer_norm(hidden), lengths)
            hidden += layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))
            if number in self._layers:
                states.append(hidden)
        return states, lengths

    def _embed(self, window: Tensor) -> Tensor:
        model = self._model
        spec = (log_mel(window, model.num_mel_bins).T + 4) / 4
        tokens = functional.gelu(model.conv2(functional.gelu(model.conv1(spec)))).T
        return tokens + model.embed_positions.weight[: len(tokens)]


def _attend(attention: Any, hidden: Tensor, lengths: list[int]) -> Tensor:
    queries, keys, values = (
        project(hidden)
        .view(1, len(hidden), attention.num_heads, -1)
        .transpose(1, 2)
        .split(lengths, 2)
        for project in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    mixed = map(functional.scaled_dot_product_attention, queries, keys, values)
    return attention.out_proj(torch.cat([heads[0].transpose(0, 1) for heads in mixed]).flatten(1))


class Wav2VecLayers:
    """One window at a time, as group normalisation and relative positions span the whole input."""

    SIZE_KEYS = ("num_hidden_layers", "hidden_size")
    context = 30 * SAMPLE_RATE

    def __init__(self, pretrained: PretrainedModel, layers: Sequence[int], device: str) -> None:
        transformers = require("transformers", "pretrained")
        self._layers = layers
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

    def __call__(self, windows: Sequence[Tensor]) -> tuple[list[Tensor], list[int]]:
        if self._standardise:
            windows = [functional.layer_norm(window, window.shape, eps=1e-7) for window in windows]
        with self._lock:
            outputs = self._outputs = []
            for window in windows:
                self._model(window[None])
        count = len(self._layers)
        states = [torch.cat(outputs[position::count]) for position in range(count)]
        return states, [len(tokens) for tokens in outputs[::count]]

    def _keep(self, layer: object, inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        self._outputs.append((output[0] if isinstance(output, tuple) else output)[0])
