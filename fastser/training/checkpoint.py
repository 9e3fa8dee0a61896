"""Unfinished runs on disk. Each is one safetensors file, whose header holds the JSON."""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from fastser.atomic import atomic_file
from fastser.errors import InputError

SECONDS_BETWEEN_WRITES = 30.0

_FORMAT = {"format": "fastser-checkpoint", "format_version": "1"}


class Snapshot(NamedTuple):
    values: dict[str, Any]
    arrays: dict[str, np.ndarray]


class Checkpoint:
    """One run's file. It is read, replaced or removed only if it belongs to that run.

    Args:
        identity: All that decides the run's result, as JSON values under names that users know.
    """

    def __init__(self, file: Path, identity: Mapping[str, Any]) -> None:
        self.file = file
        self._identity = dict(identity)
        self._written_at = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._written_at >= SECONDS_BETWEEN_WRITES

    def read(self) -> Snapshot | None:
        """Return what was last written, if anything was."""
        # A process that is killed as it writes leaves its draft behind.
        for draft in self.file.parent.glob(f".partial-*/{self.file.name}"):
            shutil.rmtree(draft.parent)
        if not self.file.exists():
            return None
        with self._opened() as stream:
            header = stream.metadata()
            arrays = {name: stream.get_tensor(name) for name in stream.keys()}  # noqa: SIM118
        if header.get("checksum") != checksum(arrays, header.get("values", "")):
            raise self._refusal("is damaged: its checksum does not match")
        return Snapshot(json.loads(header["values"]), arrays)

    def write(self, snapshot: Snapshot) -> None:
        """Replace the file in one step, or leave it as it was."""
        self._require_own()
        values = json.dumps(snapshot.values)
        header = {
            "identity": json.dumps(self._identity),
            "values": values,
            "checksum": checksum(snapshot.arrays, values),
        }
        try:
            with atomic_file(self.file) as draft:
                draft.write_bytes(safetensors.numpy.save(snapshot.arrays, header | _FORMAT))
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.file)) from error
        self._written_at = time.monotonic()

    def discard(self) -> None:
        try:
            self._require_own()
        except InputError:
            return  # Another run has taken the name since.
        self.file.unlink(missing_ok=True)

    def _require_own(self) -> None:
        if self.file.exists():
            with self._opened():
                pass

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with safetensors.safe_open(self.file, "numpy") as stream:
                header = stream.metadata() or {}
                if not _FORMAT.items() <= header.items():
                    raise self._refusal("was not written by fastser, or by a newer one")
                if changes := self._changes(json.loads(header["identity"])):
                    raise self._refusal(f"is the checkpoint of another run ({changes})")
                yield stream
        except (safetensors.SafetensorError, json.JSONDecodeError, KeyError) as error:
            raise self._refusal(f"is truncated or damaged ({error})") from None

    def _changes(self, saved: Mapping[str, Any]) -> str:
        return "; ".join(
            f"{name} was {saved.get(name)!r} and is now {value!r}"
            for name, value in self._identity.items()
            if saved.get(name) != value
        )

    def _refusal(self, problem: str) -> InputError:
        return InputError(
            f"{self.file}: {problem}. To start afresh, delete it or choose another folder"
        )


class Checkpoints:
    """A folder with a file for each run of one fit; selecting settings takes several runs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._runs: list[Checkpoint] = []

    def next_run(self, identity: Mapping[str, Any]) -> Checkpoint:
        """Runs are numbered, since the same fit starts them in the same order."""
        file = self.folder / f"checkpoint-{len(self._runs) + 1}.safetensors"
        self._runs.append(Checkpoint(file, identity))
        return self._runs[-1]

    def discard(self) -> None:
        """Remove this fit's files, and nothing else."""
        while self._runs:
            self._runs.pop().discard()


def holds_checkpoint(folder: Path) -> bool:
    return any(folder.glob("checkpoint-*.safetensors"))


def checksum(arrays: Mapping[str, np.ndarray], text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
