"""Listen once to every clip of a table: find broken, silent and repeated recordings.

What is found travels in the table's columns, so that no later step has to listen again.
"""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import msgspec
import numpy as np
import pandas as pd

from fastser.data.audio import SAMPLE_RATE, Recordings, split_segment
from fastser.data.cache import process_cached
from fastser.data.columns import LABEL_COLUMNS
from fastser.data.copies import near_copies, sketch
from fastser.data.decoding import report_problems
from fastser.data.files import fidelity
from fastser.data.recording import Recording, as_recordings
from fastser.errors import InputError
from fastser.ops.blas import serial_blas
from fastser.provenance import code_digests, digest, package_versions

SHORTEST_SECONDS = 0.1  # Enough for every method and extractor.
_COPIES_NAMED = 5

logger = logging.getLogger(__name__)


class Findings(msgspec.Struct):
    """What a clip's samples tell. Each field is a column; a broken clip has the defaults."""

    seconds: float = 0.0
    sound: str | None = None  # The SHA-256 of the decoded samples.
    sketch: bytes | None = None  # What `near_copies` knows the clip by.


def listen(recordings: Recordings) -> pd.DataFrame:
    """Return a row per clip: its path, `Findings`, whether it is silent, and any problem."""
    listed = as_recordings(recordings)
    with serial_blas():
        clips = dict(process_cached(_examine, listed, _cache_name(), "Checking audio"))
    rows = []
    for _, clip in sorted(clips.items()):
        found = msgspec.msgpack.decode(clip.result, type=Findings) if clip.result else Findings()
        rows.append([clip.path, *msgspec.structs.astuple(found), clip.silent, clip.problem])
    # As objects, since pandas' own strings cannot hold every file name.
    columns = ["path", *Findings.__struct_fields__, "silent", "problem"]
    return pd.DataFrame(rows, columns=columns, dtype=object).astype(
        {"seconds": float, "silent": bool}
    )


def audit(table: pd.DataFrame) -> pd.DataFrame:
    """Add `listen`'s columns, if missing, and copy_of: the clip that stands for the same sound."""
    if "sound" not in table:
        table = table.assign(**listen(table).set_axis(table.index))
    paths = list(table["path"])
    copy_of = [None if kept == row else paths[kept] for row, kept in enumerate(_originals(table))]
    return table.assign(copy_of=pd.Series(copy_of, table.index, dtype=object))


def label_conflicts(audited: pd.DataFrame, classes: Sequence[str] = ()) -> dict[str, str]:
    """Describe each sound whose copies differ in their labels, by the path that stands for it."""
    labels = audited[[name for name in ("label", *LABEL_COLUMNS) if name in audited]]
    if classes:
        labels = labels.assign(label=[classes[label] for label in labels["label"]])
    sounds = defaultdict(list)
    for row, (path, original) in enumerate(zip(audited["path"], audited["copy_of"], strict=True)):
        sounds[original or path].append(row)
    conflicts = {}
    for original, rows in sounds.items():
        for _, names in labels.iloc[rows].items() if len(rows) > 1 else []:
            if names.nunique() > 1:
                pairs = zip(audited["path"].iloc[rows], names.fillna("unlabelled"), strict=True)
                conflicts[original] = ", but ".join(f"{path} is {name}" for path, name in pairs)
    return conflicts


def open_clips(*tables: pd.DataFrame, skip_broken: bool = False) -> list[pd.DataFrame]:
    """Start a run on these tables: give them the column `recording`, within one memory budget."""
    paths = [path for each in tables if "recording" not in each for path in each["path"]]
    recordings = iter(as_recordings(paths, keep=True))
    opened = [
        each
        if "recording" in each
        else each.assign(recording=[next(recordings) for _ in each.index])
        for each in tables
    ]
    return [_without_broken(audit(each)) for each in opened] if skip_broken else opened


def distinct_clips(*tables: pd.DataFrame, classes: Sequence[str] = ()) -> list[pd.DataFrame]:
    """Audit the tables and keep one clip of each sound in each, so no copy straddles a split.

    A sound whose copies differ in their labels is left out, and named with those `classes`.

    Raises one error that lists every recording that cannot be used.
    """
    audited = [audit(table) for table in tables]
    report_problems([clip for table in audited for clip in table.itertuples()])
    return [_without_copies(table, classes) for table in audited]


def usable_recordings(recordings: Recordings, keep: bool = False) -> list[Recording]:
    """Leave out the recordings that cannot be used, and name each in a warning."""
    listed = as_recordings(recordings, keep)
    return [each for each, usable in zip(listed, _usable(listen(listed)), strict=True) if usable]


def usable_clips(table: pd.DataFrame) -> pd.DataFrame:
    """Like `usable_recordings`, for a table from `load_corpus`. No corpus may be lost whole."""
    return _without_broken(table, listen(table))


@cache
def _cache_name() -> str:
    return f"audit/{digest(package_versions(), code_digests(_examine))}"


def _examine(waveforms: list[np.ndarray]) -> Iterator[bytes]:
    for waveform in waveforms:
        seconds = len(waveform) / SAMPLE_RATE
        if seconds < SHORTEST_SECONDS:
            raise InputError(f"too short: {seconds:.4f} s, and the minimum is {SHORTEST_SECONDS} s")
        sound = hashlib.sha256(waveform.data).hexdigest()
        yield msgspec.msgpack.encode(Findings(seconds, sound, sketch(waveform)))


def _originals(heard: pd.DataFrame) -> list[int]:
    """For each row, the row that stands for its sound: the first in the most faithful format."""
    first: dict[str, int] = {}
    rows = [first.setdefault(sound, n) if sound else n for n, sound in enumerate(heard["sound"])]
    distinct = sorted(set(rows))
    paths, sketches = list(heard["path"]), list(heard["sketch"])
    pairs = [(distinct[a], distinct[b]) for a, b in near_copies([sketches[n] for n in distinct])]
    if not pairs:
        return rows
    from scipy.cluster.hierarchy import DisjointSet

    sounds = DisjointSet(distinct)
    for pair in pairs:
        sounds.merge(*pair)
    best: dict[int, int] = {}
    for copies in sounds.subsets():
        kept = min(copies, key=lambda row: (-fidelity(split_segment(paths[row]).file), row))
        best |= dict.fromkeys(copies, kept)
    return [best[row] for row in rows]


def _usable(heard: pd.DataFrame) -> np.ndarray:
    if problems := list(heard["problem"].dropna()):
        lines = "\n  ".join(problems)
        logger.warning("Skipped %d of %d recordings:\n  %s", len(problems), len(heard), lines)
    if len(problems) == len(heard):
        raise InputError("no usable recording is left")
    return heard["problem"].isna().to_numpy()


def _without_broken(table: pd.DataFrame, heard: pd.DataFrame | None = None) -> pd.DataFrame:
    kept = table[_usable(table if heard is None else heard)]
    if lost := set(table["corpus"]) - set(kept["corpus"]):
        raise InputError(f"no usable recording is left in {', '.join(sorted(lost))}")
    return kept.reset_index(drop=True)


def _without_copies(audited: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    conflicts = label_conflicts(audited, classes if "label" in audited else ())
    _report_left_out("clip(s) whose copies have conflicting labels", list(conflicts.values()))
    agreed = audited[~audited["copy_of"].fillna(audited["path"]).isin(conflicts)]
    copies = agreed.dropna(subset="copy_of").itertuples()
    _report_left_out("duplicate clip(s)", [f"{c.path} repeats {c.copy_of}" for c in copies])
    return agreed[agreed["copy_of"].isna()].reset_index(drop=True)


def _report_left_out(what: str, lines: list[str]) -> None:
    if lines:
        more = ["`fastser corpus` lists them all"] if len(lines) > _COPIES_NAMED else []
        shown = "\n  ".join(lines[:_COPIES_NAMED] + more)
        logger.warning("Left out %d %s:\n  %s", len(lines), what, shown)
