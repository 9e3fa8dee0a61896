"""Read a manifest: a list of recordings as a spreadsheet, JSON, a Kaldi folder or a DataFrame."""

# Unlike `Path.exists`, `os.path.exists` does not raise on text that is too long to be a name.
# ruff: noqa: PTH110

import io
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from fastser.data.audio import Segment, segment_path, split_segment
from fastser.data.cells import Numbers, clean_cell, read_channels
from fastser.data.columns import Row, find_columns, plain_name
from fastser.data.conventions import (
    KALDI_LIST,
    Line,
    apply_conventions,
    find_meld_clips,
    kaldi_lines,
)
from fastser.data.spreadsheet import (
    TABLE_SUFFIXES,
    NoTableError,
    Sheet,
    read_sheet,
    read_text,
    stored_path,
)
from fastser.errors import InputError

MAX_MEGABYTES = 200

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_AUDIO_FOLDERS = ("Audios", "Audio", "audios", "audio", "wav", "wavs", "clips", "samples")

logger = logging.getLogger(__name__)


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES | _JSON_SUFFIXES or path.name == KALDI_LIST


def read_manifest(file: Path) -> list[Row]:
    """Return a row per listed recording. Its corpus is named only if the list has several."""
    if file.stat().st_size > MAX_MEGABYTES * 10**6:
        raise InputError(f"{file}: a manifest may be at most {MAX_MEGABYTES} MB")
    semicolons = False
    if file.name == KALDI_LIST:
        lines = list(kaldi_lines(file.parent))
    elif file.suffix.lower() in _JSON_SUFFIXES:
        lines = list(_json_lines(file))
    elif file.suffix.lower() == ".parquet":
        lines = list(_frame_lines(str(file), read_parquet(file)))
    else:
        sheet = read_sheet(file)
        lines, semicolons = list(_sheet_lines(sheet)), sheet.delimiter == ";"
    if not lines:
        raise InputError(f"{file}: lists no recordings")
    lines = find_meld_clips(file, lines)
    rows = _locate_recordings(str(file), lines, _find_base(file, lines), semicolons)
    several = len({row.get("corpus") for row in rows} - {None}) > 1
    return rows if several else [row | {"corpus": None} for row in rows]


def read_frame(frame: pd.DataFrame) -> list[Row]:
    """Return a row per recording of a DataFrame, whose paths start from the working folder."""
    if not (lines := list(_frame_lines("the table", frame))):
        raise InputError("the table lists no recordings")
    return _locate_recordings("the table", lines, Path.cwd(), semicolons=False)


def read_parquet(file: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(file)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"{file}: not readable as Parquet ({error})") from None


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """audformat and openSMILE keep the file, start and end in the index."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(levels) if levels else frame


def read_segments(name: str, lines: list[Line], semicolons: bool) -> list[Segment]:
    """Return the part of a file that each line names, by its path or by its other columns."""
    times = (row.get(column) for _, row in lines for column in ("start", "end"))
    numbers = Numbers(times, semicolons)
    named = [split_segment(str(row["path"])) for _, row in lines]
    cells, files = [row.get("channel") for _, row in lines], [part.file for part in named]
    segments = []
    for (where, row), part, channel in zip(
        lines, named, read_channels(name, cells, files), strict=True
    ):
        try:
            start, end = numbers.seconds(row.get("start")), numbers.seconds(row.get("end"))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        if end is not None and end <= (start or 0):
            raise InputError(f"{where}: the end ({end} s) is not after the start")
        if not part.start and part.end is None:
            part = part._replace(start=start or 0.0, end=end)
        elif start not in (None, part.start) or end not in (None, part.end):
            raise InputError(f"{where}: its path names one stretch, and its start and end another")
        segments.append(part if channel is None else part._replace(channel=channel))
    return segments


def _json_lines(file: Path) -> Iterator[Line]:
    """Read one object a line, a list of objects, or an object of objects as EmoBox has."""
    text = read_text(file)
    lines = [(n, line) for n, line in enumerate(io.StringIO(text, None), start=1) if line.strip()]
    if len(lines) > 1 and lines[0][1].rstrip().endswith("}"):
        records = [(f"{file}, line {n}", _parse(f"{file}, line {n}", line)) for n, line in lines]
    else:
        where = f"{file}, line {lines[0][0]}" if len(lines) == 1 else str(file)
        whole = _parse(where, text) if lines else []
        if isinstance(whole, list):
            records = [(f"{file}, item {n}", record) for n, record in enumerate(whole, start=1)]
        elif isinstance(whole, dict) and all(isinstance(item, dict) for item in whole.values()):
            records = [(f"{file}, item {key!r}", record) for key, record in whole.items()]
        else:
            records = [(where, whole)]
    for where, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{where}: not a JSON object")
        yield where, _row_reader(where, record)(list(record.values()))


def _parse(where: str, text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not JSON ({error})") from None


def _frame_lines(name: str, frame: pd.DataFrame) -> Iterator[Line]:
    frame = with_index_as_columns(frame)
    read_row = _row_reader(name, frame.columns)
    for index, *values in frame.itertuples(name=None):
        yield f"row {index} of {name}", read_row(values)


def _sheet_lines(sheet: Sheet) -> Iterator[Line]:
    rows = ((f"{sheet.file}, line {line}", values) for line, values in sheet.records())
    where, header = next(rows)
    read_row = _row_reader(where, header)
    for where, values in rows:
        if any(value.strip() for value in values[len(header) :]):
            raise InputError(
                f"{where}: more fields than the header; quote any with {sheet.delimiter!r}"
            )
        row = read_row(values + [""] * len(header))
        if any("\n" in cell for cell in row.values() if cell):
            raise InputError(f"{where}: a field spans several lines: is a quotation mark open?")
        if values != header:  # Joined manifests repeat it.
            yield where, row


def _row_reader(where: str, header: Iterable[object]) -> Callable[[Sequence[object]], Row]:
    names = [plain_name(name) for name in header]
    columns = find_columns(where, names)

    def read_row(values: Sequence[object]) -> Row:
        row = {column: clean_cell(values[index]) for column, index in columns.items()}
        row = apply_conventions(row, dict(zip(names, values, strict=False)))
        if "path" not in row:
            raise NoTableError(f"{where}: has no column named path")
        return row

    return read_row


def _find_base(file: Path, lines: list[Line]) -> Path:
    """The folder that relative paths start from. Like names elsewhere may be other recordings."""
    listed = [split_segment(path).file for _, row in lines[:100] if (path := row["path"])]
    sample = [path for path in listed if not Path(path).is_absolute()]

    def held(base: Path) -> list[Path]:
        paths = (stored_path(base, path) for path in sample)
        return [Path(os.path.normpath(path)) for path in paths if os.path.exists(path)]

    home, working = file.parent, Path.cwd()
    if held(home):
        return home
    outside = [base for base in [*home.parents, working] if held(base)]
    tops = {Path(path.replace("\\", "/")).parent.parts[:1] for path in sample}
    not_from_home = not any(home.joinpath(*top).is_dir() for top in tops)
    for base in outside:
        leads_home = all(path.is_relative_to(home) for path in held(base))
        if leads_home or (not_from_home and _starts_from_a_root(file)):
            return base
    # MSP-Podcast keeps Audios beside Labels.
    owners = [home, home.parent] if home.name.lower() == "labels" else [home]
    for base in (owner / name for owner in owners for name in _AUDIO_FOLDERS):
        if held(base):
            return base
    if not outside:
        return home
    if len(held(working)) == len(sample) and not_from_home:
        logger.warning("%s: its paths start from the working folder, %s", file, working)
        return working
    raise InputError(
        f"{file}: its recordings are not in {home}. {outside[0]} has files of the same names; "
        "if they are the right ones, move the manifest there or make its paths absolute"
    )


def _starts_from_a_root(file: Path) -> bool:
    """The lists of Kaldi and EmoBox lie deep in a project, and their paths start from its top."""
    if file.suffix.lower() in _JSON_SUFFIXES:
        return '"emo"' in read_text(file)
    return file.name == KALDI_LIST


def _locate_recordings(name: str, lines: list[Line], base: Path, semicolons: bool) -> list[Row]:
    """Make each path absolute, and add its times."""
    if pathless := [where for where, row in lines if row["path"] is None]:
        raise InputError(f"{pathless[0]}: has no path")
    located: list[Line] = []
    for where, row in lines:
        part = split_segment(str(row["path"]))
        file = stored_path(base, part.file)
        if not Path(file).suffix and not os.path.exists(file):
            raise InputError(f"{where}: {row['path']!r} is not the name of a recording")
        located.append((where, row | {"path": segment_path(file, *part[1:])}))
    segments = read_segments(name, located, semicolons)
    return [
        row | {"path": segment_path(*part)} for (_, row), part in zip(lines, segments, strict=True)
    ]
