"""Checks on an output folder, made before the work whose result goes there."""

import os
from pathlib import Path

from fastser.errors import InputError


def require_writable(folder: Path) -> None:
    """Raise now, before hours of work, if `folder` can be neither made nor written to."""
    nearest = next(place for place in [folder, *folder.absolute().parents] if place.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest}: is a file, and the output needs a folder")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest}: is not writable")


def occupied(folder: Path, content: str) -> InputError:
    """The error for a folder whose `content` would be lost without `overwrite`."""
    return InputError(
        f"{folder}: already holds {content}. Choose another folder, or replace it with "
        "--overwrite (overwrite=True in Python)"
    )
