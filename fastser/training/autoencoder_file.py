"""A pretrained autoencoder on disk: one safetensors file in a folder, and nothing that runs."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from fastser.errors import InputError
from fastser.models import Autoencoder
from fastser.training.array_file import ArrayFile

FILE = "autoencoder.safetensors"

_FORMAT = "fastser-autoencoder"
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
    ArrayFile(folder / FILE, _FORMAT).write(arrays, {name: str(f) for name, f in facts.items()})


def read_autoencoder(folder: Path) -> Pretrained:
    """Read what `fastser pretrain` saved, or say whether it is missing, foreign or damaged."""
    file = folder / FILE
    if not file.is_file():
        raise InputError(f"{folder}: holds no {FILE}, which `fastser pretrain` writes")
    arrays, header = ArrayFile(file, _FORMAT).read()
    sounds = {row.tobytes().hex() for row in arrays.pop(_SOUNDS)}
    return Pretrained(arrays, sounds, header["checksum"])


def load_autoencoder(autoencoder: Autoencoder, folder: Path) -> None:
    weights = read_autoencoder(folder).weights
    autoencoder.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
