import json
import logging
import shutil

import joblib
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

import fastser
from fastser import InputError
from fastser.experiments import evaluate, load_results
from fastser.experiments.folder import Folder
from fastser.features.is10 import IS10
from fastser.ops.backends import requested_backend
from tests.recognizer.spy import Spy

soundfile = pytest.importorskip("soundfile")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_an_interrupted_run_goes_on_where_it_stopped(clips, fits, tmp_path, monkeypatch):
    fit = Spy.fit

    def interrupt_the_second(*arguments):
        if len(fits) == 1:
            raise KeyboardInterrupt
        fit(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Spy, "fit", interrupt_the_second)
        evaluate(clips, ["spy"], out=tmp_path)
    assert len(pd.read_csv(tmp_path / "results.csv")) == 1
    assert not json.loads((tmp_path / "run.json").read_text())["finished"]

    resumed = evaluate(clips, ["spy"], out=tmp_path)
    assert len(fits) == 3 and json.loads((tmp_path / "run.json").read_text())["finished"]
    pd.testing.assert_frame_equal(resumed, evaluate(clips, ["spy"]))


def test_more_seeds_and_a_damaged_cell_are_all_that_is_fitted(clips, fits, tmp_path):
    evaluate(clips, ["spy"], out=tmp_path)
    cell = next((tmp_path / "cells").iterdir())
    cell.write_bytes(cell.read_bytes()[:40])
    assert len(evaluate(clips, ["spy"], seeds=2, out=tmp_path)) == 6
    assert len(fits) == 3 + 3 + 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("setting", "sharpness was None and is now '3.0'"),
        ("source audio", "the audio's checksum"),
        ("target audio", "the audio's checksum"),
        ("label", "the labels' checksum"),
        ("gender", "the labels' checksum"),
        ("clip", "the audio's checksum"),
        ("split", "the audio's checksum"),
        ("kernel", "back end was 'auto' and is now 'reference'"),
    ],
)
def test_a_change_never_reuses_a_cell_or_silently_drops_it(
    clips, fits, tmp_path, monkeypatch, change, named
):
    out, arguments = tmp_path / "out", {"target": "hall"}
    evaluate(clips, ["spy"], out=out, **arguments)
    before = contents(out)
    match change:
        case "setting":
            arguments["settings"] = {"sharpness": 3}
        case "source audio" | "target audio":
            path = clips["path"].iloc[0 if change == "source audio" else -1]
            samples, rate = soundfile.read(path)
            soundfile.write(path, samples[::-1], rate)  # The same name and size.
        case "label":
            clips.loc[0, "emotion"] = clips["emotion"][1]
        case "gender":
            clips.loc[0, "gender"] = "male"
        case "clip":
            clips = clips[1:]
        case "split":
            arguments["speaker_disjoint"] = True
        case "kernel":
            monkeypatch.setenv("FASTSER_BACKEND", "reference")
    with pytest.raises(InputError, match=rf"results that this run would not keep \({named}"):
        evaluate(clips, ["spy"], out=out, **arguments)
    assert contents(out) == before
    evaluate(clips, ["spy"], out=out, overwrite=True, **arguments)
    assert len(fits) == 2


def test_an_edited_file_of_features_is_a_change(clips, features, tmp_path):
    arguments = {"target": "hall", "features": [features], "out": tmp_path}
    evaluate(clips, ["svm"], **arguments)
    pd.read_csv(features).assign(f0=1).to_csv(features, index=False)
    with pytest.raises(InputError, match=r"would not keep \(features was"):
        evaluate(clips, ["svm"], **arguments)


def test_moved_files_keep_their_fits(clips, features, tmp_path, tmp_path_factory, caplog):
    first = evaluate(clips, ["svm"], features=[features], out=tmp_path / "out")
    moved = tmp_path_factory.mktemp("moved")
    shutil.move(tmp_path / "audio", moved)
    clips["path"] = clips["path"].str.replace(str(tmp_path), str(moved))
    pd.read_csv(features).assign(path=clips["path"]).to_csv(moved / "own.csv", index=False)
    again = evaluate(clips, ["svm"], features=[str(moved / "own.csv")], out=tmp_path / "out")
    assert "3 of 3 fits are saved" in caplog.text
    pd.testing.assert_frame_equal(again, first.assign(features=str(moved / "own.csv")))


def test_only_a_change_to_its_own_code_repeats_a_fit(clips, fits, tmp_path, edit_source, caplog):
    def run():
        caplog.clear()
        return evaluate(clips, ["spy", "svm"], target="hall", out=tmp_path / "out")

    first = run()
    edit_source("version.py", "__version__ = '9'")
    edit_source("cli/output.py", "WIDTH = 80")
    edit_source("kernels/numba/lstm.py", "GATES = 5")
    edit_source("data/metrics.py", "# A remark.")
    run()
    assert "2 of 2 fits are saved" in caplog.text and "out of date" not in caplog.text

    edit_source("data/metrics.py", "SCALE = 2")
    run()
    assert (
        "spy, svm are out of date, since this software has changed: fastser.data.m" in caplog.text
    )
    assert len(fits) == 2
    pd.testing.assert_frame_equal(load_results(tmp_path / "out/earlier-1"), first)


def test_the_default_features_are_part_of_a_fits_key(clips, tmp_path, caplog):
    evaluate(clips, ["svm"], target="hall", out=tmp_path)
    evaluate(clips, ["svm"], target="hall", features=["is10"], out=tmp_path)
    assert "1 of 1 fits are saved" in caplog.text
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="features was"):
        patch.setattr(IS10, "fingerprint", "another is10")
        evaluate(clips, ["svm"], target="hall", out=tmp_path)


def test_valid_fits_stay_while_the_others_are_repeated(clips, tmp_path, edit_source, caplog):
    arguments = {"target": "hall", "settings": {"steps": 1, "batch_size": 2}, "out": tmp_path}
    evaluate(clips, ["svm", "cnn"], device="cpu", **arguments)
    edit_source("kernels/numba/lstm.py", "GATES = 5")
    evaluate(clips, ["svm", "cnn"], device="cpu", **arguments)
    assert "fits of cnn are out of date" in caplog.text and "1 of 2 fits are saved" in caplog.text


def test_an_edited_results_csv_is_kept(clips, fits, tmp_path, monkeypatch):
    scores, fit = tmp_path / "results.csv", Spy.fit
    evaluate(clips, ["spy"], target="hall", out=tmp_path)
    scores.write_text(edited := scores.read_text().splitlines()[0] + "\n")
    with pytest.raises(InputError, match=r"results\.csv: has been edited"):
        evaluate(clips, ["spy"], target="hall", seeds=2, out=tmp_path)
    assert scores.read_text() == edited

    scores.rename(tmp_path / "mine.csv")
    monkeypatch.setattr(Spy, "fit", lambda *args: (scores.write_text("meanwhile"), fit(*args)))
    evaluate(clips, ["spy"], target="hall", seeds=2, out=tmp_path)
    assert (tmp_path / "earlier-1/results.csv").read_text() == "meanwhile"
    assert len(pd.read_csv(scores)) == len(fits) == 2


@pytest.mark.parametrize("name", ["predictions.csv", "summary.csv", "results.tex"])
def test_an_edited_table_is_kept(clips, fits, tmp_path, name):
    for _ in range(2):
        evaluate(clips, ["spy"], target="hall", out=tmp_path)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name}: has been edited"):
        evaluate(clips, ["spy"], target="hall", out=tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_a_stop_between_two_writes_is_not_taken_for_an_edit(clips, fits, tmp_path, monkeypatch):
    write = Folder._write

    def stop_before_the_first_row(folder, name, content):
        if name == "results.csv" and fits:
            raise KeyboardInterrupt
        write(folder, name, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Folder, "_write", stop_before_the_first_row)
        evaluate(clips, ["spy"], out=tmp_path)
    assert len(evaluate(clips, ["spy"], out=tmp_path)) == len(fits) == 3


@pytest.mark.parametrize("name", ["results.csv", "run.json", "report.html", "results.tex"])
def test_other_work_is_replaced_only_on_request(clips, fits, tmp_path, name):
    for file in (name, "notes.txt"):
        (tmp_path / file).write_text("{}")
    with pytest.raises(InputError, match=f"already holds {name}"):
        evaluate(clips, ["spy"], target="hall", out=tmp_path)
    assert not fits and (tmp_path / name).read_text() == "{}"
    evaluate(clips, ["spy"], target="hall", out=tmp_path, overwrite=True)
    assert (tmp_path / name).read_text("utf-8") != (tmp_path / "notes.txt").read_text() == "{}"


def test_the_chosen_back_end_reaches_workers(clips, fits, monkeypatch):
    seen, fit = [], Spy.fit
    monkeypatch.setattr(Spy, "fit", lambda *args: (seen.append(requested_backend()), fit(*args)))
    with fastser.use_backend("reference"), joblib.parallel_config("threading"):
        evaluate(clips, ["spy"], jobs=2)
    assert seen == ["reference"] * 3


def test_worker_processes_give_the_same_results_and_the_parent_saves_them(
    clips, tmp_path, monkeypatch
):
    saved, save_cell = [], Folder.save_cell
    monkeypatch.setattr(Folder, "save_cell", lambda *args: saved.append(save_cell(*args)))
    parallel = evaluate(clips, ["svm"], jobs=2, out=tmp_path)
    pd.testing.assert_frame_equal(parallel, evaluate(clips, ["svm"]))
    assert len(saved) == 3


def test_a_workers_warnings_go_through_the_parents_logging(clips, caplog, capfd):
    class Wary(DummyClassifier):
        def fit(self, X, y):
            logging.getLogger("fastser.methods").warning("Only %d%% sure", 50)
            return super().fit(X, y)

    evaluate(clips, [Wary()], jobs=2)
    assert caplog.messages.count("Only 50% sure") == 3 and "sure" not in capfd.readouterr().err


def test_cells_run_on_a_dask_cluster(clips, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    # Dask finds its own address by routing to a public one.
    monkeypatch.setattr(distributed.utils, "_get_ip", lambda *_, **__: "127.0.0.1")
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=False, **local
        ) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config("dask"),
    ):
        remote = evaluate(clips, ["svm"], out=tmp_path)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) == 3
    pd.testing.assert_frame_equal(remote, evaluate(clips, ["svm"]))
