"""One table of clips from any kind of corpus."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from fastser.data.audio import split_segment
from fastser.data.files import is_audio, list_audio
from fastser.data.folders import Row, read_folder
from fastser.data.labels import canonical_emotion
from fastser.data.layouts import LAYOUTS
from fastser.data.manifest import MANIFEST_SUFFIXES, read_frame, read_manifest
from fastser.errors import InputError

Corpus: TypeAlias = str | os.PathLike[str] | pd.DataFrame

COLUMNS = ["path", "corpus", "speaker", "gender", "language", "elicitation", "emotion"]

_GENDERS = {"f": "female", "woman": "female", "m": "male", "man": "male"}


def load_corpus(path: Corpus, labelled: bool = True) -> pd.DataFrame:
    """Read a folder in a known layout, a folder per class, a manifest file or a DataFrame.

    Returns a row per clip with the text columns path, corpus, speaker, gender, language,
    elicitation and emotion; what is not known is missing. A speaker's name starts with the
    corpus's. With `labelled=False`, recordings without labels are accepted too. No audio is opened.
    """
    return load_corpora([path], labelled)


def load_corpora(corpora: Corpus | Iterable[Corpus], labelled: bool = True) -> pd.DataFrame:
    """Read one corpus or several into one table. Parts of a known corpus are joined."""
    listed = [corpora] if isinstance(corpora, str | os.PathLike | pd.DataFrame) else list(corpora)
    if not listed:
        raise InputError("no corpus was given")
    rows: list[Row] = []
    taken: set[str | None] = set()
    for corpus in listed:
        added = [_tidy(row, labelled) for row in _read(corpus, labelled)]
        if labelled and not any(row.get("emotion") for row in added):
            name = "the table" if isinstance(corpus, pd.DataFrame) else corpus
            raise InputError(f"{name}: holds no labels: it needs a column named emotion")
        names = {row["corpus"] for row in added} - {layout.name for layout in LAYOUTS}
        if labelled and (repeated := names & taken):
            raise InputError(f"two corpora are named {repeated.pop()!r}: rename one")
        taken |= names
        rows += added
    return pd.DataFrame(rows, columns=COLUMNS, dtype=object)


def load_unlabelled(recordings: Corpus | Iterable[Corpus]) -> pd.DataFrame:
    """Read corpora, folders of audio or single recordings, and drop any labels they have."""
    return load_corpora(recordings, labelled=False).drop(columns="emotion")


def list_recordings(paths: Iterable[Path]) -> list[str]:
    """Expand folders and manifests to all their recordings, whatever these are named."""
    recordings: list[str] = []
    for path in paths:
        if path.is_dir():
            recordings += map(str, list_audio(path))
        elif path.suffix.lower() in MANIFEST_SUFFIXES:
            recordings += list(load_corpus(path, labelled=False)["path"])
        else:
            recordings.append(str(path))
    return recordings


def _read(corpus: Corpus, labelled: bool) -> list[Row]:
    if isinstance(corpus, pd.DataFrame):
        return read_frame(corpus)
    # Unlike `resolve`, this keeps the name by which the user knows a linked folder.
    path = Path(os.path.abspath(corpus))  # noqa: PTH100
    if path.is_dir():
        return read_folder(path, labelled)
    if is_audio(Path(split_segment(path)[0])):
        if labelled:
            raise InputError(f"{corpus}: a corpus is a folder or a manifest, not one recording")
        return [{"path": str(path)}]
    if not path.exists():
        raise InputError(f"{corpus}: no such file or folder")
    return read_manifest(path)


def _tidy(row: Row, labelled: bool) -> Row:
    row = {
        column: _name(text) if text and column != "path" else text for column, text in row.items()
    }
    corpus = row.get("corpus") or ("source" if labelled else "target")
    tidy = dict.fromkeys(COLUMNS) | row | {"corpus": corpus}
    for column in ("gender", "language", "elicitation"):
        if value := row.get(column):
            tidy[column] = value.casefold()
    if gender := tidy.get("gender"):
        tidy["gender"] = _GENDERS.get(gender, gender)
    if speaker := row.get("speaker"):
        tidy["speaker"] = f"{corpus}/{speaker.removeprefix(f'{corpus}/')}"
    if emotion := row.get("emotion"):
        tidy["emotion"] = canonical_emotion(emotion)
    return tidy


def _name(text: str) -> str:
    """One spelling of each accent, or Zoë is two speakers; and no bytes that JSON refuses."""
    return unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())
