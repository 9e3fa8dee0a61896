"""The two decorators that every CPU kernel is written with."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba

from fastser.kernels.numba.compiler import Kernel, Part
from fastser.kernels.numba.internals import NO_REFERENCE_COUNTS, REFERENCE_COUNTS, cache_on_disk
from fastser.kernels.numba.simd import LANES
from fastser.kernels.numba.team import launcher

# Sums may be reordered and products fused, but NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first call, release the GIL, and keep the machine code on disk."""
    return _cached(Kernel(function, {}, _OPTIONS | options), function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that melts into the kernels that call it. It cannot allocate."""
    # Reference counts would put an atomic instruction per array into the caller's hot loop.
    return Part(function, {}, _OPTIONS | NO_REFERENCE_COUNTS | {"forceinline": True})


@cache
def in_shares(serial: Kernel) -> Any:
    """The kernel's `team.launcher`, if it is annotated to return nothing; otherwise None."""
    if serial.py_func.__annotations__.get("return", Any) is not None:
        return None
    part = Part(serial.py_func, {}, REFERENCE_COUNTS | serial.targetoptions)
    # Python holds the arguments throughout, so the threads need not fight over their counts.
    return _cached(Kernel(launcher(part), {}, _OPTIONS | NO_REFERENCE_COUNTS), serial.py_func)


def _cached(dispatcher: Any, source: Callable[..., Any]) -> Any:
    def hidden_inputs() -> tuple[object, ...]:
        """Numba's own key misses a change to a helper in another file, and to the bounds checks."""
        digest = _source_digest(source.__module__)
        return dispatcher.__qualname__, digest, LANES, numba.config.BOUNDSCHECK, numba.__version__

    with suppress(RuntimeError):  # No writable cache folder: each process compiles for itself.
        cache_on_disk(dispatcher, hidden_inputs, filed_under=source)
    return dispatcher


@cache
def _source_digest(module_name: str) -> str:
    """A hash of a module and of the kernel modules that it imports from."""
    module = sys.modules[module_name]
    homes = {
        value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))
        for value in vars(module).values()
    }
    digest = hashlib.sha256(Path(str(module.__file__)).read_bytes())
    for home in sorted(homes - {module_name}):
        if home.startswith(f"{__package__}."):
            digest.update(_source_digest(home).encode())
    return digest.hexdigest()
