"""The cross-corpus protocol: fit on the sources and 7/10 of the unlabelled target, test on 3/10."""

import dataclasses
import itertools
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fastser.data.audit import distinct_clips
from fastser.data.corpus import Corpus, load_corpora
from fastser.data.labels import select_task, shared_emotions
from fastser.data.metrics import confusion, uar, war
from fastser.data.splits import TEST_FRACTION, split_target
from fastser.errors import InputError
from fastser.experiments.candidates import Candidate, list_candidates
from fastser.experiments.results import Cell, as_table, check_destination, write_results
from fastser.progress import track
from fastser.recognizer.device import choose_device
from fastser.recognizer.method import DEFAULT_METHOD
from fastser.recognizer.recognizer import require_classes
from fastser.recognizer.selection import fit_method


@dataclass(frozen=True)
class _Fold:
    """The clips of one target and seed. Only `sources` and `unlabelled` may reach a fit."""

    target: str
    seed: int
    sources: pd.DataFrame
    unlabelled: pd.DataFrame
    test: pd.DataFrame


def evaluate(
    corpora: Corpus | Iterable[Corpus],
    methods: Sequence[str] | None = None,
    *,
    target: str | None = None,
    features: Sequence[str] = (),
    task: str = "emotion",
    classes: Sequence[str] | None = None,
    seeds: int = 1,
    speaker_disjoint: bool = False,
    settings: Mapping[str, Any] | None = None,
    select: Mapping[str, Sequence[Any]] | None = None,
    device: str | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Score methods on each corpus in turn, or on `target`, with the others as labelled sources.

    Returns a row per method, features, target and seed. With `out`, `results.csv` and `run.json`
    are rewritten there after each row, so an interruption loses only the row in progress.
    """
    if seeds < 1:
        raise InputError(f"seeds must be at least 1, not {seeds}")
    if out is not None:
        check_destination(Path(out), overwrite)
    table = load_corpora(corpora)
    targets = _choose_targets(table, target)
    device = choose_device(device)
    methods = methods or ("svm", DEFAULT_METHOD)
    candidates = list_candidates(_listed(methods), _listed(features), settings or {}, select or {})
    if classes is None and task == "emotion":
        classes = shared_emotions(table)
    table, class_names = select_task(table, task, classes)
    [table] = distinct_clips(table)
    folds = [
        _make_fold(table, class_names, name, seed, speaker_disjoint)
        for name, seed in itertools.product(targets, range(seeds))
    ]
    protocol = {
        "task": task,
        "classes": class_names,
        "corpora": table["corpus"].value_counts(sort=False).to_dict(),
        "seeds": list(range(seeds)),
        "test_fraction": TEST_FRACTION,
        "speaker_disjoint": speaker_disjoint,
        "candidates": [dataclasses.asdict(candidate) for candidate in candidates],
        "device": device,
    }

    cells: list[Cell] = []
    plan = list(itertools.product(folds, candidates))
    for fold, candidate in track(plan, "Evaluating"):
        cells.append(_run_cell(fold, candidate, task, device))
        if out is not None:
            write_results(Path(out), protocol | {"finished": len(cells) == len(plan)}, cells)
    return as_table(cells)


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _choose_targets(table: pd.DataFrame, target: str | None) -> list[str]:
    names = list(table["corpus"].unique())
    if len(names) < 2:
        raise InputError(f"evaluation across corpora needs at least two, but got only {names[0]}")
    if target is None:
        return names
    alike = [name for name in names if name.casefold() == target.casefold()]
    if target not in names and len(alike) != 1:
        raise InputError(f"target {target!r} is not among the corpora: {', '.join(names)}")
    return [target] if target in names else alike


def _make_fold(
    table: pd.DataFrame, class_names: list[str], target: str, seed: int, speaker_disjoint: bool
) -> _Fold:
    in_target = table["corpus"] == target
    if not in_target.any():
        raise InputError(f"{target} has no clips of its own in {', '.join(class_names)}")
    sources = table[~in_target].reset_index(drop=True)
    require_classes(sources, class_names)
    adaptation, test = split_target(table[in_target], seed, speaker_disjoint)
    return _Fold(target, seed, sources, adaptation.drop(columns="label"), test)


def _run_cell(fold: _Fold, candidate: Candidate, task: str, device: str) -> Cell:
    start = time.perf_counter()
    method = fit_method(
        candidate.method,
        candidate.settings,
        candidate.select,
        fold.sources,
        fold.unlabelled,
        seed=fold.seed,
        device=device,
    )
    probabilities = method.predict_proba(list(fold.test["path"]))
    truth, predicted = fold.test["label"].to_numpy(), probabilities.argmax(axis=1)
    settings = dataclasses.asdict(method.settings)
    selected = "|".join(candidate.select.get("features", []))
    return Cell(
        method=candidate.method,
        features=selected or settings.get("features", "spectrogram"),
        task=task,
        sources="+".join(fold.sources["corpus"].unique()),
        target=fold.target,
        seed=fold.seed,
        war=war(truth, predicted),
        uar=uar(truth, predicted),
        confusion=confusion(truth, predicted, probabilities.shape[1]).tolist(),
        clips={part: len(getattr(fold, part)) for part in ("sources", "unlabelled", "test")},
        settings=settings,
        summary=method.summary,
        seconds=round(time.perf_counter() - start, 2),
    )
