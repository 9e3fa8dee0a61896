"""Whisper features beside the same layers, unpadded, in transformers and in ONNX Runtime."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import gelu

from fastser.data.audio import SAMPLE_RATE, read_audio
from fastser.data.corpus import list_recordings
from fastser.diagnostics.contest import OURS, Contest
from fastser.features.speech_encoder import SpeechEncoder

MODEL = "openai/whisper-small"
CLIPS = 16
REAL_TIME_TARGET = 25_000


def entrants(name, waveforms, device):
    transformers = pytest.importorskip("transformers")
    ours = SpeechEncoder(name, device=device)
    dtype = getattr(torch, ours.precision.replace("int8", "bfloat16"))  # Its fastest.
    encoder = transformers.WhisperModel.from_pretrained(name, dtype=dtype).encoder.to(device)
    preprocess = transformers.WhisperFeatureExtractor()

    def encode(waveform):
        settings = {"sampling_rate": SAMPLE_RATE, "padding": "longest", "device": device}
        spec = preprocess(waveform, return_tensors="pt", **settings).input_features
        hidden = gelu(encoder.conv2(gelu(encoder.conv1(spec.to(device, dtype))))).mT
        hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
        means = []
        for layer in encoder.layers[: max(ours.layers)]:
            hidden = layer(hidden, None)
            means.append(hidden.mean(1))
        return torch.cat(means[min(ours.layers) - 1 :], dim=1)

    @torch.inference_mode()
    def unpadded():
        return torch.cat([encode(waveform) for waveform in waveforms]).float().cpu()

    return {OURS: lambda: ours(waveforms), "transformers, unpadded": unpadded}


def cpu_entrants(waveforms, folder, device):
    pytest.importorskip("onnxruntime")
    transformers = pytest.importorskip("transformers")
    from benchmarks.onnx_whisper import build_graph, quantised, runner

    calls, preprocess = entrants(MODEL, waveforms, device), transformers.WhisperFeatureExtractor()
    encoder = transformers.WhisperModel.from_pretrained(MODEL).encoder
    graph = build_graph(encoder, SpeechEncoder(MODEL).layers)

    def encode(run):
        settings = {"sampling_rate": SAMPLE_RATE, "padding": "longest", "return_tensors": "np"}
        return run([preprocess(waveform, **settings).input_features for waveform in waveforms])

    rows = calls[OURS]()
    for precision, model in {"float32": graph, "int8": quantised(graph, folder)}.items():
        peer = calls[f"ONNX Runtime, {precision}"] = partial(encode, runner(model))
        assert np.linalg.norm(peer() - rows) < 0.03 * np.linalg.norm(rows)
    return calls


def test_whisper(race, corpora, tmp_path):
    recordings = list_recordings([corpora])
    waveforms = [read_audio(path) for path in recordings[:: len(recordings) // CLIPS][:CLIPS]]
    seconds = sum(map(len, waveforms)) / SAMPLE_RATE / CLIPS
    name = f"whisper-small features of {CLIPS} clips of {seconds:.1f} s"
    race(Contest(name, partial(cpu_entrants, waveforms, tmp_path), speedup_target=2))


@pytest.mark.gpu
def test_whisper_on_a_card(race, tmp_path):
    """Random weights and noise of RAVDESS's lengths, so that it needs no network or corpus."""
    transformers = pytest.importorskip("transformers")
    small = {"d_model": 768, "encoder_layers": 12, "encoder_attention_heads": 12}
    config = transformers.WhisperConfig(**small, encoder_ffn_dim=3072, decoder_layers=0)
    transformers.WhisperModel(config).save_pretrained(tmp_path)
    generator = np.random.default_rng(0)
    lengths = generator.integers(3 * SAMPLE_RATE, 4.4 * SAMPLE_RATE, 480)
    waveforms = [generator.standard_normal(length, np.float32) / 10 for length in lengths]
    seconds = float(lengths.sum()) / SAMPLE_RATE
    name = f"whisper-small features of {seconds / 60:.0f} minutes, from memory"
    race(
        Contest(
            name,
            partial(entrants, tmp_path, waveforms),
            "cuda",
            seconds_target=seconds / REAL_TIME_TARGET,
            passes=1,
        )
    )
