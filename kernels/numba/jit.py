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
from numba.core.caching import FunctionCache

from fastser.kernels.numba.simd import LANES

# Sums may be reordered and products fused, but NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first call, release the GIL, and keep the machine code on disk."""
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # No writable cache folder: each process compiles for itself.
        dispatcher._cache = _ImportAwareCache(function)
    return dispatcher


def inline(function: Callable[..., Any]) -> Any:
    """A helper that melts into the kernels that call it. It cannot allocate."""
    # Reference counts would put an atomic instruction per array into the caller's hot loop.
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**_OPTIONS, **wrappers, forceinline=True, _nrt=False)(function)


class _ImportAwareCache(FunctionCache):
    """Numba's own key misses a change to a helper in another file, and to the bounds checks."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        sources = _source_digest(self._py_func.__module__)
        return (*super()._index_key(signature, codegen), sources, LANES, numba.config.BOUNDSCHECK)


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
