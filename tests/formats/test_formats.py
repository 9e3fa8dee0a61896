"""What release 0.1.0 stored must open, and give what it gave then, in every later fastser."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from fastser import InputError, Recognizer
from fastser.experiments import evaluate, load_results
from fastser.features.is10 import IS10
from fastser.methods.network.checkpoints import read_autoencoder
from fastser.recognizer.storage import BUILTIN, read_model
from tests.formats.make import ARCHIVES, EMOTIONS, NETWORK, patterned, write_corpora

pytest.importorskip("soundfile")

EXPECTED = json.loads((ARCHIVES / "expected.json").read_text())
LINEAR = ["svm", "mutcl", "self-training"]


@pytest.fixture(autouse=True)
def asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_corpora()[12:14]


def unpack(name):
    with tarfile.open(ARCHIVES / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")
    return Path(name)


def assert_predicts(recognizer, asked, name):
    assert list(recognizer.classes_) == EMOTIONS
    np.testing.assert_allclose(recognizer.predict_proba(asked), EXPECTED[name], atol=1e-3)


@pytest.mark.parametrize("name", [*LINEAR, "adogt"])
def test_a_model_predicts_what_it_did_and_is_saved_again_whole(name, asked):
    recognizer = Recognizer.load(unpack(name), "cpu")
    assert_predicts(recognizer, asked, name)
    recognizer.save("again")
    names = [{file.name for file in Path(folder).iterdir()} for folder in (name, "again")]
    assert names[0] == names[1]  # The arrays' file is named after its checksum.


@pytest.mark.parametrize("name", LINEAR)
def test_a_model_adapts_as_it_did(name, asked):
    assert_predicts(Recognizer.load(unpack(name), "cpu").adapt("high"), asked, f"{name}, adapted")


def test_a_network_starts_from_an_autoencoder(asked):
    recognizer = Recognizer("tgfm", autoencoder=unpack("autoencoder"), whole_clips=True, **NETWORK)
    assert_predicts(recognizer.fit("low"), asked, "autoencoder")
    weights, sounds, _ = read_autoencoder(Path("autoencoder"))
    np.testing.assert_equal(weights, patterned(weights))
    assert len(weights) > 2 and len(sounds) == 8


def test_a_run_goes_on_from_a_checkpoint(asked, caplog):
    recognizer = Recognizer("adogt", **NETWORK).fit("low", "high", checkpoints=unpack("checkpoint"))
    assert "Resuming from a checkpoint at step 1" in caplog.text
    assert_predicts(recognizer, asked, "checkpoint")


def test_results_are_read():
    scores = load_results(unpack("results"))
    assert scores[["target", "war", "uar"]].to_numpy().tolist() == EXPECTED["results"]


def test_a_run_goes_on_in_a_result_folder_and_loses_nothing(caplog):
    folder = unpack("results")
    before = {name: (folder / name).read_bytes() for name in ("run.json", "results.csv")}
    with pytest.raises(InputError, match="method was 'svm' and is now 'mutcl'"):
        evaluate(["low", "high"], ["mutcl"], baseline=False, out=folder)
    scores = evaluate(["low", "high"], ["svm"], settings={"whole_clips": True}, out=folder)
    assert scores[["target", "war", "uar"]].to_numpy().tolist() == EXPECTED["results"]
    assert "svm are out of date" in caplog.text
    assert before == {name: (folder / "earlier-1" / name).read_bytes() for name in before}


@pytest.mark.parametrize("released", [True, False])
def test_only_a_change_of_its_extractors_values_stops_a_model(
    released, asked, edit_source, monkeypatch
):
    if released:
        unpack("svm")
    else:
        Recognizer("svm", whole_clips=True).fit("low").save("svm")
    expected = Recognizer.load("svm", "cpu").predict_proba(asked)
    edit_source("features/is10.py", "FASTER = True")
    monkeypatch.setattr(IS10, "fingerprint", "is10 5")
    np.testing.assert_array_equal(Recognizer.load("svm", "cpu").predict_proba(asked), expected)

    extract, one_column = IS10.__call__, np.where(np.arange(1582) == 700, 1.01, 1).astype("f")
    monkeypatch.setattr(IS10, "__call__", lambda *arguments: extract(*arguments) * one_column)
    with pytest.raises(InputError, match="values have changed"):
        Recognizer.load("svm", "cpu").predict(asked)


def test_a_model_from_before_full_size_adapts_as_it_did(tmp_path):
    file = shutil.copytree(BUILTIN, tmp_path / "model") / "model.json"
    contents = json.loads(file.read_text())
    del contents["settings"]["full_size"]
    file.write_text(json.dumps(contents))
    assert read_model(file.parent)[0].settings["full_size"] == 0
