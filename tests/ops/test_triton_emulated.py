"""The Triton kernels and their launchers, run on CPU tensors by Triton's interpreter."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastser.diagnostics.catalog import CASES
from fastser.diagnostics.equivalence import ALL_FLOATS, assert_equivalent
from tests.ops.strategies import center_loss_cases, gated_fusion_cases

pytestmark = [
    pytest.mark.emulated,
    pytest.mark.usefixtures("triton_interpreter"),
    pytest.mark.filterwarnings("ignore:overflow encountered in exp"),
]

TRITON_CASES = [case for case in CASES if "triton" in case.backends]


@pytest.mark.parametrize(
    ("case", "dtype"), [(case, dtype) for case in TRITON_CASES for dtype in case.dtypes], ids=str
)
def test_kernel_matches_float64(case, dtype):
    assert_equivalent(case, "triton", "cpu", dtype, strided=dtype == torch.float16)


@pytest.mark.parametrize("case", [c for c in TRITON_CASES if c.op == "gated fusion"], ids=str)
def test_fused_float32_product(case, set_float32_products):
    """TF32 selects the fused product, which the interpreter then computes in full float32."""
    set_float32_products("tf32")
    assert_equivalent(case, "triton", "cpu", torch.float32)


@settings(max_examples=12)
@given(gated_fusion_cases | center_loss_cases, st.sampled_from(ALL_FLOATS[:2]))
def test_any_shape(case, dtype):
    assert_equivalent(case, "triton", "cpu", dtype)
