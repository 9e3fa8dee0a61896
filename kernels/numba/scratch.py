"""`np.empty` and `np.zeros` for kernels, whose arrays start on a cache line.

Numba's own align to 32 bytes, where every 64-byte vector straddles two lines, and they take a tenth
of a second to compile for each new rank and type.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from fastser.kernels.numba.internals import allocate, cgutils

_CACHE_LINE = 64


def _allocator(clear: bool) -> Any:
    @intrinsic
    def new(_: Any, shape: Any, dtype: Any) -> Any:
        """`shape` is a size or a tuple of sizes, none of them negative."""
        is_tuple = isinstance(shape, types.BaseTuple)
        kinds = list(shape) if is_tuple else [shape]
        array_type = types.Array(dtype.dtype, len(kinds), "C")

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            given = cgutils.unpack_tuple(builder, args[0]) if is_tuple else args[:1]
            sizes = [context.cast(builder, *p, types.intp) for p in zip(given, kinds, strict=True)]
            array = allocate(context, builder, array_type, sizes, _CACHE_LINE)
            if clear:
                cgutils.memset(builder, array.data, builder.mul(array.nitems, array.itemsize), 0)
            return array._getvalue()

        return array_type(shape, dtype), generate

    return new


empty, zeros = _allocator(clear=False), _allocator(clear=True)
