"""A pretrained autoencoder on disk: one safetensors file in a folder, and nothing that runs."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
import torch

from fastser.atomic import atomic_file
from fastser.errors import InputError
from fastser.models import Autoencoder
from fastser.training.checkpoint import checksum

FILE = "autoencoder.safetensors"

_FORMAT = {"format": "fastser-autoencoder", "format_version": "1"}
_SOUNDS = "heard_sounds"


class Pretrained(NamedTuple):
    weights: dict[str, np.ndarray]
    sounds: set[str]  # The digest of each recording that it was trained on.
    checksum: str


def write_autoencoder(
    folder: Path, autoencoder: Autoencoder, sounds: Iterable[str], facts: Mapping[str, object]
) -> None:
    """Save the weights, the SHA-256 digests of what they learned from, and facts for a reader."""
    weights = autoencoder.state_dict()
    arrays = {name: weight.cpu().contiguous().numpy() for name, weight in weights.items()}
    arrays[_SOUNDS] = np.frombuffer(bytes.fromhex("".join(sounds)), np.uint8).reshape(-1, 32)
    header = {name: str(fact) for name, fact in facts.items()} | {"checksum": checksum(arrays)}
    with atomic_file(folder / FILE) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, header | _FORMAT))


def read_autoencoder(folder: Path) -> Pretrained:
    """Read what `fastser pretrain` saved, or say whether it is missing, foreign or damaged."""
    file = folder / FILE
    if not file.is_file():
        raise InputError(f"{folder}: holds no {FILE}, which `fastser pretrain` writes")
    try:
        with safetensors.safe_open(file, "numpy") as stream:
            header = stream.metadata() or {}
            if not _FORMAT.items() <= header.items():
                raise InputError(f"{file}: was not written by fastser, or by a newer one")
            arrays = {name: stream.get_tensor(name) for name in stream.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{file}: is truncated or damaged ({error})") from None
    if header.get("checksum") != checksum(arrays):
        raise InputError(f"{file}: is damaged: its checksum does not match")
    sounds = {row.tobytes().hex() for row in arrays.pop(_SOUNDS)}
    return Pretrained(arrays, sounds, header["checksum"])


def load_autoencoder(autoencoder: Autoencoder, folder: Path) -> None:
    weights = read_autoencoder(folder).weights
    autoencoder.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
