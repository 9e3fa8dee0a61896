"""Read a manifest: a list of recordings as CSV, TSV, JSON lines or a DataFrame."""

# Unlike `Path.exists`, `os.path.exists` does not raise on text that is too long to be a name.
# ruff: noqa: PTH110

import io
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

import pandas as pd

from fastser.data.audio import segment_path, split_segment
from fastser.data.folders import Row
from fastser.data.spreadsheet import (
    PATH_COLUMNS,
    find_header,
    plain_name,
    portable_path,
    read_text,
    records,
)
from fastser.errors import InputError

MAX_MEGABYTES = 200
MANIFEST_SUFFIXES = {".csv", ".tsv", ".txt", ".jsonl"}

# Where a manifest has several of a column's names, the earliest here wins.
_COLUMN_NAMES = {
    "path": PATH_COLUMNS,
    "emotion": "emotion emo emotionlabel label class",
    "corpus": "corpus",
    "speaker": "speaker speakerid spk spkid actor",
    "gender": "gender sex",
    "language": "language lang",
    "elicitation": "elicitation",
    "start": "start starttime starts startseconds begin",
    "end": "end endtime ends endseconds stop",
}
_NO_VALUE = {"", "-", "na", "n/a", "#n/a", "nan", "<na>", "none", "null"}
_SECONDS = re.compile(r"(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", re.IGNORECASE | re.ASCII)
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2},\d{3}")

Line = tuple[str, Row]  # where a row stands, for messages, and its cells


def read_manifest(file: Path) -> list[Row]:
    """Return a row per listed recording. The corpus is named after the file."""
    if file.stat().st_size > MAX_MEGABYTES * 10**6:
        raise InputError(f"{file}: a manifest may be at most {MAX_MEGABYTES} MB")
    text = read_text(file)
    if file.suffix.lower() == ".jsonl":
        lines, delimiter = list(_json_lines(file, text)), ","
    else:
        delimiter, table, above = find_header(file, text)
        lines = list(_delimited_lines(file, table, delimiter, above))
    if not lines:
        raise InputError(f"{file}: lists no recordings")
    # EmoBox's paths start from a folder above its manifests.
    rows = _locate_recordings(lines, [*file.parents, Path.cwd()], decimal_comma=delimiter == ";")
    several = len({row.get("corpus") for row in rows} - {None}) > 1
    return [row | {"corpus": (row.get("corpus") if several else None) or file.stem} for row in rows]


def read_frame(frame: pd.DataFrame) -> list[Row]:
    """Return a row per recording of a DataFrame, whose paths start from the working folder."""
    columns = _find_columns("the table", frame.columns)
    if frame.empty:
        raise InputError("the table lists no recordings")
    lines = [
        (f"row {index} of the table", _cells(columns, values))
        for index, *values in frame.itertuples(name=None)
    ]
    return _locate_recordings(lines, [Path.cwd()], decimal_comma=False)


def _json_lines(file: Path, text: str) -> Iterator[Line]:
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if not line.strip():
            continue
        where = f"{file}, line {number}"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{where}: not JSON ({error})") from None
        if not isinstance(record, dict):
            raise InputError(f"{where}: not a JSON object")
        yield where, _cells(_find_columns(where, record), list(record.values()))


def _delimited_lines(file: Path, table: str, delimiter: str, above: int) -> Iterator[Line]:
    rows = ((f"{file}, line {line}", row) for line, row in records(file, table, delimiter, above))
    where, header = next(rows)
    columns = _find_columns(where, header)
    for where, values in rows:
        if any(value.strip() for value in values[len(header) :]):
            raise InputError(f"{where}: more fields than the header; quote any with {delimiter!r}")
        cells = _cells(columns, values + [""] * len(header))
        if any("\n" in cell for cell in cells.values() if cell):
            raise InputError(f"{where}: a field spans several lines: is a quotation mark open?")
        if values != header:  # Joined manifests repeat it.
            yield where, cells


def _find_columns(where: str, header: Iterable[object]) -> dict[str, int]:
    names = [plain_name(name) for name in header]
    columns = {}
    for column, spellings in _COLUMN_NAMES.items():
        if name := next((name for name in spellings.split() if name in names), None):
            if names.count(name) > 1:
                raise InputError(f"{where}: two columns are named {name}")
            columns[column] = names.index(name)
    if "path" not in columns:
        raise InputError(f"{where}: has no column named path")
    return columns


def _cells(columns: dict[str, int], values: Sequence[object]) -> Row:
    texts = {
        column: str(values[index]).replace("\0", "").strip() for column, index in columns.items()
    }
    return {name: None if text.casefold() in _NO_VALUE else text for name, text in texts.items()}


def _locate_recordings(lines: list[Line], bases: list[Path], decimal_comma: bool) -> list[Row]:
    """Make each path absolute, from the first of `bases` that has the files, and add its times."""
    paths = [_listed_path(where, row["path"]) for where, row in lines]
    sample = [split_segment(path)[0] for path in paths[:100] if not Path(path).is_absolute()]
    found = (
        base for base in bases if any(os.path.exists(_as_stored(base, path)) for path in sample)
    )
    base = next(found, bases[0])
    rows = []
    for (where, row), relative in zip(lines, paths, strict=True):
        path = relative if PureWindowsPath(relative).drive else _as_stored(base, relative)
        if not Path(path).suffix and not os.path.exists(path):
            raise InputError(f"{where}: {relative!r} is not the name of a recording")
        start, end = (_seconds(where, row.get(name), decimal_comma) for name in ("start", "end"))
        if end is not None and end <= (start or 0):
            raise InputError(f"{where}: the end ({end} s) is not after the start")
        whole = not start and end is None
        rows.append(row | {"path": path if whole else segment_path(path, start or 0.0, end)})
    return rows


def _as_stored(base: Path, path: str) -> str:
    """Join the two, with the accents as the disk spells them: macOS stores é as two characters."""
    if not path.isascii():
        spellings = [path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]
        path = next((name for name in spellings if os.path.exists(base / name)), path)
    return str(base / path)


def _listed_path(where: str, path: str | None) -> str:
    if path is None:
        raise InputError(f"{where}: has no path")
    return portable_path(path)


def _seconds(where: str, text: str | None, decimal_comma: bool) -> float | None:
    if text is None:
        return None
    if not _SECONDS.fullmatch(text) or (
        _THOUSANDS_OR_DECIMAL.fullmatch(text) and not decimal_comma
    ):
        raise InputError(f"{where}: cannot read the time {text!r}: give seconds, such as 1250.5")
    return float(text.replace(",", "."))
