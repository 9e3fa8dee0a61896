"""What training keeps on disk: unfinished runs and pretrained autoencoders, a file each."""

import dataclasses
import hashlib
import json
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from fastser.array_file import ArrayFile, Snapshot, checksum
from fastser.data.audit import listen
from fastser.data.pieces import Piece
from fastser.data.recording import Recording
from fastser.errors import InputError
from fastser.features.extractor import get_extractor
from fastser.methods.method import SPECTROGRAM, MethodSettings
from fastser.methods.network.dataset import Dataset
from fastser.methods.network.processes import current_processes
from fastser.models import Autoencoder
from fastser.provenance import changes

SECONDS_BETWEEN_WRITES = 30.0
AUTOENCODER_FILE = "autoencoder.safetensors"

_ADVICE = ". To start afresh, delete it or choose another folder"
_DIGITS = 16
_AUTOENCODER = "fastser-autoencoder"
_SOUNDS = "heard_sounds"

logger = logging.getLogger(__name__)


class Resumable(Protocol):
    @property
    def step(self) -> int: ...

    def snapshot(self) -> Snapshot: ...

    def restore(self, snapshot: Snapshot) -> None: ...


class Checkpoint:
    """One run's file. It is read, replaced or removed only if it belongs to that run.

    Args:
        identity: All that decides the run's result, as JSON values under names that users know.
    """

    def __init__(self, file: Path, identity: Mapping[str, Any]) -> None:
        self.file = file
        self._stored = ArrayFile(file, "fastser-checkpoint", _ADVICE)
        self._identity = dict(identity)
        self._written_at = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._written_at >= SECONDS_BETWEEN_WRITES

    def read(self) -> Snapshot | None:
        """Return what was last written, if anything was."""
        if not self.file.exists():
            return None
        self._require_own()
        arrays, header = self._stored.read()
        return Snapshot(json.loads(header["values"]), arrays)

    def write(self, snapshot: Snapshot) -> None:
        """Replace the file in one step, or leave it as it was."""
        self._require_own()
        header = {"identity": json.dumps(self._identity), "values": json.dumps(snapshot.values)}
        self._stored.write(snapshot.arrays, header)
        self._written_at = time.monotonic()

    def discard(self) -> None:
        try:
            self._require_own()
        except InputError:
            return  # Another run has taken the name since.
        self.file.unlink(missing_ok=True)

    def saved_identity(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._stored.header()["identity"]))
        except (json.JSONDecodeError, KeyError) as error:
            raise self._stored.refusal(f"is truncated or damaged ({error})") from None

    def _require_own(self) -> None:
        if not self.file.exists():
            return
        # Release 0.1.0 knew no other way.
        saved = {"whole_clips": True, "features": SPECTROGRAM} | self.saved_identity()
        if found := changes({name: saved.get(name) for name in self._identity}, self._identity):
            raise self._stored.refusal(f"is the checkpoint of another run ({'; '.join(found)})")


class Checkpoints:
    """A folder with a file for each run of one fit; selecting settings takes several runs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._runs: list[Checkpoint] = []

    @property
    def hold_whole_clips(self) -> bool:
        """Whether the folder holds a run that was begun on whole clips."""
        first = Checkpoint(self.folder / "checkpoint-1.safetensors", {})
        return first.file.exists() and first.saved_identity().get("whole_clips", True)

    def next_run(self, identity: Mapping[str, Any]) -> Checkpoint:
        """Runs are numbered, since the same fit starts them in the same order."""
        file = self.folder / f"checkpoint-{len(self._runs) + 1}.safetensors"
        self._runs.append(Checkpoint(file, identity))
        return self._runs[-1]

    def discard(self) -> None:
        """Remove this fit's files, and nothing else."""
        while self._runs:
            self._runs.pop().discard()


def resume(checkpoint: Checkpoint | None, state: Resumable) -> None:
    """Take a new run to where its checkpoint was written, if one was. The leader holds it."""
    snapshot = current_processes().from_leader(checkpoint.read() if checkpoint else None)
    if snapshot is not None:
        state.restore(snapshot)
        logger.warning("Resuming from a checkpoint at step %d", state.step)


def save_if_due(checkpoint: Checkpoint | None, state: Resumable, finished: bool = False) -> None:
    """Write the checkpoint if it has grown old, or if the run has `finished`."""
    if checkpoint and (finished or checkpoint.due):
        checkpoint.write(state.snapshot())


def identify_run(method: str, settings: MethodSettings, data: Dataset, seed: int) -> dict[str, Any]:
    """What makes a run the same run. Files count by their content, so a corpus may move."""
    labels = {"training": data.labels, "validation": data.validation_labels, **data.domains}
    identity = dataclasses.asdict(settings) | {
        "method": method,
        "seed": seed,
        "the audio's checksum": _audio_checksum(data.paths)[:_DIGITS],
        "the labels' checksum": checksum(labels)[:_DIGITS],
    }
    if folder := getattr(settings, "autoencoder", ""):
        identity["autoencoder"] = read_autoencoder(Path(folder)).checksum[:_DIGITS]
    if (features := getattr(settings, "features", SPECTROGRAM)) != SPECTROGRAM:
        identity["features"] = get_extractor(features).fingerprint
    return identity


def _audio_checksum(clips: Sequence[Recording]) -> str:
    """A piece counts by its recording's sound, which the audit already knows, and by its making."""
    wholes = [clip.whole if isinstance(clip, Piece) else clip for clip in clips]
    distinct = list(dict.fromkeys(wholes))
    sounds = dict(zip(distinct, listen(distinct)["sound"], strict=True))
    total = hashlib.sha256()
    for clip, whole in zip(clips, wholes, strict=True):
        total.update(bytes.fromhex(sounds[whole]))
        if isinstance(clip, Piece):
            span = clip.span
            total.update(repr((*span[:3], span.telephone, clip.coded)).encode())
    return total.hexdigest()


def join_groups(groups: Mapping[str, Mapping[str, Tensor]]) -> dict[str, np.ndarray]:
    """Weights and optimisers' moments as a checkpoint's arrays, which are named `group/name`."""
    return {
        f"{group}/{name}": tensor.cpu().contiguous().numpy()
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
    }


def take_group(arrays: Mapping[str, np.ndarray], group: str) -> dict[str, Tensor]:
    return {
        name.removeprefix(f"{group}/"): torch.tensor(array)
        for name, array in arrays.items()
        if name.startswith(f"{group}/")
    }


def moments_of(optimizer: Optimizer) -> dict[str, Tensor]:
    return {
        f"{index}/{name}": moment
        for index, moments in optimizer.state_dict()["state"].items()
        for name, moment in moments.items()
    }


def load_moments(optimizer: Optimizer, moments: Mapping[str, Tensor]) -> None:
    saved = optimizer.state_dict()
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    for key, moment in moments.items():
        index, name = key.split("/")
        if moment.ndim:  # Laid out like its weight again, as the layout can decide the rounding.
            moment = torch.empty_like(weights[int(index)]).copy_(moment)
        saved["state"].setdefault(int(index), {})[name] = moment
    optimizer.load_state_dict(saved)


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
    header = {name: str(fact) for name, fact in facts.items()}
    ArrayFile(folder / AUTOENCODER_FILE, _AUTOENCODER).write(arrays, header)


def read_autoencoder(folder: Path) -> Pretrained:
    """Read what `fastser pretrain` saved, or say whether it is missing, foreign or damaged."""
    file = folder / AUTOENCODER_FILE
    if not file.is_file():
        raise InputError(f"{folder}: holds no {AUTOENCODER_FILE}, which `fastser pretrain` writes")
    arrays, header = ArrayFile(file, _AUTOENCODER).read()
    sounds = {row.tobytes().hex() for row in arrays.pop(_SOUNDS)}
    return Pretrained(arrays, sounds, header["checksum"])


def load_autoencoder(autoencoder: Autoencoder, folder: Path) -> None:
    weights = read_autoencoder(folder).weights
    autoencoder.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
