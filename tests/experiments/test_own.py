"""Users' own classifiers, feature functions and modules, and what may reach them."""

from dataclasses import replace
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, scale
from torch import nn

from fastser import InputError, Recognizer
from fastser.adapt import MUTCL, SelfTraining
from fastser.experiments import evaluate, load_predictions, load_results, reproduce, runner
from fastser.experiments.candidates import Candidate
from fastser.experiments.papers import EXPERIMENTS
from fastser.features import extract
from fastser.methods.linear.base import FeatureMethod

soundfile = pytest.importorskip("soundfile")

MET = []  # All that the three plugins below are ever given.
QUICK = {"steps": 2, "batch_size": 8, "precision": "float32"}


def bands(waveform):
    MET.append(waveform.copy())
    return np.log([band.mean() for band in np.array_split(abs(np.fft.rfft(waveform)), 8)])


class Nearest(BaseEstimator):
    def fit(self, X, y, sample_domain):
        MET.append((X.copy(), y.copy(), sample_domain.copy()))
        self.means_ = np.stack([X[y == label].mean(axis=0) for label in range(y.max() + 1)])
        return self

    def predict(self, X):
        MET.append(X.copy())
        return np.linalg.norm(X[:, None] - self.means_, axis=2).argmin(axis=1)


class Pooled(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.head = nn.Linear(129, num_classes)

    def forward(self, spec, frames):
        MET.append(spec.numpy(force=True).copy())
        logits = self.head(spec.square().sum(1) / frames[:, None])
        if logits.requires_grad:  # The gradient tells the labels.
            logits.register_hook(lambda gradient: MET.append(gradient.numpy(force=True).copy()))
        return logits


class FirstFitDone(Exception):
    pass


@pytest.fixture
def pair(clips):
    return clips[clips["corpus"] != "telephone"].reset_index(drop=True)


@pytest.mark.parametrize(
    "protocol",
    ["across", "folds", "adogt-multi-corpus", "adogt-cross-corpus", "adogt-labelled-target"],
)
@pytest.mark.parametrize("own", [Nearest(), Pooled], ids=["classifier and function", "module"])
def test_no_plugin_meets_a_test_clip_or_a_target_label(pair, monkeypatch, protocol, own):
    """What they are given stays the same, bit for bit, when those change."""
    options = {"target": "hall", "settings": QUICK if own is Pooled else {"features": bands}}
    if protocol in EXPERIMENTS:
        parts = EXPERIMENTS[protocol].parts
        bare = [replace(parts[len(parts) // 2], candidates=[])]
        monkeypatch.setitem(EXPERIMENTS, protocol, replace(EXPERIMENTS[protocol], parts=bare))
        run = partial(reproduce, protocol, tasks=["emotion"])
    else:
        run = partial(evaluate, folds=3 if protocol == "folds" else None)
    folds, run_cell, fit = [], runner.run_cell, Candidate.fit

    def fit_and_stop(*arguments):
        fit(*arguments).finish()
        raise FirstFitDone

    def met_before_the_test():
        MET.clear()
        with pytest.raises(FirstFitDone):
            run(pair, methods=[own], device="cpu", **options)
        return joblib.hash(MET)

    def reverse(table):
        for path in table["path"]:
            samples, rate = soundfile.read(path)
            soundfile.write(path, samples[::-1], rate)

    monkeypatch.setattr(runner, "run_cell", lambda cell: folds.append(cell.fold) or run_cell(cell))
    monkeypatch.setattr(FeatureMethod, "fewest_unlabelled", 2)
    monkeypatch.setattr(Candidate, "fit", fit_and_stop)
    first, [fold] = met_before_the_test(), folds
    turned = pair["emotion"].map(dict(zip(pair["emotion"][:4], pair["emotion"][1:5], strict=True)))
    pair["emotion"] = turned.where(~pair["path"].isin(fold.sources["path"]), pair["emotion"])
    reverse(fold.test)
    assert met_before_the_test() == first

    # The controls: they do meet the sources' labels, and their audio.
    pair["emotion"] = turned
    assert (relabelled := met_before_the_test()) != first
    reverse(fold.sources)
    assert met_before_the_test() != relabelled


def test_a_classifier_predicts_what_it_would_by_itself(pair, tmp_path):
    forest = RandomForestClassifier(5)
    settings = {"scale": False, "whole_clips": True}
    evaluate(pair, forest, features=bands, target="hall", settings=settings, out=tmp_path)
    ours = load_predictions(tmp_path).query("method == 'RandomForestClassifier'")
    sources = pair[pair["corpus"] == "studio"]
    assert not hasattr(forest, "classes_")
    forest.set_params(random_state=0).fit(extract(sources, bands), sources["emotion"])
    expected = forest.predict_proba(extract(ours, bands))
    np.testing.assert_allclose(ours.filter(regex="^p_"), expected, atol=1e-6)


def test_every_kind_runs_beside_ours_under_a_name_of_its_own(pair, tmp_path):
    methods = [
        RidgeClassifier(),
        RidgeClassifier(alpha=9),
        ("svm", LogisticRegression),
        make_pipeline(FunctionTransformer(), SelfTraining()),
        Pooled(2),
    ]
    options = {"task": "arousal", "target": "hall", "settings": QUICK, "device": "cpu"}
    before = methods[-1].head.weight.clone()
    evaluate(pair, methods, features=[bands], out=tmp_path, **options)
    assert list(load_results(tmp_path)["method"]) == [
        *("svm", "cnn", "RidgeClassifier", "RidgeClassifier 2", "svm 2"),
        *("functiontransformer+selftraining", "Pooled"),
    ]
    assert torch.equal(methods[-1].head.weight, before)
    summary = pd.read_csv(tmp_path / "summary.csv").dropna(subset="baseline")
    assert list(summary.groupby("system", sort=False)["baseline"].first()) == ["svm"] * 4 + ["cnn"]


@pytest.mark.parametrize("folds", [None, 2])
def test_skada_pipelines_get_the_domains(pair, folds):
    skada = pytest.importorskip("skada")
    methods = [
        skada.CORAL(),
        skada.make_da_pipeline(MUTCL(4), LogisticRegression()),
        ("direct", SelfTraining()),
        (
            "wrapped",
            skada.make_da_pipeline(skada.PerDomain(FunctionTransformer()), RidgeClassifier()),
        ),
    ]
    assert len(evaluate(pair, methods, features=bands, target="hall", folds=folds)) == 4


@pytest.mark.filterwarnings("ignore:Numerical issues")
def test_a_classifier_cannot_adapt_to_the_test_clips(pair):
    by_batch = make_pipeline(FunctionTransformer(scale), LogisticRegression())
    recognizer = Recognizer(by_batch, features=bands, whole_clips=True).fit(pair[:12])
    together = recognizer.predict_proba(pair["path"][12:])
    np.testing.assert_allclose(recognizer.predict_proba(pair["path"][12:14]), together[:2])
    with pytest.raises(InputError, match="holds no code"):
        recognizer.save("unused")


def test_fits_of_own_code_are_never_reused_and_ours_are(pair, tmp_path, caplog):
    def run():
        MET.clear()
        evaluate(pair, [Nearest()], features=[bands, "is10"], target="hall", out=tmp_path)
        return sum(isinstance(each, tuple) for each in MET)

    assert run() == run() == 2
    assert "1 of 4 fits are saved" in caplog.text and "Nearest (your own code" in caplog.text
    pd.testing.assert_frame_equal(load_results(tmp_path / "earlier-1"), load_results(tmp_path))


def test_workers_receive_own_code(pair):
    def run(jobs):
        return evaluate(pair, RidgeClassifier(), features=lambda w: abs(w[:900:99]), jobs=jobs)

    pd.testing.assert_frame_equal(run(2), run(1))


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (FunctionTransformer(), "must be a classifier with fit and predict"),
        (make_pipeline(MUTCL(2), LogisticRegression()), "The label -1 is no class"),
        (Pooled(3), r"logits, \(8, 4\), not \(8, 3\)"),
        (lambda classes: classes, "built a int, not a PyTorch module"),
    ],
)
def test_an_unfit_method_is_explained(pair, method, message):
    settings = {"features": bands} if hasattr(method, "fit") else QUICK
    with pytest.raises(InputError, match=message):
        evaluate(pair, [method], target="hall", settings=settings, device="cpu")


@pytest.mark.gpu
def test_a_module_trains_on_a_card_as_on_the_cpu(pair):
    settings = QUICK | {"whole_clips": True}
    fitted = [Recognizer(Pooled, device=device, **settings).fit(pair) for device in ("cuda", "cpu")]
    np.testing.assert_allclose(*(each.predict_proba(pair["path"]) for each in fitted), atol=0.02)
