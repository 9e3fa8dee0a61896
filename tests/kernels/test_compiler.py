"""Numba's compiler as the kernels use it. These fail if Numba changes a private name in it."""

import gc
import pickle

import numba
import numpy as np
import pytest

from fastser.kernels.numba import scratch
from fastser.kernels.numba.compiler import Kernel, Part


def halve(value):
    if value % 2:
        raise ValueError("odd")
    return value // 2


@pytest.mark.parametrize("kind", [Part, Kernel])
def test_an_inner_function_has_machine_code_only_in_its_caller(kind):
    inner = kind(halve, {}, {})
    outer = Kernel(lambda value: inner(value) + 1, {}, {})
    assert outer(6) == 4
    with pytest.raises(ValueError, match="odd"):
        outer(5)
    (part,) = numba.typeof(inner).dispatcher.overloads.values()
    assert not part.library.get_pointer_to_function(part.fndesc.llvm_func_name)
    assert "alloca" in outer.inspect_llvm(outer.signatures[0]).partition("optnone")[2]


def test_python_can_call_a_kernel_but_not_a_part():
    assert pickle.loads(pickle.dumps(Kernel(halve, {}, {})))(6) == 3
    with pytest.raises(TypeError, match="only a kernel can call halve"):
        Part(halve, {}, {})(6)


@pytest.mark.parametrize("collecting", [False, True])
def test_a_failed_compilation_leaves_the_collector_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            Kernel(halve, {}, {})(None)
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


def test_scratch_arrays_are_numpys_but_start_on_a_cache_line():
    @numba.njit
    def allocate(like, size):
        scratch.empty((size, 3, 5), like.dtype)[:] = 7  # Memory for `zeros` to meet again.
        return scratch.zeros((size, 3, 5), like.dtype), scratch.zeros(size, np.int64)

    like = np.empty(0, np.float32)
    for size in range(1, 9):
        expected = np.zeros((size, 3, 5), np.float32), np.zeros(size, np.int64)
        for ours, theirs in zip(allocate(like, size), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)
            assert (ours.dtype, ours.strides) == (theirs.dtype, theirs.strides)
            assert ours.ctypes.data % 64 == 0
    with pytest.raises(MemoryError):
        allocate(like, 2**55)
