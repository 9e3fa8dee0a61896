"""The back ends, and which one the user asks for. This does not import torch."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fastser.errors import InputError


class Backend(NamedTuple):
    device: str
    folder: str


# Each is named after the package that it needs.
KERNEL_BACKENDS = {
    "numba": Backend(device="cpu", folder="numba"),
    "triton": Backend(device="cuda", folder="triton"),
    "cupy": Backend(device="cuda", folder="cuda"),
}
BACKENDS = ("auto", "reference", *KERNEL_BACKENDS)


class _Request(threading.local):
    def __init__(self) -> None:
        self.backend: str | None = None


_request = _Request()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run this thread's ops on one back end: "reference", "numba", "triton", "cupy" or "auto".

    `FASTSER_BACKEND` does the same for a whole process. An op raises `BackendError` if the back
    end cannot run its input. One that has no kernel there, as the spectrogram has none in Triton,
    chooses as usual.
    """
    _check_name(name, "use_backend")
    previous, _request.backend = _request.backend, name
    try:
        yield
    finally:
        _request.backend = previous


def requested_backend() -> str:
    """The back end that `use_backend` or `FASTSER_BACKEND` asks for, or "auto"."""
    if _request.backend is not None:
        return _request.backend
    name = os.environ.get("FASTSER_BACKEND") or "auto"
    _check_name(name, "FASTSER_BACKEND")
    return name


def _check_name(name: str, source: str) -> None:
    if name not in BACKENDS:
        raise InputError(f"{source}: unknown back end {name!r}; choose from {', '.join(BACKENDS)}")
