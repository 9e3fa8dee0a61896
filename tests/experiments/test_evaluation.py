import json
import shutil
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from fastser import InputError
from fastser.data.synthetic import Voice, synthesise_clip
from fastser.experiments import (
    candidates,
    cells,
    compare_systems,
    evaluate,
    load_predictions,
    load_results,
    reproduce,
    summarise,
)
from fastser.experiments.candidates import input_name
from fastser.experiments.comparison import _baseline_of_each
from fastser.experiments.evaluation import _missing_baselines

soundfile = pytest.importorskip("soundfile")
pytestmark = pytest.mark.usefixtures("fits")

QUICK = {"adogt": {"steps": 2, "batch_size": 4, "autoencoder_steps": 1}}


def test_each_corpus_is_the_target_in_turn_and_the_run_is_recorded(clips, fits, tmp_path):
    results = evaluate(clips, ["spy"], seeds=2, settings={"sharpness": "2"}, out=tmp_path)
    saved = pd.read_csv(tmp_path / "results.csv")
    assert " ".join(saved.columns) == "method features task sources target seed war uar"
    assert list(saved["target"]) == ["studio"] * 2 + ["telephone"] * 2 + ["hall"] * 2
    assert (saved["sources"][0], list(saved["seed"])) == ("telephone+hall", [0, 1] * 3)
    np.testing.assert_allclose(saved["uar"], results["uar"], atol=0.005)
    for (labelled, unlabelled), target in zip(fits, saved["target"], strict=True):
        assert target not in set(labelled["corpus"]) and set(unlabelled["corpus"]) == {target}

    record = json.loads((tmp_path / "run.json").read_text())
    assert record["finished"] and record["versions"]["numpy"] == np.__version__
    for cell in record["cells"]:
        assert cell["settings"] == {"whole_clips": False, "sharpness": 2.0}
        assert cell["clips"] == {"sources": 24, "unlabelled": 8, "test": 4}
        assert cell["war"] == 25 * np.trace(cell["confusion"])
    mean = summarise(results).loc[("(mean)", "spy", "spectrogram"), ("uar", "mean")]
    assert mean == pytest.approx(results["uar"].mean())


@pytest.mark.parametrize("method", ["svm", "mutcl", "self-training", "adogt"])
def test_target_labels_and_test_clips_change_nothing_that_is_fitted(clips, monkeypatch, method):
    fitted, rng = [], np.random.default_rng(0)
    fit_method = candidates.fit_method

    def record(name, settings, select, labelled, unlabelled, **context):
        method = fit_method(name, settings, select, labelled, unlabelled, **context)
        fitted.append((method.state(), set(unlabelled["path"])))
        return method

    def fit_and_differ_from_the_first(table):
        evaluate(table, [method], target="hall", settings=QUICK.get(method), device="cpu")
        (first, _), (last, _) = fitted[0], fitted[-1]
        same = [np.array_equal(last.arrays[name], array) for name, array in first.arrays.items()]
        return first.values != last.values or not all(same)

    def replace_with_others(paths):
        for path in sorted(paths):
            soundfile.write(path, synthesise_clip("anger", Voice(), 1, rng), 16000)

    monkeypatch.setattr(candidates, "fit_method", record)
    fit_and_differ_from_the_first(clips)
    in_target, adapted_to = clips["corpus"] == "hall", fitted[0][1]
    clips.loc[in_target, "emotion"] = np.roll(clips["emotion"][in_target], 1)
    replace_with_others(set(clips["path"][in_target]) - adapted_to)
    assert not fit_and_differ_from_the_first(clips)
    replace_with_others(adapted_to)  # The control: clips that a fit may hear do change it.
    assert fit_and_differ_from_the_first(clips)


def test_a_copy_of_a_training_clip_is_never_tested(clips, tmp_path):
    target = clips[clips["corpus"] == "hall"]
    originals = pd.concat([clips[:12], target])
    names = [shutil.copy(path, f"{tmp_path}/{i}.wav") for i, path in enumerate(originals["path"])]
    with_copies = pd.concat([clips, originals.assign(path=names, corpus="hall")])
    evaluate(with_copies, ["spy"], target="hall", out=tmp_path)
    [cell] = json.loads((tmp_path / "run.json").read_text())["cells"]
    assert cell["clips"] == {"sources": 24, "unlabelled": 8, "test": 4}


def test_the_speaker_disjoint_split_holds_a_whole_speaker_back(clips, fits):
    evaluate(clips, ["spy"], target="Hall", speaker_disjoint=True)
    assert list(fits[0][1]["speaker"].value_counts()) == [4, 4]


@pytest.mark.parametrize(("method", "baseline"), [("self-training", "svm"), ("adogt", "cnn")])
def test_the_report_gains_a_baseline_and_the_scores_stay_as_asked(
    clips, tmp_path, method, baseline
):
    arguments = {"target": "hall", "settings": QUICK.get(method), "out": tmp_path}
    evaluate(clips, [method], baseline=False, **arguments)
    assert list(load_results(tmp_path)["method"]) == [method]
    assert list(evaluate(clips, [method], **arguments)["method"]) == [method]
    assert list(pd.read_csv(tmp_path / "results.csv")["method"]) == [method]
    assert list(load_results(tmp_path)["method"]) == [baseline, method]
    assert f"{baseline}<small>baseline" in (tmp_path / "report.html").read_text("utf-8")


def test_a_fine_tuned_resnet_is_compared_with_the_plain_one():
    asked = candidates.list_candidates(["mran", "adogt"], [], {}, {})
    assert _missing_baselines(asked) == ["cnn", "resnet"]
    systems = {
        each.method: {"method": each.method, "features": input_name(asdict(each.trials()[0]))}
        for each in [*map(candidates.Candidate, ["svm", "cnn", "resnet"]), *asked]
    }
    assert _baseline_of_each(systems, None) == {"mran": "resnet", "adogt": "cnn"}


@pytest.mark.parametrize("folds", [None, 3])
def test_test_clips_without_speech_count_as_wrong(clips, tmp_path, monkeypatch, caplog, folds):
    silent = set(clips["path"][clips["emotion"] == "anger"])  # The class that a tie would pick.

    def oracle(method, recordings, classes):
        truth = pd.get_dummies(clips.set_index("path")["emotion"], dtype=float)
        truth.loc[sorted(silent)] = np.nan
        return truth.loc[[each.path for each in recordings]].to_numpy()

    monkeypatch.setattr(cells, "predict_recordings", oracle)
    for _ in range(2):  # The second run reads the saved fits.
        caplog.clear()
        results = evaluate(clips, ["spy"], target="hall", seeds=3, folds=folds, out=tmp_path)
        predictions = load_predictions(tmp_path)
        unheard = predictions["path"].isin(silent)
        assert set(predictions["prediction"][unheard]) == {"no speech"}
        assert predictions["p_anger"].isna().equals(unheard)
        right = 100 * (~unheard).groupby(predictions["seed"]).mean()
        np.testing.assert_allclose(results["war"], right)
        summary = compare_systems(predictions).query("by == ''").set_index("score")["value"]
        np.testing.assert_allclose(summary, results[summary.index].mean())
        note = f"No speech was found in {predictions['path'][unheard].nunique()} test clip(s)"
        report = (tmp_path / "report.html").read_text("utf-8")
        assert note in caplog.text and report.count(note) == 1 and ">no speech</th>" in report


def test_a_cap_draws_the_same_clips_whatever_their_labels(clips, fits):
    relabelled = clips.assign(emotion=np.roll(clips["emotion"], 1))
    for table in (clips, relabelled):
        evaluate(table, ["spy"], target="hall", max_clips=10)
    for first, second in zip(*fits, strict=True):
        assert list(first["path"]) == list(second["path"])
    assert [len(table) for table in fits[0]] == [20, 7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "attic"}, "'attic' is not among the corpora: studio, telephone, hall"),
        ({"task": "mood"}, "unknown task 'mood'"),
        ({"jobs": 0}, "jobs must be at least 1"),
        ({"max_clips": 1}, "max_clips must be at least 2"),
        ({"methods": ["svm"], "features": "lost.csv"}, "lost.csv: no such file"),
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"settings": {"steps": 3}}, "unknown setting 'steps'"),
        ({"select": {"sharpness": [1, "x"]}}, "Expected `float`"),
        ({"methods": ["spy", "svn"]}, "unknown method 'svn'"),
    ],
)
def test_bad_arguments_fail_before_any_fit(clips, fits, arguments, message):
    with pytest.raises(InputError, match=message):
        evaluate(clips, **{"methods": ["spy"]} | arguments)
    assert not fits


def test_corpora_that_cannot_be_compared_are_refused(clips):
    with pytest.raises(InputError, match="at least two corpora, but got only studio"):
        reproduce("mutcl-is10", clips[:12])
    unmatched = clips[(clips["corpus"] == "hall") | (clips["emotion"] != "anger")]
    with pytest.raises(InputError, match="class 'anger' to learn in studio, telephone"):
        evaluate(unmatched, ["spy"], classes=["anger", "sadness"])


def test_targets_with_different_classes_are_not_averaged_together(clips, tmp_path, caplog):
    clips = clips[(clips["corpus"] != "hall") | (clips["emotion"] != "sadness")]
    classes = ["anger", "happiness", "neutral", "sadness"]
    results = evaluate(clips, ["spy"], classes=classes, out=tmp_path)
    means = summarise(load_results(tmp_path))["uar", "mean"].droplevel([1, 2])
    assert list(means.index[3:]) == ["(mean of those with every class)"]
    assert means.iloc[3] == pytest.approx(results["uar"][results["target"] != "hall"].mean())
    assert len(summarise(results[results["target"] != "studio"])) == 2
    for text in (caplog.text, (tmp_path / "report.html").read_text("utf-8")):
        assert "hall has no clip of sadness" in text


def test_noise_cannot_score_through_a_column_of_label_codes(clips, features):
    codes = pd.factorize(clips["emotion"])[0]
    pd.read_csv(features).assign(y=codes).to_csv(features, index=False)
    with pytest.raises(InputError, match="'y' gives the label away"):
        evaluate(clips, ["svm"], features=features)
