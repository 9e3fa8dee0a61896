"""The record of a run, and its scores as tables."""

from collections import defaultdict
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd

from fastser.experiments.uncertainty import score_confusion

COLUMNS = ["method", "features", "task", "sources", "target", "seed", "war", "uar"]
MEAN = "(mean)"
MEAN_OF_COMPLETE = "(mean of those with every class)"
BEST_SOURCE = "(best source)"

_DETAILS = ["part", "system", "best_source", "labelled_share", "published", "requested", "lacks"]


class Result(msgspec.Struct, kw_only=True):
    """One fit's scores on one test corpus, in percent, and where they came from."""

    method: str
    features: str
    task: str
    sources: str
    target: str
    seed: int
    war: float
    uar: float
    part: str
    system: str
    best_source: bool
    labelled_share: float | None
    published: float | None
    requested: bool  # False for a baseline that only the report asked for.
    confusion: list[list[int]]
    clips: dict[str, int]
    settings: dict[str, Any]
    summary: dict[str, Any]
    embedding: dict[str, Any] | None
    seconds: float
    key: str
    inputs: dict[str, str] = {}
    lacks: str = ""  # The classes of which the target has no clip, and which its UAR leaves out.
    fold: int | None = None  # In a cross-validation, which of its `folds` this is.
    folds: int = 1
    speechless: list[int] = []  # By true class, the clips that are in no column of `confusion`.

    @property
    def counts(self) -> np.ndarray:
        """(classes, classes + 1): `confusion`, and a last column of the clips without speech."""
        return np.column_stack([self.confusion, self.speechless or [0] * len(self.confusion)])


class Task(msgspec.Struct):
    classes: list[str]
    clips: dict[str, int]  # by corpus
    lacks: dict[str, str] = {}  # the classes that a corpus has no clip of


class Run(msgspec.Struct, kw_only=True):
    """What `run.json` holds. The report is drawn from this and the predictions."""

    format: Literal["fastser-results"] = "fastser-results"
    format_version: int = 1
    experiment: str
    title: str
    description: str
    score: Literal["uar", "war"]
    tasks: dict[str, Task]
    seeds: list[int]
    speaker_disjoint: bool
    max_clips: int | None
    synthetic: bool
    device: str
    backend: str
    versions: dict[str, str]
    software: dict[str, str] = {}
    scores_checksums: list[str] = []  # Of results.csv, before and after this record's write.
    checksums: dict[str, str] = {}  # Of the tables that a finished run writes, by file name.
    across_corpora: bool = True
    notes: list[str] = []
    finished: bool = False
    cells: list[Result] = []


def pool_folds(results: list[Result]) -> list[Result]:
    """Score a cross-validation's folds as one test set. One that lacks a fold is left out."""
    groups = defaultdict(list)
    for each in results:
        groups[each.task, each.part, each.system, each.sources, each.target, each.seed].append(each)
    return [_pooled(folds) for folds in groups.values() if len(folds) == folds[0].folds]


def _pooled(folds: list[Result]) -> Result:
    if len(folds) == 1:
        return folds[0]
    counts = np.sum([fold.counts for fold in folds], axis=0)
    uar, war, _ = score_confusion(counts).tolist()
    held_out = [fold.summary.get("validation_uar") for fold in folds]
    summary = {} if None in held_out else {"validation_uar": np.mean(np.array(held_out))}
    return msgspec.structs.replace(
        folds[0],
        war=war,
        uar=uar,
        confusion=counts[:, :-1].tolist(),
        speechless=counts[:, -1].tolist(),
        summary=summary,
        fold=None,
        folds=1,
    )


def as_table(results: list[Result]) -> pd.DataFrame:
    """Return a row per result; `source_uar` is on held-out sources, where a method has one."""
    results, names = pool_folds(results), COLUMNS + _DETAILS
    table = pd.DataFrame(
        [[getattr(each, name) for name in names] for each in results], columns=names
    )
    validation = pd.Series([each.summary.get("validation_uar") for each in results], dtype=float)
    f1 = pd.Series([score_confusion(each.counts)[2] for each in results], dtype=float)
    table = table.astype({"published": float, "labelled_share": float})
    return table.assign(source_uar=validation, f1=f1)


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Return the mean and deviation over seeds of `evaluate`'s scores, by target and method.

    With several targets, the rows of a last one, "(mean)", average over them. Targets with
    different classes are never averaged together.
    """
    scores, systems = ["war", "uar", "source_uar"], ["method", "features"]
    return _over_seeds(results, ["target"], systems, scores)


def compare(part: pd.DataFrame, score: str) -> pd.DataFrame:
    """Return the mean and deviation over seeds, by sources, target and system, of one table's rows.

    Where the table is of the best single source, `score` picks it.
    """
    if part["best_source"].any():
        part = best_sources(part, score).assign(sources=BEST_SOURCE)
    return _over_seeds(part, ["sources", "target"], ["system"], ["war", "uar", "published"])


def best_sources(part: pd.DataFrame, score: str) -> pd.DataFrame:
    """Keep, for each target and system, the source with the best mean `score` on the test clips."""
    means = part.groupby(["target", "system", "sources"], sort=False)[score].mean()
    best = means.groupby(["target", "system"], sort=False).idxmax()
    return part.set_index(["target", "system", "sources"]).loc[list(best)].reset_index()


def _over_seeds(
    results: pd.DataFrame, places: list[str], systems: list[str], scores: list[str]
) -> pd.DataFrame:
    alike, title = results, MEAN
    if "lacks" in results and results["lacks"].nunique() > 1:
        alike, title = results[results["lacks"] == ""], MEAN_OF_COMPLETE
    if (count := alike.groupby(places).ngroups) > 1:
        by_seed = alike.groupby([*systems, "seed"], sort=False)[scores]
        # A system that was left out somewhere has no mean to set beside the others'.
        means = by_seed.mean().where(by_seed.count() == count).reset_index()
        results = pd.concat(
            [results, means.assign(**dict.fromkeys(places, "") | {"target": title})]
        )
    return results.groupby(places + systems, sort=False)[scores].agg(["mean", "std"])
