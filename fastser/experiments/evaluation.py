"""Score any methods across corpora, each in turn being the target, or within a corpus."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from fastser.data.corpus import Corpus, load_corpora
from fastser.experiments.candidates import (
    BASELINES,
    IMAGE,
    Candidate,
    check_features,
    input_name,
    list_candidates,
    list_features,
    list_methods,
)
from fastser.experiments.experiment import Experiment, Part, Scope
from fastser.experiments.folds import leave_one_out
from fastser.experiments.runner import run_experiment
from fastser.experiments.within import within_corpus
from fastser.methods.method import DEFAULT_METHOD, SPECTROGRAM
from fastser.methods.own import with_named_features

_ACROSS = (
    "Evaluation across corpora",
    "Each method learns from the labelled sources and is tested on a corpus without labels.",
)
_WITHIN = (
    "Evaluation within a corpus",
    "Each method learns from one part of a corpus and is tested on another, which it never hears.",
)


def evaluate(
    corpora: Corpus | Iterable[Corpus],
    methods: Any = None,
    *,
    target: str | None = None,
    features: Any = (),
    task: str = "emotion",
    classes: Sequence[str] | None = None,
    seeds: int = 1,
    folds: int | str | None = None,
    speaker_disjoint: bool = False,
    max_clips: int | None = None,
    settings: Mapping[str, Any] | None = None,
    select: Mapping[str, Sequence[Any]] | None = None,
    baseline: bool = True,
    device: str | None = None,
    jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    skip_broken: bool = False,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Fit on the other corpora and 7/10 of the target without labels, and test on its other 3/10.

    With one corpus, or with `folds`, test within each corpus on unseen speakers instead.
    Returns a row per method, features, target and seed.

    Args:
        methods: Names, and your own classifiers, SKADA pipelines and PyTorch modules. A pair such
            as `("forest", RandomForestClassifier())` names one.
        features: Names or files, and your own functions and extractors, which pairs name too.
        target: The corpus to test on; by default each in turn.
        folds: A number of folds of speakers, "speaker" for one each, or "split" for the manifest's
            column. For one corpus the default is that column, or else 5.
        speaker_disjoint: Whether to split the target by speaker instead of by clip.
        max_clips: The most clips to draw from each corpus.
        baseline: Whether to run each method's baseline too, for the report: svm, cnn or resnet.
        jobs: Fits at once, -1 for one on each core; by default as `joblib.parallel_config` says.
        out: The folder for the results and the report. A run goes on from the fits saved there.
        skip_broken: Whether to name the unusable recordings in a warning and go on without them.
        overwrite: Whether to replace other results in that folder.
    """
    methods = list_methods(methods) or ["svm", DEFAULT_METHOD]
    settings, select = with_named_features(settings or {}, select or {})
    features = list_features(features)
    check_features(methods, features)
    # Without the baselines first, so that no setting is theirs alone.
    asked = list_candidates(methods, features, settings, select)
    added = _missing_baselines(asked) if baseline and out is not None else []
    candidates = list_candidates(added + methods, features, settings, select)
    table = load_corpora(corpora)
    within = within_corpus(table, folds)
    title, protocol = within or ("From all other corpora", leave_one_out)
    experiment = Experiment(
        *(_WITHIN if within else _ACROSS),
        [Part(title, protocol, _labelled_by_features(candidates))],
        [task],
        seeds,
        across_corpora=not within,
    )
    return run_experiment(
        "evaluate",
        experiment,
        table,
        Scope(target, classes, max_clips, speaker_disjoint),
        device=device,
        jobs=jobs,
        out=out,
        skip_broken=skip_broken,
        overwrite=overwrite,
        unrequested=added,
    )


def _missing_baselines(candidates: Sequence[Candidate]) -> list[str]:
    trials = [asdict(each.trials()[-1]) for each in candidates]
    inputs = {input_name(each) for each in trials if each.keys() & {"features", "backbone"}}
    needed = {{SPECTROGRAM: "cnn", IMAGE: "resnet"}.get(name, "svm") for name in inputs}
    missing = needed - {each.method for each in candidates}
    return [name for name in BASELINES if name in missing]


def _labelled_by_features(candidates: list[Candidate]) -> list[Candidate]:
    """Where a method appears with several features, its name in tables says which."""
    methods = [candidate.method for candidate in candidates]
    return [
        replace(each, label=f"{each.method}, {each.settings['features']}")
        if methods.count(each.method) > 1
        else each
        for each in candidates
    ]
