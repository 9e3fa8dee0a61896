import json
import logging

import numpy as np
import pytest
import torch

from fastser import Recognizer, spectrogram
from fastser.array_file import Snapshot
from fastser.data.synthetic import synthesise_corpora
from fastser.errors import InputError
from fastser.methods.network import inference
from fastser.methods.network.front_end import Heard, conditioned
from fastser.methods.network.trainer import Trainer

soundfile = pytest.importorskip("soundfile")

SMALL = {"steps": 4, "batch_size": 4, "unlabelled_batch_size": 2, "autoencoder_steps": 1}
SMALL |= {"whole_clips": True}  # tests/recognizer has the networks on pieces of speech.


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    table = synthesise_corpora(tmp_path_factory.mktemp("corpora"), corpora=2, seconds=0.25)
    return [clips for _, clips in table.groupby("corpus")]


@pytest.fixture(scope="module")
def recognizer(corpora):
    return Recognizer("adogt", device="cpu", **SMALL).fit(*corpora)


@pytest.fixture
def long_recording(tmp_path):
    """1000 frames of noise that swells, so that its two windows differ."""
    samples = np.random.default_rng(0).uniform(-1, 1, 128 * 1001) * np.linspace(0, 1, 128 * 1001)
    soundfile.write(tmp_path / "long.wav", samples, 16_000, "FLOAT")
    return str(tmp_path / "long.wav"), samples.astype(np.float32)


def test_the_held_out_score_is_logged_and_saved(corpora, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "fastser"):
        fitted = Recognizer("dann", **SMALL).fit(*corpora)
    score = fitted.method_.summary["validation_uar"]
    assert f"UAR {score:.1f} on 8 held-out source clips" in caplog.text
    fitted.save(tmp_path / "model")
    (description,) = (tmp_path / "model").glob("*.json")
    assert json.loads(description.read_text())["summary"]["validation_uar"] == score


def test_a_loaded_model_predicts_the_same_and_draws_no_random_numbers(
    recognizer, corpora, tmp_path
):
    recognizer.save(tmp_path / "model")
    before = torch.get_rng_state()
    loaded = Recognizer.load(tmp_path / "model", device="cpu").predict_proba(corpora[1])
    assert torch.equal(torch.get_rng_state(), before)
    np.testing.assert_array_equal(loaded, recognizer.predict_proba(corpora[1]))


def test_another_networks_weights_are_refused(recognizer):
    state = recognizer.method_.state()
    with pytest.raises(InputError, match="not those of this network"):
        recognizer.method_.restore(Snapshot({**state.values, "num_classes": 3}, state.arrays))


def test_a_clips_result_does_not_depend_on_its_batch(
    recognizer, corpora, long_recording, monkeypatch
):
    paths = [*corpora[1]["path"][:3], long_recording[0], *corpora[0]["path"][:2]]
    alone = np.concatenate([recognizer.predict_proba([path]) for path in paths])
    assert np.abs(np.diff(alone, axis=0)).max(1).min() > 1e-5
    np.testing.assert_allclose(recognizer.predict_proba(paths), alone, atol=1e-6)
    monkeypatch.setattr(inference, "_BATCH_FRAMES", 300)  # Splits the long clip between batches.
    np.testing.assert_allclose(recognizer.predict_proba(paths), alone, atol=1e-6)


@pytest.mark.parametrize("conditioning", [True, False])
def test_a_long_recording_is_the_mean_of_its_windows(corpora, long_recording, conditioning):
    recognizer = Recognizer("cnn", device="cpu", conditioning=conditioning, **SMALL).fit(corpora[0])
    path, samples = long_recording
    spec = spectrogram([samples], max_frames=None)[0][0]
    if conditioning:
        [speech], [(start, end)] = conditioned(spec[None], torch.tensor([len(spec)]))
        spec = speech[start:end]
    with torch.no_grad():
        ends = torch.stack([spec[:700], spec[-700:]])
        windows = recognizer.method_.model.eval()(ends).logits.softmax(-1)
    assert (windows[0] - windows[1]).abs().max() > 1e-5
    np.testing.assert_allclose(recognizer.predict_proba([path])[0], windows.mean(0), atol=1e-6)


def test_prediction_takes_clips_only_as_it_needs_them(recognizer, monkeypatch):
    monkeypatch.setattr(inference, "_BATCH_FRAMES", 16)
    taken, taken_at_each_batch = [], []

    def clips():
        for clip in range(6):
            taken.append(clip)
            yield Heard(torch.randn(8, 129))

    model = recognizer.method_.model
    with model.register_forward_pre_hook(lambda *_: taken_at_each_batch.append(len(taken))):
        inference.predict_clips(model, clips())
    assert taken_at_each_batch == [2, 4, 6]


def test_silence_gets_probabilities_and_is_named(recognizer, tmp_path, caplog):
    soundfile.write(tmp_path / "silence.wav", np.zeros(1152), 16_000)
    assert recognizer.predict_proba([tmp_path / "silence.wav"]).sum() == pytest.approx(1)
    assert "silence.wav: silent" in caplog.text


def test_broken_audio_is_named_before_any_training(recognizer, corpora, tmp_path, monkeypatch):
    short = tmp_path / "short.wav"
    soundfile.write(short, np.linspace(-0.5, 0.5, 255), 16_000)
    paths = [*corpora[1]["path"], short]
    monkeypatch.delattr(Trainer, "run")
    with pytest.raises(InputError, match=r"short\.wav: too short"):
        Recognizer("adogt", **SMALL).fit(corpora[0], paths)
    with pytest.raises(InputError, match=r"short\.wav: too short"):
        recognizer.predict(paths)


def test_the_targets_labels_change_nothing(recognizer, corpora):
    relabelled = corpora[1].assign(emotion="anger")
    again = Recognizer("adogt", device="cpu", **SMALL).fit(corpora[0], relabelled)
    np.testing.assert_equal(again.method_.state().arrays, recognizer.method_.state().arrays)
