"""Every case of the catalog, on every back end and in every precision that it lists."""

import pytest
import torch

from fastser.diagnostics.catalog import CASES
from fastser.diagnostics.equivalence import assert_equivalent, evaluate
from fastser.ops.backends import KERNEL_BACKENDS

RUNS = [
    pytest.param(
        case,
        backend,
        KERNEL_BACKENDS[backend].device,
        dtype,
        id=f"{case}-{backend}-{dtype}",
        marks=[pytest.mark.gpu] if KERNEL_BACKENDS[backend].device == "cuda" else [],
    )
    for case in CASES
    for backend in case.backends
    for dtype in case.dtypes
]


@pytest.mark.parametrize("strided", [False, True], ids=["contiguous", "strided"])
@pytest.mark.parametrize(("case", "backend", "device", "dtype"), RUNS)
def test_kernel_matches_float64(case, backend, device, dtype, strided):
    assert_equivalent(case, backend, device, dtype, strided)


@pytest.mark.parametrize(("case", "backend", "device", "dtype"), RUNS)
def test_repeated_calls_give_equal_bits(case, backend, device, dtype):
    first, second = (evaluate(case, backend, device, dtype) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
