"""Whisper features beside the usual call, which pads each clip to 30 s and runs every layer."""

import pytest
import torch

from fastser.data.audio import SAMPLE_RATE, read_audio
from fastser.data.corpus import list_recordings
from fastser.diagnostics.contest import OURS, Contest
from fastser.features.speech_encoder import SpeechEncoder

MODEL = "openai/whisper-small"
CLIPS = 4  # The peer takes seconds for each.


def test_whisper(race, corpora):
    transformers = pytest.importorskip("transformers")
    recordings = list_recordings([corpora])
    waveforms = [read_audio(path) for path in recordings[:: len(recordings) // CLIPS][:CLIPS]]

    def entrants(device):
        ours = SpeechEncoder(MODEL, device=device)
        encoder = transformers.WhisperModel.from_pretrained(MODEL).encoder.to(device)
        preprocess = transformers.WhisperFeatureExtractor.from_pretrained(MODEL)

        @torch.inference_mode()
        def padded():
            inputs = preprocess(waveforms, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            return encoder(inputs.input_features.to(device), output_hidden_states=True)

        return {OURS: lambda: ours(waveforms), "transformers, padded": padded}

    seconds = sum(map(len, waveforms)) / SAMPLE_RATE / CLIPS
    name = f"whisper-small features of {CLIPS} clips of {seconds:.1f} s"
    race(Contest(name, entrants, speedup_target=10, passes=1))
