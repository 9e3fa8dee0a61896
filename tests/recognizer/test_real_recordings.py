"""What a user's own recordings need: timelines, mixes, classes, telephones and arrays."""

import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
import torch

from benchmarks.degradations import RATE, between_noise, call, non_speech, telephone
from fastser import InputError, Recognizer, load_corpus
from fastser.cli import main
from fastser.data import read_audio
from fastser.data.synthetic import Voice, synthesise_clip, synthesise_corpora
from fastser.features import extract
from fastser.recognizer.storage import BUILTIN
from tests.recognizer.spy import register_spy

CLASSES = ["anger", "happiness", "neutral", "sadness"]
NETWORK = {"steps": 2, "batch_size": 4, "device": "cpu"}


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    table = synthesise_corpora(tmp_path_factory.mktemp("corpora"), takes=2, seconds=1.5, seed=1)
    return dict(iter(table.groupby("corpus")))


@pytest.fixture(scope="module")
def model(corpora, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    Recognizer().fit(corpora["studio"]).save(folder)
    return folder


@pytest.fixture(scope="module", params=["self-training", "cnn"])
def recognizer(request, corpora, model):
    if request.param == "cnn":
        return Recognizer("cnn", **NETWORK).fit(corpora["studio"])
    return Recognizer.load(model)


@pytest.fixture(scope="module")
def clips():
    rng = np.random.default_rng(0)
    return [synthesise_clip("anger", Voice(pitch), 1.5, rng) for pitch in (120, 220, 130, 200)]


def run(capsys, *arguments, status="0"):
    with pytest.raises(SystemExit, match=status):
        main([str(each) for each in arguments])
    return capsys.readouterr()


def test_no_speech_gets_no_emotion(recognizer, clips):
    audio = [non_speech()["dial tone"], clips[0], np.zeros(10)]
    assert [name in CLASSES for name in recognizer.predict(audio, RATE)] == [False, True, False]
    assert recognizer.predict(audio[0], RATE).tolist() == ["no speech"]
    assert np.isnan(recognizer.predict_proba(audio, RATE)).sum(axis=1).tolist() == [4, 0, 4]
    timeline = recognizer.timeline(audio[0], RATE)
    assert timeline.dropna(axis=1).to_numpy().tolist() == [["audio[0]", 0, "no speech"]]


def test_a_recording_gets_the_mean_of_its_timeline(recognizer, clips):
    audio, turns = call([np.pad(clip, 4000) for clip in clips], np.random.default_rng(0))
    timeline = recognizer.timeline(audio, sample_rate=RATE)
    assert list(timeline) == ["path", "channel", "start", "end", "emotion", *CLASSES]
    np.testing.assert_allclose(timeline[["channel", "start", "end"]], turns, atol=0.45)
    assert list(timeline["emotion"]) == list(timeline[CLASSES].idxmax(axis=1))
    mean = np.average(timeline[CLASSES], axis=0, weights=timeline["end"] - timeline["start"])
    np.testing.assert_allclose(recognizer.predict_proba(audio, RATE), [mean], atol=1e-6)


def test_silence_gain_and_a_telephone_do_not_decide_the_emotion(model, corpora):
    recognizer, table = Recognizer.load(model), corpora["studio"]
    for change in (lambda clip: between_noise(clip / 10, 0), telephone):
        found = recognizer.predict([change(read_audio(path)) for path in table["path"]], RATE)
        heard = found != "no speech"  # The detector does not believe every synthetic voice.
        assert heard.mean() > 0.7 and np.mean((found == table["emotion"])[heard]) >= 0.9


def test_audio_from_memory_is_heard_as_its_file_is(model, corpora, tmp_path):
    recognizer, path = Recognizer.load(model), Path(corpora["studio"]["path"].iloc[0])
    samples = read_audio(path)
    with path.open("rb") as file:
        forms = [
            *(file, io.BytesIO(path.read_bytes()), path),
            *(samples.astype(float), soundfile.read(path, dtype="int16")[0]),
            *(torch.tensor(samples)[None].requires_grad_(), np.stack([samples] * 2, axis=1)),
        ]
        found = recognizer.predict_proba(forms, sample_rate=RATE)
    np.testing.assert_allclose(found, recognizer.predict_proba([path] * 7), atol=1e-3)

    fast = soxr.resample(samples, RATE, 44100)
    soundfile.write(tmp_path / "fast.wav", fast, 44100, "FLOAT")
    np.testing.assert_array_equal(extract(fast, sample_rate=44100), extract(tmp_path))
    assert len(recognizer.predict(path.parent)) == len(corpora["studio"])


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.zeros(9000), None, "need a sample_rate"),
        (np.zeros(9000), 16, "need a sample_rate"),
        ("call.wav", RATE, "a file states its own"),
        (np.zeros((5, 9000)), RATE, r"list\(batch\)"),
        ([np.zeros(9000), np.full(9000, np.nan)], RATE, r"audio\[1\]: holds NaN"),
        ([np.zeros(9000, np.int64)], RATE, "not int64"),
        ([np.zeros(0)], RATE, "no samples"),
        ([0.1, 0.2], None, "not float"),
    ],
)
def test_unclear_audio_is_refused(model, audio, rate, message):
    with pytest.raises(InputError, match=message):
        Recognizer.load(model).predict(audio, rate)


def test_arrays_and_files_adapt_alike(model, corpora):
    paths = list(corpora["hall"]["path"])
    arrays = [read_audio(path) for path in paths]
    from_files, *others = (
        Recognizer.load(model).adapt(audio, mix="even", sample_rate=rate).predict_proba(paths)
        for audio, rate in [(paths, None), (arrays, RATE), (paths[:5] + arrays[5:], RATE)]
    )
    np.testing.assert_allclose(others, [from_files] * 2, atol=1e-4)


def test_a_telephone_target_serves_speech_in_any_band(model, corpora, tmp_path):
    table = corpora["hall"]
    calls = [telephone(read_audio(path)) for path in table["path"]]
    Recognizer.load(model).adapt(calls, mix="even", sample_rate=RATE).save(tmp_path)
    adapted = Recognizer.load(tmp_path)
    assert np.mean(adapted.predict(table) == adapted.predict(calls, RATE)) >= 0.75
    assert "weights" not in adapted.method_.state().arrays


def test_a_calls_channels_are_its_speakers(corpora, clips, monkeypatch):
    fits = register_spy(monkeypatch)
    audio, _ = call([np.pad(clip, 4000) for clip in clips], np.random.default_rng(0))
    Recognizer("spy").fit(corpora["studio"], [audio, clips[0]], sample_rate=RATE)
    talkers = ["audio[0]#channel=0", "audio[0]#channel=1"]
    assert fits[0][1]["speaker"].tolist() == [*talkers, *talkers, None]


def test_the_mix_is_not_guessed(model, corpora):
    target = corpora["hall"]
    for start in Recognizer.load(model).adapt, lambda clips: Recognizer().fit(target, clips):
        with pytest.raises(InputError, match=r"--mix neutral=0\.8"):
            start(target)
    acted = Recognizer.load(model).adapt(target.assign(corpus="ravdess"))
    stated = Recognizer.load(model).adapt(target, mix="even")
    np.testing.assert_allclose(acted.predict_proba(target), stated.predict_proba(target), atol=1e-6)


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        ("uneven", "must be even"),
        ({"nuetral": 0.8}, "no class 'nuetral'"),
        ("neutral=80", "from 0 to 1"),
        ({"neutral": float("nan")}, "from 0 to 1"),
        ("neutral=0.8,angry=0.4", "add up to 1.2"),
        (dict.fromkeys(CLASSES, 0.1), "add up to 0.4"),
    ],
)
def test_a_bad_mix_is_explained(model, corpora, mix, message):
    with pytest.raises(InputError, match=message):
        Recognizer.load(model).adapt(corpora["hall"], mix=mix)


def test_the_mix_is_a_networks_prior_too(corpora, tmp_path):
    table = corpora["studio"]
    Recognizer("cnn", **NETWORK).fit(table, mix={"neutral": 0.7}).save(tmp_path)
    even, told = Recognizer("cnn", **NETWORK).fit(table), Recognizer.load(tmp_path, "cpu")
    odds, found = (each.timeline(table).dropna()[CLASSES].to_numpy() for each in (even, told))
    odds = odds * [1, 1, 7, 1]
    np.testing.assert_allclose(found, odds / odds.sum(axis=1, keepdims=True), atol=1e-5)


def test_classes_are_the_shared_ones_and_a_misspelling_is_refused(corpora, monkeypatch, caplog):
    register_spy(monkeypatch)
    table = pd.concat([corpora["studio"], corpora["hall"]], ignore_index=True)
    table.loc[(table["corpus"] == "hall") & (table["emotion"] == "anger"), "emotion"] = "fear"
    assert list(Recognizer("spy").fit(table).classes_) == CLASSES[1:]
    assert "anger (8), fear (8)" in caplog.text
    assert len(Recognizer("spy", classes="all").fit(table).classes_) == 5
    table.loc[0, "emotion"] = "angre"
    for classes in (None, "all"):
        with pytest.raises(InputError, match="only 1 of 64 clips are labelled 'angre'"):
            Recognizer("spy", classes=classes).fit(table)


def test_a_held_out_score_says_what_was_held_out(corpora):
    studio = corpora["studio"]
    tables = [pd.concat([studio, corpora["hall"]]), studio, studio.assign(speaker=None)]
    found = [Recognizer("svm").fit(table).method_.summary["held_out"] for table in tables]
    assert found == ["corpora", "speakers", "clips"]


def test_the_commands_adapt_and_draw_a_timeline(model, corpora, clips, tmp_path, capsys):
    folder, adapted = Path(corpora["hall"]["path"].iloc[0]).parent, tmp_path / "adapted"
    assert "--mix even" in run(capsys, "adapt", model, folder, "--out", adapted, status="1").err
    run(capsys, "adapt", model, folder, "--mix", "neutral=0.7", "--out", adapted)
    assert json.loads((adapted / "model.json").read_text())["mix"] == pytest.approx(
        [0.1, 0.1, 0.7, 0.1]
    )
    run(capsys, "adapt", model, "--examples", f"{folder}.csv", "--out", tmp_path / "other")

    (tmp_path / "calls").mkdir()
    audio, _ = call(clips[:2], np.random.default_rng(0))
    soundfile.write(tmp_path / "calls/a $^$.wav", audio.T, RATE)
    soundfile.write(tmp_path / "calls/b.wav", non_speech()["hum"], RATE)
    rows = run(capsys, "predict", adapted, tmp_path / "calls").out.splitlines()
    assert len(rows) == 3 and rows[2].endswith("b.wav,no speech,,,,")
    plot = ("--timeline", "--plot", tmp_path / "calls.svg")
    rows = csv.DictReader(
        run(capsys, "predict", adapted, tmp_path / "calls", *plot).out.splitlines()
    )
    assert [(row["channel"], row["end"] > "") for row in rows] == [("0", 1), ("1", 1), ("0", 0)]
    assert "channel 1" in (tmp_path / "calls.svg").read_text()


def test_a_model_of_whole_clips_has_no_timeline(corpora):
    with pytest.raises(InputError, match="no timeline"):
        Recognizer("svm", whole_clips=True).fit(corpora["studio"]).timeline(corpora["hall"])


def test_the_built_in_model_is_small_and_matches_todays_whisper(corpora):
    assert sum(file.stat().st_size for file in BUILTIN.iterdir()) < 3.5e6
    pytest.importorskip("transformers")
    table = corpora["studio"][:16]
    recognizer = Recognizer.load("builtin", "cpu").adapt(table, mix="even")
    assert list(recognizer.classes_) == CLASSES
    assert len(set(recognizer.predict(table))) > 1


@pytest.mark.skipif("FASTSER_CORPORA" not in os.environ, reason="needs real recordings")
def test_the_built_in_model_knows_real_voices_that_it_never_heard():
    pytest.importorskip("transformers")
    tess = load_corpus(Path(os.environ["FASTSER_CORPORA"], "tess"))
    tess = tess[tess["emotion"].isin(CLASSES)].groupby(["speaker", "emotion"]).head(4)
    assert np.mean(Recognizer.load("builtin").adapt(tess).predict(tess) == tess["emotion"]) > 0.75


def test_an_acted_corpus_with_uneven_labels_needs_a_mix(corpora):
    with pytest.raises(InputError, match="mix of emotions"):
        Recognizer().fit(corpora["studio"], corpora["hall"].assign(corpus="msp-improv"))


def test_whole_clips_is_not_a_setting_to_select(corpora):
    with pytest.raises(InputError, match="whole_clips cannot be selected"):
        Recognizer(select={"whole_clips": [False, True]}).fit(corpora["studio"])
