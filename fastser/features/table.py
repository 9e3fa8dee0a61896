"""The user's own features: an array, a table, or a file that holds one."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastser.data.corpus import COLUMNS
from fastser.errors import InputError

_SUFFIXES = (".csv", ".tsv", ".parquet")
_PATH_COLUMNS = ("path", "file", "filename")
# A numbered label or speaker must never pass for a feature, nor the row numbers pandas saves.
_NOT_FEATURES = {*COLUMNS, *_PATH_COLUMNS, "label", "class", "start", "end", "unnamed: 0"}


def is_feature_table(features: object) -> bool:
    """Whether `features` holds values or names a file of them, instead of naming an extractor."""
    if isinstance(features, str | os.PathLike):
        return Path(features).suffix.lower() in _SUFFIXES
    return isinstance(features, pd.DataFrame | np.ndarray)


def look_up_features(paths: Sequence[str], features: Any) -> pd.DataFrame:
    """Return a float32 row for each path, in order and indexed by path.

    An array has a row per path. A table names its recordings in a path column or in its index,
    relative to its own folder or to the working one.
    """
    name, folders = "features", [Path()]
    if isinstance(features, np.ndarray):
        if features.ndim != 2 or len(features) != len(paths):
            raise InputError(f"features must be ({len(paths)} clips, columns): {features.shape}")
        rows = pd.DataFrame(features)
    else:
        if not isinstance(features, pd.DataFrame):
            name, folders = os.fspath(features), [Path(features).parent, *folders]
            features = _read(Path(features))
        rows = features.iloc[_find_rows(name, features, paths, folders)]
    return _as_numbers(name, rows.set_axis(pd.Index(paths, name="path", dtype=object)))


def _read(file: Path) -> pd.DataFrame:
    try:
        if file.suffix.lower() == ".parquet":
            return pd.read_parquet(file)
        with file.open(encoding="utf-8-sig") as stream:
            delimiter = max(",;\t", key=stream.readline().count)
        decimal = "," if delimiter == ";" else "."
        table = pd.read_csv(file, sep=delimiter, decimal=decimal, low_memory=False)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"{file}: cannot be read as a table of features ({error})") from None
    return table.dropna(how="all")


def _find_rows(
    name: str, table: pd.DataFrame, paths: Sequence[str], folders: list[Path]
) -> list[int]:
    named = [column for column in table if _plain(column) in _PATH_COLUMNS]
    listed = table[named[0]] if named else table.index
    if not all(isinstance(path, str | os.PathLike) for path in listed):
        raise InputError(f"{name}: needs a column named path, with a recording in every row")
    rows: dict[str, int] = {}
    for folder in reversed(folders):
        places = pd.Index([os.path.realpath(folder / path) for path in listed])
        if places.has_duplicates:
            raise InputError(f"{name}: has several rows for {places[places.duplicated()][0]}")
        rows |= {place: row for row, place in enumerate(places)}
    wanted = {path: os.path.realpath(path) for path in paths}
    if missing := [path for path, place in wanted.items() if place not in rows]:
        raise InputError(f"{name}: has no row for {len(missing)} clip(s), such as {missing[0]}")
    return [rows[wanted[path]] for path in paths]


def _as_numbers(name: str, rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.loc[:, [_plain(column) not in _NOT_FEATURES for column in rows]]
    if rows.shape[1] == 0:
        raise InputError(f"{name}: has no columns of features")
    values = rows.to_numpy()
    if values.dtype.kind not in "biuf":
        values = np.vectorize(_parse, otypes=[float])(values)
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"{name}: column {rows.columns[column]!r} of {rows.index[row]} is not a finite "
            f"number: {rows.iat[row, column]!r}"
        )
    return pd.DataFrame(values, rows.index, rows.columns.map(str), copy=False)


def _parse(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return np.nan


def _plain(column: object) -> str:
    return str(column).strip().lower()
