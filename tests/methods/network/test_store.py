import numpy as np
import pytest
import torch

from fastser.errors import InputError
from fastser.methods.network import store as store_module
from fastser.methods.network.front_end import stream_clips
from fastser.methods.network.inference import predict_clips
from fastser.methods.network.store import ClipStore
from fastser.models import ADoGT

soundfile = pytest.importorskip("soundfile")

CPU = torch.device("cpu")
FRAMES = [8, 40, 720, 17]


def read_spectrogram(path, conditioning):
    [heard] = stream_clips([path], conditioning, "")
    return heard.spec


def write_noise(path, samples):
    soundfile.write(path, np.random.default_rng(samples).uniform(-0.5, 0.5, samples), 16_000)
    return str(path)


@pytest.fixture
def paths(tmp_path):
    return [write_noise(tmp_path / f"{frames}.wav", 128 * (frames + 1)) for frames in FRAMES]


@pytest.mark.parametrize("conditioning", [False, True])
@pytest.mark.parametrize("budget", [0, 30_000, 10**9])
def test_any_budget_is_kept_and_gives_the_same_windows(paths, conditioning, budget):
    store = ClipStore(paths, conditioning, budget, CPU, stretches=2, span=70)
    assert store.frames.tolist() == FRAMES
    firsts = store.locate(np.array([2, 1]), starts=np.array([600, 0]), spans=np.array([100, 40]))
    windows = store.rows[firsts[0] :][:100], store.rows[firsts[1] :][:40]
    assert torch.equal(windows[0], read_spectrogram(paths[2], conditioning)[600:700])
    assert torch.equal(windows[1], read_spectrogram(paths[1], conditioning))
    assert store.rows[140:].nbytes <= budget


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_clips_that_fit_lie_end_to_end(paths, device):
    store = ClipStore(paths, True, 100_000, torch.device(device))
    expected = torch.cat([read_spectrogram(paths[clip], True) for clip in (0, 1, 3)])
    torch.testing.assert_close(store.rows.cpu(), expected, rtol=0, atol=1e-3 * (device != "cpu"))


def test_frozen_latents_are_kept_only_where_they_fit_and_change_no_prediction(paths):
    model, short = ADoGT().eval(), [0, 1, 3]
    store = ClipStore(paths, False, 10**9, CPU)
    found = predict_clips(model, store.with_frozen_latents(short, model))
    np.testing.assert_allclose(found, predict_clips(model, map(store.clip, short)), atol=1e-6)
    assert store.with_frozen_latents([1, 2], model) is None
    assert store.with_frozen_latents(short, ADoGT(fusion=None)) is None
    assert ClipStore(paths, False, store.rows.nbytes, CPU).with_frozen_latents(short, model) is None


def test_within_the_budget_a_file_is_read_once(paths, monkeypatch):
    store = ClipStore(paths, True, 10**9, CPU)
    monkeypatch.delattr(store_module, "stream_clips")
    assert [len(store.clip(clip).spec) for clip in range(4)] == FRAMES


def test_every_broken_file_is_named_at_once(paths, tmp_path):
    (tmp_path / "empty.wav").touch()
    broken = [str(tmp_path / "empty.wav"), write_noise(tmp_path / "short.wav", 1151)]
    with pytest.raises(InputError, match=r"(?s)2 of 6.*empty.wav.*short.wav: too short.*1152"):
        ClipStore([broken[0], *paths, broken[1]], True, 10**9, CPU)
