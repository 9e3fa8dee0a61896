import numpy as np
import pytest
import torch

from fastser.errors import InputError
from fastser.models import ADoGT
from fastser.training import store as store_module
from fastser.training.spectrograms import read_spectrogram
from fastser.training.store import ClipStore, pack

soundfile = pytest.importorskip("soundfile")

CPU = torch.device("cpu")
FRAMES = [8, 40, 720, 17]


def write_noise(path, samples):
    soundfile.write(path, np.random.default_rng(samples).uniform(-0.5, 0.5, samples), 16_000)
    return str(path)


@pytest.fixture
def paths(tmp_path):
    return [write_noise(tmp_path / f"{frames}.wav", 128 * (frames + 1)) for frames in FRAMES]


@pytest.mark.parametrize("budget", [0, 30_000, 10**9])
def test_any_budget_is_kept_and_gives_the_same_batches(paths, budget):
    model, store, rng = ADoGT(), ClipStore(paths, budget, CPU), np.random.default_rng(0)
    for _ in range(2):
        windows = list(store.random_windows(np.array([3, 2, 0, 1, 0]), rng))
        assert [len(window.spec) for window in windows] == [17, 700, 8, 40, 8]
        assert torch.equal(windows[3].spec, read_spectrogram(paths[1]))
        torch.testing.assert_close(store.latent(model, windows), model.frozen_latent(pack(windows)))
    kept = [*store._spectrograms.values(), *store._latents.values()]
    assert sum(tensor.untyped_storage().nbytes() for tensor in kept) <= budget + 128 * len(kept)


def test_within_the_budget_a_short_clip_is_computed_once(paths, monkeypatch):
    model, store, rng = ADoGT(), ClipStore(paths, 10**9, CPU), np.random.default_rng(0)
    monkeypatch.delattr(store_module, "read_spectrogram")
    encoded = []
    model.autoencoder.encoder.register_forward_pre_hook(
        lambda _, inputs: encoded.append(inputs[0].lengths.tolist())
    )
    for _ in range(2):
        store.latent(model, list(store.random_windows(np.arange(4), rng)))
    assert encoded == [[8, 40, 700, 17], [700]]


def test_every_broken_file_is_named_at_once(paths, tmp_path):
    (tmp_path / "empty.wav").touch()
    broken = [str(tmp_path / "empty.wav"), write_noise(tmp_path / "short.wav", 1151)]
    with pytest.raises(InputError, match=r"(?s)2 of 6.*empty.wav.*short.wav: too short.*1152"):
        ClipStore([broken[0], *paths, broken[1]], 10**9, CPU)
