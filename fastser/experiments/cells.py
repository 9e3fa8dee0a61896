"""A cell is one fit of one candidate on one fold: the unit that is run, saved and resumed."""

import dataclasses
import threading
import time
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from fastser.data.metrics import confusion, uar, war
from fastser.data.recording import as_recordings
from fastser.experiments.candidates import Candidate
from fastser.experiments.folds import Fold
from fastser.experiments.illustration import describe_mutcl, embed
from fastser.methods.prediction import predict_recordings
from fastser.ops.backends import use_backend

_one_fit_at_a_time = threading.Lock()  # Threads of one worker share torch's random state.


@dataclass(frozen=True)
class Cell:
    """All that a worker needs. It is picklable, and names its audio by path."""

    fold: Fold
    candidate: Candidate
    seed: int
    device: str
    backend: str
    illustrated: bool


class Scores(msgspec.Struct):
    """How a fit did on one corpus's test clips, in percent."""

    war: float
    uar: float
    confusion: list[list[int]]  # a row per true class
    speechless: list[int]  # by true class: the clips that got no class, and so count as wrong


class Outcome(msgspec.Struct):
    """What a cell measured."""

    scores: dict[str, Scores]  # by test corpus
    predicted: list[int]  # (test clips,), one past the last class for a clip without speech
    probabilities: list[list[float | None]]  # (test clips, classes), None for such a clip
    settings: dict[str, Any]
    summary: dict[str, Any]
    embedding: dict[str, Any] | None
    seconds: float


def run_cell(cell: Cell) -> Outcome:
    """Fit, then score. Nothing is written but the feature cache."""
    fold = cell.fold
    backend = nullcontext() if cell.backend == "auto" else use_backend(cell.backend)
    with _one_fit_at_a_time, backend:
        start = time.perf_counter()
        fitted = cell.candidate.fit(fold.sources, fold.unlabelled, cell.seed, cell.device)
        classes = fold.sources["label"].nunique()
        probabilities = predict_recordings(fitted, as_recordings(fold.test), classes)
    seconds = round(time.perf_counter() - start, 2)

    scores, speechless = {}, np.isnan(probabilities[:, 0])
    test = fold.test.assign(predicted=np.where(speechless, classes, probabilities.argmax(axis=1)))
    for corpus, clips in test.groupby("corpus", sort=False):
        pair = clips["label"].to_numpy(), clips["predicted"].to_numpy()
        counts = confusion(*pair, classes + 1)[:-1]
        scores[str(corpus)] = Scores(
            war(*pair), uar(*pair), counts[:, :-1].tolist(), counts[:, -1].tolist()
        )
    embedding = None
    if cell.candidate.method == "mutcl":
        fitted.summary |= describe_mutcl(fitted, fold)
        embedding = embed(fitted, fold, cell.seed) if cell.illustrated else None
    answers = test["predicted"].tolist(), probabilities.astype(float).round(6).tolist()
    settings = dataclasses.asdict(fitted.settings)
    return Outcome(scores, *answers, settings, fitted.summary, embedding, seconds)
