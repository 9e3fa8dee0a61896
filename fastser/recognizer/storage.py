"""A saved model: a folder with `model.json` and one safetensors file, and nothing that runs.

The arrays' file is named after its checksum and written first. Replacing `model.json` is therefore
the one step that turns a folder from the old model into the new one.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from fastser.array_file import ArrayFile
from fastser.errors import InputError
from fastser.methods.method import SPECTROGRAM, is_network
from fastser.storage import atomic_file, occupied, output_folder

FORMAT = "fastser-model"
FORMAT_VERSION = 2
BUILTIN = Path(__file__).with_name("builtin")
_DESCRIPTION = "model.json"


class Description(msgspec.Struct, kw_only=True):
    """What `model.json` says of a model."""

    fastser_version: str
    method: str
    task: str
    classes: Annotated[list[str], msgspec.Meta(min_length=2)]
    seed: int
    settings: dict[str, Any]
    summary: dict[str, Any]
    state: dict[str, Any]
    gain: float = 1.0
    mix: list[Annotated[float, msgspec.Meta(gt=0)]] | None = None


class _Contents(Description, kw_only=True):
    arrays: Annotated[str, msgspec.Meta(pattern=r"^arrays-[0-9a-f]{16}\.safetensors$")]


def is_builtin(folder: str | os.PathLike[str]) -> bool:
    """A user's own model of that name comes first."""
    return os.fspath(folder) == BUILTIN.name and not Path(folder, _DESCRIPTION).exists()


@contextmanager
def model_destination(folder: Path, overwrite: bool) -> Iterator[str | None]:
    """Hold a folder to save to. Yields the arrays' file of the model that `overwrite` replaces."""
    with output_folder(folder):
        taken = (folder / _DESCRIPTION).exists()
        if taken and not overwrite:
            raise occupied(folder, "a model")
        yield _read_contents(folder).arrays if taken else None


def write_model(
    folder: Path, description: Description, arrays: dict[str, np.ndarray], overwrite: bool
) -> None:
    """Save a model. If this is interrupted, the folder still holds what it held before."""
    with model_destination(folder, overwrite) as replaced:
        name = ArrayFile.create_in(folder, arrays).path.name
        contents = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            **msgspec.structs.asdict(description),
            "arrays": name,
        }
        with atomic_file(folder / _DESCRIPTION) as draft:
            draft.write_text(json.dumps(contents, indent=2) + "\n", encoding="utf-8")
        if replaced and replaced != name:
            (folder / replaced).unlink(missing_ok=True)


def read_model(folder: Path) -> tuple[Description, dict[str, np.ndarray]]:
    """Load a model, or say whether it is missing, foreign, newer or damaged."""
    contents = _read_contents(folder)
    file = folder / contents.arrays
    if not file.is_file():
        raise InputError(f"{file}: is missing; copy the model's whole folder")
    return contents, ArrayFile(file).read()[0]


def _read_contents(folder: Path) -> _Contents:
    file = folder / _DESCRIPTION
    if not file.is_file():
        raise InputError(f"{folder}: not a fastser model, which is a folder with a {_DESCRIPTION}")
    try:
        contents = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: is truncated or damaged: not JSON ({error})") from None
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise InputError(f"{file}: was not written by fastser")
    if (version := contents.get("format_version")) not in (1, FORMAT_VERSION):
        raise InputError(
            f"{file}: has format version {version} and this fastser reads up to version "
            f"{FORMAT_VERSION}: load it with a newer fastser"
        )
    try:
        described = msgspec.convert(contents, _Contents)
    except msgspec.ValidationError as error:
        raise InputError(f"{file}: is damaged: {error}") from None
    if version == 1:  # What its models were trained with, before these became settings.
        own = {"target_weight": 1.0, "soften": 0.0} if described.method == "self-training" else {}
        own_input = {"features": SPECTROGRAM} if is_network(described.method) else {}
        described.settings = {"whole_clips": True, **own, **own_input, **described.settings}
    if described.method == "self-training":  # Earlier models of either format do not record it.
        described.settings.setdefault("full_size", 0)
    return described
