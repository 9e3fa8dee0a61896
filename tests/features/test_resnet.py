import numpy as np
import pytest
import torch
from scipy.signal import savgol_filter

from fastser.errors import InputError
from fastser.features.resnet import ResNet50, spectrogram_image

transformers = pytest.importorskip("transformers")


def noise(samples):
    return np.random.default_rng(samples).standard_normal(samples).astype(np.float32) / 10


def test_each_row_is_the_pooled_output_for_that_clip_alone(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1])
    classifier = transformers.ResNetForImageClassification(config)
    classifier(torch.randn(2, 3, 32, 32) + 1)  # So that batch normalisation has statistics.
    classifier.eval().save_pretrained(tmp_path)
    waves = [np.zeros(500, np.float32), *(noise(400 * n) for n in range(1, 10))]
    extractor = ResNet50(tmp_path)
    assert len(extractor.columns) == 16
    for wave, row in zip(waves, extractor(waves), strict=True):
        expected = classifier.resnet(spectrogram_image(wave)[None]).pooler_output.flatten()
        np.testing.assert_allclose(row, expected.detach(), atol=1e-4, equal_nan=False)


def test_the_image_is_librosas_log_mel_and_deltas():
    librosa = pytest.importorskip("librosa")
    wave = noise(224 * 160)  # As many frames as the image has columns.
    power = abs(librosa.stft(wave, n_fft=400, hop_length=160, pad_mode="reflect")[:, :-1]) ** 2
    channels = [np.log10(librosa.filters.mel(sr=16_000, n_fft=400, n_mels=64) @ power)]
    for _ in range(2):
        channels.append(savgol_filter(channels[-1], 5, 1, deriv=1, mode="nearest"))
    expected = torch.nn.functional.interpolate(
        torch.tensor(np.stack(channels))[None], (224, 224), mode="bilinear"
    )[0]
    variance, mean = torch.var_mean(expected, (1, 2), keepdim=True)
    deviation = (variance + 1e-5).sqrt()
    np.testing.assert_allclose(spectrogram_image(wave), (expected - mean) / deviation, atol=2e-3)


def test_another_kind_of_model_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(InputError, match="'vit'"):
        ResNet50(tmp_path)
