"""A trained model as one ONNX graph, from a waveform to its probabilities."""

import io
import json
import warnings
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fastser.data.audio import SAMPLE_RATE
from fastser.errors import InputError, require
from fastser.features import get_extractor
from fastser.features.encoder_layers import WhisperLayers
from fastser.features.speech_encoder import SpeechEncoder
from fastser.features.table import is_feature_table
from fastser.methods.linear.base import FeatureMethod, Linear
from fastser.methods.method import SPECTROGRAM, Method
from fastser.methods.network.front_end import conditioned
from fastser.methods.network.method import NetworkMethod
from fastser.ops.spectrogram import HOP_LENGTH, N_FFT, PAPER_FRAMES, spectrogram
from fastser.recognizer import traced_speech
from fastser.storage import atomic_file, require_writable


class _Network(nn.Module):
    """Scores rows of samples with one of ADoGT's variants."""

    longest = N_FFT + (PAPER_FRAMES - 1) * HOP_LENGTH
    always_narrow = False

    def __init__(self, method: NetworkMethod) -> None:
        super().__init__()
        self.model, self._conditioning = deepcopy(method.model).cpu(), method.settings.conditioning

    def forward(self, rows: Tensor, lengths: Tensor, narrow: Tensor) -> Tensor:
        spec, frames = spectrogram(rows, lengths, max_frames=None)
        if self._conditioning:
            spec, bounds = conditioned(spec, frames)
            time = (torch.arange(spec.shape[1]) + bounds[:, :1]) % spec.shape[1]
            spec = spec.gather(1, time[:, :, None].expand_as(spec))
            frames = bounds[:, 1] - bounds[:, 0]
        logits: Tensor = self.model(spec, frames).logits
        return logits


class _Whisper(nn.Module):
    """Scores rows of samples with an affine map, for each band, of Whisper's features."""

    def __init__(self, layers: WhisperLayers, maps: list[Linear | None]) -> None:
        super().__init__()
        self._layers, self.longest, self.always_narrow = layers, layers.context, maps[0] is None
        self._maps = [
            [torch.from_numpy(array.astype(np.float32)) for array in each[:2]]
            for each in maps
            if each is not None
        ]

    def forward(self, rows: Tensor, lengths: Tensor, narrow: Tensor) -> Tensor:
        features = self._layers.means(rows[:, : self.longest], lengths.clamp(max=self.longest))
        scores = [features @ weights + bias for weights, bias in self._maps]
        return torch.where(narrow[:, None], scores[-1], scores[0])


class _Graph(nn.Module):
    def __init__(self, method: Method) -> None:
        super().__init__()
        self.score = _scorer(method)
        self._whole, self._gain = method.settings.whole_clips, method.gain
        self._prior = 0 if method.mix is None else torch.from_numpy(method.mix).log().float()

    def forward(self, waveform: Tensor) -> Tensor:
        if self._whole:
            size = torch.ones_like(waveform, dtype=torch.int64).sum(0, keepdim=True)
            starts, ends, _ = traced_speech.equal_parts(0 * size, size, self.score.longest)
            rows = traced_speech.cut_out(waveform, starts, ends, self.score.longest)
            lengths = weights = ends - starts
            narrow = lengths < 0
        else:
            rows, lengths, weights, narrow = traced_speech.find_pieces(waveform)
            narrow = narrow | torch.tensor(self.score.always_narrow)
            rows = traced_speech.at_one_level(rows, lengths, narrow)
        scores = self._gain * self.score(rows, lengths, narrow) + self._prior
        return (weights[:, None] * scores.softmax(1)).sum(0) / weights.sum()


def write_onnx(method: Method, classes: list[str], file: Path, overwrite: bool) -> None:
    """The input `waveform` is (samples,) at 16 kHz, and the output `probabilities` (classes,)."""
    if file.is_dir() or (file.exists() and not overwrite):
        raise InputError(f"{file}: exists. Choose another name, or replace a file with --overwrite")
    require_writable(file.parent)
    onnx = require("onnx", "export")
    graph, written = _Graph(method).eval().requires_grad_(False), io.BytesIO()
    # The tracing exporter, since `torch.export` cannot follow a number of pieces that varies.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            graph,
            (torch.zeros(SAMPLE_RATE),),
            written,  # type: ignore[arg-type]
            input_names=["waveform"],
            output_names=["probabilities"],
            dynamic_axes={"waveform": {0: "samples"}},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(written.getvalue())
    onnx.helper.set_model_props(
        model, {"classes": json.dumps(classes), "sample_rate": str(SAMPLE_RATE)}
    )
    with atomic_file(file) as draft:
        draft.write_bytes(model.SerializeToString())


def _scorer(method: Method) -> _Network | _Whisper:
    features = getattr(method.settings, "features", SPECTROGRAM)
    if type(method) is NetworkMethod and features == SPECTROGRAM:
        return _Network(method)
    if isinstance(method, FeatureMethod) and not is_feature_table(features):
        source, maps = method.maps()
        if isinstance(get_extractor(source, "cpu"), SpeechEncoder):
            layers = SpeechEncoder(source, precision="float32").network
            if isinstance(layers, WhisperLayers) and not any(each and each.head for each in maps):
                return _Whisper(layers, maps)
    raise InputError(
        f"{method.name} on {features} cannot be exported: only the networks on spectrograms can, "
        "and the methods that end in an affine map of Whisper's features"
    )
