"""Find the files of a folder of recordings."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from fastser.errors import InputError

# The last three cannot be decoded. They are listed so that they are reported and not overlooked.
_AUDIO_SUFFIXES = frozenset(
    {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc", ".au", ".caf"}
    | {".sph", ".w64", ".m4a", ".aac", ".wma"}
)


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in _AUDIO_SUFFIXES


def list_files(folder: Path) -> list[Path]:
    """List a folder's files at any depth, sorted, without hidden ones or macOS's archive litter."""
    files: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        real = Path(parent).resolve()
        if real in visited:  # A link back into the tree.
            folders.clear()
            continue
        visited.add(real)
        folders[:] = _visible(folders)
        files += [Path(parent, name) for name in _visible(names)]
    return files


def list_audio(folder: Path, files: Iterable[Path] | None = None) -> list[Path]:
    """List a folder's recordings, from its `files` if these have been listed already."""
    if recordings := [file for file in files or list_files(folder) if is_audio(file)]:
        return recordings
    raise InputError(f"{folder}: holds no audio files")


def _visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith(".") and name != "__MACOSX")


def _refuse(error: OSError) -> NoReturn:
    raise InputError(f"{error.filename}: {str(error.strerror).lower()}")
