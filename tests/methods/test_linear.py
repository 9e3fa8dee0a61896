"""The methods on features, and the selection of settings, on a table of made-up features."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import LinearSVC

from fastser import Recognizer, adapt
from fastser.adapt.base import unit_rows
from fastser.data.synthetic import synthesise_corpora
from fastser.errors import InputError
from fastser.features import extract
from fastser.methods.calibration import fit_gain, probabilities
from fastser.methods.holdout import HeldOut, holdout_folds
from fastser.methods.linear.sources import Sources
from tests.recognizer.spy import register_spy

BASELINES = ["pca", "coral", "tca", "jda", "bda", "mdsa"]
each_method = pytest.mark.parametrize(
    "method", ["svm", "mutcl", "self-training", "jtslr", "dlad", "mmft", *BASELINES]
)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return synthesise_corpora(tmp_path_factory.mktemp("corpora"), seconds=0.5)


@pytest.fixture(scope="module")
def parts(clips):
    """The sources, the target's unlabelled part and its test part."""
    target = clips[clips["corpus"] == "hall"]
    return clips[clips["corpus"] != "hall"], target[::2], target[1::2]


def write_features(clips, file, signal=2.0):
    """Emotions are far apart, and corpora farther."""
    rng = np.random.default_rng(0)
    emotion, corpus = (pd.factorize(clips[name])[0] for name in ("emotion", "corpus"))
    rows = signal * rng.standard_normal((4, 12))[emotion] + rng.standard_normal((len(clips), 12))
    rows += 10 * rng.standard_normal((3, 12))[corpus]
    pd.DataFrame(rows, index=clips["path"]).to_csv(file)
    return str(file)


@pytest.fixture
def own(clips, tmp_path):
    return write_features(clips, tmp_path / "own.csv")


@each_method
def test_adapting_bridges_the_corpora(method, parts, own):
    sources, unlabelled, test = parts
    recognizer = Recognizer(method, features=own).fit(sources)
    assert (recognizer.predict(test) == test["emotion"]).mean() < 0.8
    assert (recognizer.adapt(unlabelled, mix="even").predict(test) == test["emotion"]).mean() > 0.9
    assert recognizer.method_.summary["validation_uar"] > 90


@each_method
@pytest.mark.parametrize("adapted", [False, True])
def test_a_clip_has_the_result_that_it_has_alone(method, adapted, parts, own):
    sources, unlabelled, test = parts
    recognizer = Recognizer(method, features=own).fit(
        sources, unlabelled if adapted else None, mix="even"
    )
    together = recognizer.predict_proba(test)
    np.testing.assert_allclose(together.sum(axis=1), 1)
    np.testing.assert_allclose(recognizer.predict_proba(test["path"].iloc[3])[0], together[3])


@each_method
def test_an_unadapted_model_knows_its_own_sources(method, parts, own):
    sources = parts[0]
    predicted = Recognizer(method, features=own).fit(sources).predict(sources)
    assert (predicted == sources["emotion"]).mean() > 0.9


@each_method
def test_a_saved_model_predicts_and_adapts_from_any_folder(
    method, parts, own, tmp_path, monkeypatch
):
    sources, unlabelled, test = parts
    settings = {"features": "own.csv"} | ({"alpha": 1} if method == "self-training" else {})
    monkeypatch.chdir(tmp_path)
    fitted = Recognizer(method, **settings).fit(sources, unlabelled, mix="even")
    Recognizer(method, **settings).fit(sources).save(tmp_path / "plain")
    fitted.save(tmp_path / "adapted")
    monkeypatch.chdir(tmp_path / "plain")
    adapted_twice = Recognizer.load(".").adapt(test, mix="even").adapt(unlabelled, mix="even")
    from_sums = 1e-5 if method == "self-training" else 0.15  # An SVM needs more than the sums.
    for loaded, tolerance in (Recognizer.load("../adapted"), 1e-6), (adapted_twice, from_sums):
        np.testing.assert_allclose(
            loaded.predict_proba(test), fitted.predict_proba(test), atol=tolerance
        )


@each_method
def test_two_classes_from_one_corpus_of_audio(method, clips):
    studio = clips[clips["corpus"] == "studio"]
    recognizer = Recognizer(method, task="arousal", classes=["anger", "sadness"]).fit(studio)
    angry, sad = (recognizer.predict(studio[studio["emotion"] == e]) for e in ("anger", "sadness"))
    assert set(angry) == {"high"}
    assert set(sad) == {"low"}


@pytest.mark.parametrize("method", BASELINES)
def test_a_baseline_scores_as_its_estimator_and_an_svm_do(method, parts, own):
    sources, unlabelled, test = parts
    settings = {} if method == "coral" else {"n_components": 5}
    fitted = Recognizer(method, features=own, **settings).fit(sources, unlabelled, mix="even")
    domain = np.r_[pd.factorize(sources["corpus"])[0], np.full(len(unlabelled), -1)]
    labels = pd.factorize(sources["emotion"], sort=True)[0]
    scaler, transformer = adapt.DomainScaler(), getattr(adapt, method.upper())(**settings)
    rows = extract(pd.concat([sources, unlabelled]), own).to_numpy()
    rows = scaler.fit_transform(rows, sample_domain=domain)
    rows = transformer.fit_transform(rows, np.resize(labels, len(rows)), domain)[domain >= 0]
    asked = transformer.transform(scaler.transform(extract(test, own).to_numpy()))
    scale = np.sqrt(np.mean(np.sum(rows**2, axis=1)))
    svm = LinearSVC(class_weight="balanced", dual=True, tol=1e-2, random_state=0)
    expected = np.diff(svm.fit(rows / scale, labels).decision_function(asked / scale))
    found = np.diff(np.log(fitted.predict_proba(test)))
    gain = np.linalg.norm(found) / np.linalg.norm(expected)
    np.testing.assert_allclose(found / gain, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("method", "kernel"),
    [("jtslr", None), ("dlad", "linear"), ("dlad", "rbf"), ("mmft", "linear"), ("mmft", "rbf")],
)
def test_a_classifier_scores_as_its_estimator_does(method, kernel, parts, own, tmp_path):
    sources, unlabelled, test = parts
    settings = {"kernel": kernel} if kernel else {}
    Recognizer(method, features=own, **settings).fit(sources, unlabelled, mix="even").save(
        tmp_path / "model"
    )
    domain = np.r_[pd.factorize(sources["corpus"])[0], np.full(len(unlabelled), -1)]
    both, scaler = pd.concat([sources, unlabelled]), adapt.DomainScaler()
    rows = scaler.fit_transform(extract(both, own).to_numpy(), sample_domain=domain)
    classifier = getattr(adapt, method.upper())(**settings).fit(rows, both["emotion"], domain)
    expected = classifier.decision_function(scaler.transform(extract(test, own).to_numpy()))
    found = np.log(Recognizer.load(tmp_path / "model").predict_proba(test))
    np.testing.assert_allclose(*(unit_rows(np.diff(each)) for each in (found, expected)), atol=1e-4)


def test_changed_features_and_tiny_targets_are_refused(parts, own):
    sources, unlabelled, test = parts
    recognizer = Recognizer("svm", features=own).fit(sources)
    with pytest.raises(InputError, match="7 utterance"):
        recognizer.adapt(unlabelled[:7], mix="even")
    pd.read_csv(own).iloc[:, ::-1].to_csv(own, index=False)
    with pytest.raises(InputError, match="not those that this model learned from"):
        recognizer.predict(test)


@each_method
def test_one_clip_of_each_class_is_enough(method, parts, own):
    few = parts[0].drop_duplicates("emotion")
    recognizer = Recognizer(method, features=own).fit(few)
    assert recognizer.predict(few).tolist() == few["emotion"].tolist()
    with pytest.raises(InputError, match="too few labelled clips"):
        Recognizer(method, select={"features": [own, "is10"]}).fit(few)


def test_selection_finds_the_better_features_whatever_the_target(clips, parts, own, tmp_path):
    sources, unlabelled, test = parts
    select = {"features": [write_features(clips, tmp_path / "noise.csv", signal=0), own]}
    first, second = (
        Recognizer("self-training", select=select).fit(sources, target, mix="even").method_
        for target in (unlabelled, test)
    )
    assert first.settings.features == own
    assert set(first.summary["selected"]) == {"features", "alpha"}
    assert first.summary == second.summary


def test_any_method_is_selected_on_held_out_sources(parts, monkeypatch):
    sources, unlabelled, _ = parts
    fits = register_spy(monkeypatch)
    method = (
        Recognizer("spy", select={"sharpness": ["-10", "10"]})
        .fit(sources, unlabelled, mix="even")
        .method_
    )
    assert method.summary["selected"] == {"sharpness": 10}
    assert len(fits) == 2 * 2 + 1
    for labelled, held_out in fits[:-1]:
        assert {*labelled["corpus"], *held_out["corpus"]} == {"studio", "telephone"}
        assert not set(labelled["corpus"]) & set(held_out["corpus"])
        assert "label" not in held_out


@pytest.mark.parametrize(
    "options",
    [{"select": {"C": []}}, {"select": {"C": 1}}, {"select": {"C": [1]}, "C": 2}, {"C": 0}],
)
def test_bad_requests_name_the_setting(parts, options):
    with pytest.raises(InputError, match="C"):
        Recognizer("svm", **options).fit(parts[0])


@given(corpora=st.integers(1, 3), speakers=st.integers(0, 5), seed=st.integers(0, 9))
def test_folds_hold_out_corpora_then_speakers_then_clips(corpora, speakers, seed):
    row = np.arange(60)
    table = pd.DataFrame(
        {"path": row, "corpus": (row // 2 % corpora).astype(str), "label": row % 2}
    )
    table["speaker"] = row // 2 % speakers if speakers else np.nan
    unit = table["corpus" if corpora > 1 else "speaker" if speakers > 1 else "path"]
    folds = holdout_folds(table, seed)
    held_out = [np.concatenate([fold.adapt, fold.test]) for fold in folds]
    assert sorted(np.concatenate(held_out)) == row.tolist()
    for fold, rows in zip(folds, held_out, strict=True):
        assert not set(unit[fold.train]) & set(unit[rows])


def test_calibration_recovers_the_temperature_and_is_never_certain():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((4000, 3))
    labels = (2.5 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    assert fit_gain(scores, labels) == pytest.approx(2.5, rel=0.1)
    perfect = np.eye(3)[labels[:12]]
    assert probabilities(perfect, fit_gain(perfect, labels[:12]), None).max() < 0.95


def skewed(clips, tmp_path):
    """The sources, a target of which nine tenths are neutral, and their features."""
    sources, target = clips[clips["corpus"] != "hall"], clips[clips["corpus"] == "hall"]
    target = target.assign(emotion=["anger", "happiness", "sadness"] + ["neutral"] * 29)
    return sources, target, write_features(pd.concat([sources, target]), tmp_path / "own.csv", 1)


@pytest.mark.parametrize("method", ["svm", "mutcl", "self-training"])
def test_a_stated_mix_saves_a_mostly_neutral_target(method, clips, tmp_path):
    sources, target, own = skewed(clips, tmp_path)
    recognizer = Recognizer(method, features=own).fit(sources)
    right = {
        mix: np.mean(recognizer.adapt(target, mix=mix).predict(target) == target["emotion"])
        for mix in ("even", "neutral=0.9", "neutral=0.7")
    }
    assert right["even"] < 0.7 and min(right["neutral=0.9"], right["neutral=0.7"]) > 0.8


@each_method
def test_a_few_examples_place_the_centre_with_or_without_other_clips(method, parts, own):
    sources, _, test = parts
    target = pd.concat(parts[1:])
    examples, neutral = target.groupby("emotion").head(2), target[target["emotion"] == "neutral"]
    for unlabelled in (None, neutral):
        recognizer = Recognizer(method, features=own).fit(sources, unlabelled, examples=examples)
        assert (recognizer.predict(test) == test["emotion"]).mean() > 0.8


@given(st.integers(1, 12), st.integers(1, 9), st.integers(0, 99))
def test_saved_sums_keep_the_moments_and_nothing_else(count, width, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(3, 10.0 ** rng.integers(-2, 3, width), (2 * count, width))
    labels, zeros = np.arange(2 * count) // count, np.zeros(2 * count, int)
    sums = Sources(rows, labels, zeros, zeros).sums()
    stand_ins = Sources.from_sums(sums)
    for label in (0, 1):
        real, other = rows[labels == label], stand_ins.rows[stand_ins.labels == label]
        scale = np.abs(real).max(axis=0)
        np.testing.assert_allclose(other.mean(axis=0) / scale, real.mean(axis=0) / scale, atol=1e-5)
        np.testing.assert_allclose(*((x / scale).T @ (x / scale) for x in (real, other)), atol=1e-4)
    # Other rows with the same sums are saved the same, so the file cannot tell them apart.
    again = Sources.from_sums(stand_ins.sums())
    np.testing.assert_allclose(again.rows, stand_ins.rows, atol=0.02 * np.abs(rows).max())


def test_doubt_lowers_the_confidence_by_its_share():
    labels = np.arange(4000) % 4
    scores = np.eye(4)[labels]
    sure = probabilities(scores, fit_gain(scores, labels, doubt=0.4), None).max()
    assert sure == pytest.approx(0.6 + 0.4 / 4, abs=0.01)


def test_a_fold_that_lacks_classes_does_not_inflate_the_held_out_score():
    labels = [np.arange(4), np.zeros(2, int)]
    always_the_first = [np.eye(4)[0 * each] for each in labels]
    assert HeldOut(labels, always_the_first).uar == 25
