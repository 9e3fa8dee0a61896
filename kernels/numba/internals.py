"""The private names of Numba that kernels need. A test of each fails if Numba changes it."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

__all__ = ["NO_REFERENCE_COUNTS", "allocate", "cache_on_disk", "cgutils", "floats_at"]

NO_REFERENCE_COUNTS = {"_nrt": False}  # An option of `numba.njit`.


def cache_on_disk(dispatcher: Any, depends_on: Callable[[], tuple[object, ...]]) -> None:
    """`cache=True`, with more in the key. Raises `RuntimeError` if no folder is writable."""

    class Cache(FunctionCache):
        def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
            return *super()._index_key(signature, codegen), *depends_on()

    dispatcher._cache = Cache(dispatcher.py_func)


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
