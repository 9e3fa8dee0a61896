"""An experiment's scores, on disk and in summary."""

import dataclasses
import json
import platform
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from fastser.atomic import atomic_file
from fastser.errors import InputError
from fastser.recognizer.storage import require_writable
from fastser.text import csv_text
from fastser.version import __version__

COLUMNS = ["method", "features", "task", "sources", "target", "seed", "war", "uar"]

_FORMAT_VERSION = 1
_SCORES, _RECORD = "results.csv", "run.json"
_PACKAGES = ["numba", "numpy", "pandas", "scikit-learn", "scipy", "soundfile", "soxr", "torch"]


@dataclass(frozen=True)
class Cell:
    """One method's result on one target with one seed. Scores are in percent."""

    method: str
    features: str
    task: str
    sources: str
    target: str
    seed: int
    war: float
    uar: float
    confusion: list[list[int]]  # a row per true class
    clips: dict[str, int]
    settings: dict[str, Any]
    summary: dict[str, Any]
    seconds: float


def check_destination(folder: Path, overwrite: bool) -> None:
    """Raise unless results can go to `folder` without replacing any, or `overwrite` is set."""
    require_writable(folder)
    if not overwrite and any((folder / name).exists() for name in (_SCORES, _RECORD)):
        raise InputError(
            f"{folder}: already holds results. Choose another folder, or replace them with "
            "--overwrite (overwrite=True in Python)"
        )


def write_results(folder: Path, protocol: dict[str, Any], cells: list[Cell]) -> None:
    """Write the scores as `results.csv`, and all that went into them as `run.json`."""
    record = {
        "format": "fastser-evaluation",
        "format_version": _FORMAT_VERSION,
        "versions": {"fastser": __version__, "python": platform.python_version()}
        | {package: metadata.version(package) for package in _PACKAGES},
        **protocol,
        "cells": [dataclasses.asdict(cell) for cell in cells],
    }
    scores = csv_text([COLUMNS, *as_table(cells)[COLUMNS].round(2).itertuples(index=False)])
    for name, text in [(_RECORD, json.dumps(record, indent=2) + "\n"), (_SCORES, scores)]:
        with atomic_file(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")


def as_table(cells: list[Cell]) -> pd.DataFrame:
    """Return a row per cell: `COLUMNS`, and the UAR on held-out sources where a method has one."""
    table = pd.DataFrame([[getattr(cell, name) for name in COLUMNS] for cell in cells])
    validation = [cell.summary.get("validation_uar") for cell in cells]
    return table.set_axis(COLUMNS, axis=1).assign(source_uar=pd.Series(validation, dtype=float))


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Return each score's mean and deviation over seeds, by target, method and features.

    With several targets, the rows of a last one, "(mean)", average over them.
    """
    scores = ["war", "uar", "source_uar"]
    if results["target"].nunique() > 1:
        means = results.groupby(["method", "features", "seed"], sort=False)[scores].mean()
        results = pd.concat([results, means.reset_index().assign(target="(mean)")])
    return results.groupby(["target", "method", "features"], sort=False)[scores].agg(
        ["mean", "std"]
    )
