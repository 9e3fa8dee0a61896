"""The private names of Numba that kernels need. A test of each fails if Numba changes it."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba import types
from numba.core import callconv, cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

__all__ = [
    "NO_REFERENCE_COUNTS",
    "REFERENCE_COUNTS",
    "allocate",
    "awaits_caching",
    "cache_on_disk",
    "call_unchecked",
    "cgutils",
    "floats_at",
    "raise_again",
]

# Options of `numba.njit`. A function that has neither takes its first caller's.
REFERENCE_COUNTS, NO_REFERENCE_COUNTS = {"_nrt": True}, {"_nrt": False}


def cache_on_disk(
    dispatcher: Any, depends_on: Callable[[], tuple[object, ...]], filed_under: Any = None
) -> None:
    """`cache=True`, with more in the key. Raises `RuntimeError` if no folder is writable.

    A closure must be `filed_under` a plain function, since its own key differs in each process.
    """
    dispatcher._cache = _Cache(filed_under or dispatcher.py_func, depends_on)


def awaits_caching(dispatcher: Any) -> bool:
    """Whether its machine code will be kept on disk, and none is there yet."""
    cache = dispatcher._cache
    if not isinstance(cache, _Cache):
        return False
    return all(key[-1] != cache.depends_on() for key in cache.files._load_index())


class _Cache(FunctionCache):
    def __init__(self, function: Any, depends_on: Callable[[], tuple[object, ...]]) -> None:
        super().__init__(function)
        self.files: Any = self._cache_file  # type: ignore[has-type]
        self.depends_on = depends_on
        self._cache_file = SimpleNamespace(save=self._save, load=self._load, flush=self.files.flush)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return *super()._index_key(signature, codegen), self.depends_on()

    def _save(self, key: Any, code: Any) -> None:
        self.files.save(key, (key, code))

    def _load(self, key: Any) -> Any:
        """Numba reuses files' names, so while another process saves, one may hold other code."""
        stored = self.files.load(key)
        return stored[1] if stored and stored[0] == key else None


@intrinsic
def floats_at(_: Any, address: Any, length: Any) -> Any:
    """`numba.carray`, which a kernel without reference counts cannot call."""
    floats = types.float32[::1]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(floats)(context, builder)
        data, size = builder.inttoptr(args[0], array.data.type), args[1].type(4)
        populate_array(array, data, [args[1]], [size], size, meminfo=None)
        return array._getvalue()

    return floats(address, length), generate


def allocate(context: Any, builder: Any, array_type: Any, shape: list[Any], alignment: int) -> Any:
    """Code that makes an uninitialised C-contiguous array."""
    array = context.make_array(array_type)(context, builder)
    steps = [context.get_constant(types.intp, array_type.dtype.bitwidth // 8)]
    for size in reversed(shape):
        steps.insert(0, builder.mul(steps[0], size))
    memory = context.nrt.meminfo_alloc_aligned(builder, steps[0], alignment)
    data = builder.bitcast(context.nrt.meminfo_data(builder, memory), array.data.type)
    return populate_array(array, data, shape, steps[1:], steps[-1], memory)


def call_unchecked(context: Any, builder: Any, compiled: Any, args: list[Any]) -> Any:
    """Code that calls a compiled function. Its status has `is_error`, `code` and `excinfoptr`."""
    context.add_linking_libs([compiled.library])
    return context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, args)[0]


def raise_again(context: Any, builder: Any, code: Any, exception: Any) -> None:
    """Code that raises the error of such a status."""
    status = SimpleNamespace(
        code=code, excinfoptr=builder.bitcast(exception, callconv.excinfo_ptr_t)
    )
    context.call_conv.return_status_propagate(builder, status)
