"""Rehearsals of the cross-corpus task on the labelled sources alone."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastser.data.metrics import war
from fastser.data.splits import number_values, split_target

_GROUPS = 3
_FEWEST_TO_ADAPT = 2


class Rehearsal(NamedTuple):
    """Row numbers in the labelled table: to learn from, to adapt to without labels, to score."""

    train: np.ndarray
    adapt: np.ndarray
    test: np.ndarray


class HeldOut(NamedTuple):
    """What one choice of settings made of each fold's test rows."""

    labels: list[np.ndarray]  # (test rows,)
    scores: list[np.ndarray]  # (test rows, classes)

    @property
    def uar(self) -> float:
        """Every class counts the same, with its mean recall over the folds that test it."""
        recalls = defaultdict(list)
        for labels, scores in zip(self.labels, self.scores, strict=True):
            for label in np.unique(labels):
                recalls[label].append(war(label, scores[labels == label].argmax(axis=1)))
        return float(np.mean([np.mean(each) for each in recalls.values()]))

    def summary(self, unit: str) -> dict[str, float | str]:
        return {"validation_uar": self.uar, "held_out": unit}


def holdout_folds(labelled: pd.DataFrame, seed: int) -> list[Rehearsal]:
    """Make each source corpus the target in turn, split as a real target is.

    With one source, each third of its speakers is the target; without speakers, of its clips.
    A fold must keep every class to learn from, so very small tables have no folds.
    """
    table = labelled.assign(row=np.arange(len(labelled)), path=number_values(labelled["path"]))
    rng = np.random.default_rng(seed)
    speakers = table["speaker"].dropna().unique()
    speaker_groups = dict(zip(speakers, rng.permutation(len(speakers)) % _GROUPS, strict=True))
    clips = table.drop_duplicates("path").reset_index(drop=True)  # A clip's pieces stay together.
    shuffled = clips.sample(frac=1, random_state=rng).sort_values("label", kind="stable")
    clip_groups = table["path"].map(
        dict(zip(shuffled["path"], np.arange(len(clips)) % _GROUPS, strict=True))
    )
    for groups in (table["corpus"], table["speaker"].map(speaker_groups), clip_groups):
        masks = [(groups == group).to_numpy() for group in groups.dropna().unique()]
        if folds := [fold for mask in masks if (fold := _fold(table, mask, seed))]:
            return folds
    return []


def describe_folds(labelled: pd.DataFrame, folds: Sequence[Rehearsal]) -> str:
    """What the folds hold out: "corpora", "speakers" or "clips"."""
    for column, unit in {"corpus": "corpora", "speaker": "speakers"}.items():
        parts = [
            (labelled[column].iloc[fold.train], labelled[column].iloc[fold.test]) for fold in folds
        ]
        if all(test.notna().any() and not test.dropna().isin(train).any() for train, test in parts):
            return unit
    return "clips"


def _fold(table: pd.DataFrame, held_out: np.ndarray, seed: int) -> Rehearsal | None:
    train = table[~held_out]
    if (
        table["path"][held_out].nunique() <= _FEWEST_TO_ADAPT
        or train["label"].nunique() < table["label"].nunique()
    ):
        return None
    adapt, test = split_target(table[held_out], seed)
    return Rehearsal(*(part["row"].to_numpy() for part in (train, adapt, test)))
