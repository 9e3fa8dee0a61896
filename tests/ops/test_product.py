import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import fastser
from fastser.ops import product
from fastser.ops.product import bfloat16_products, linear

LAYOUTS = {
    "rows": lambda matrix: matrix,
    "columns": lambda matrix: matrix.T.contiguous().T,
    "gaps": lambda matrix: torch.cat([matrix, matrix], 1)[:, : matrix.shape[1]],
    "repeated": lambda matrix: matrix[:1].expand_as(matrix),
}
SIZES = st.sampled_from([1, 2, 7, 40])
LAYOUT = st.sampled_from(list(LAYOUTS))


@pytest.fixture(autouse=True, scope="module")
def every_product_is_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(product, "SMALLEST_PRODUCT", 1)
        patch.setattr(product, "FEWEST_COLUMNS", 1)
        patch.setattr(product, "_mkl_holds_back", lambda: True)
        yield


def goes_to_kernel(*operands):
    return type(linear(*operands).grad_fn).__name__ == "_LinearBackward"


@given(SIZES, SIZES, SIZES, LAYOUT, LAYOUT, st.booleans(), st.sampled_from([1, 2, 3]))
def test_two_derivatives_match_torch(count, depth, width, rows_in, weight_in, biased, dimensions):
    torch.manual_seed(0)
    leaves = [torch.randn(size, depth, requires_grad=True) for size in (count, width)]
    leaves += [torch.randn(width, 2, requires_grad=True)] * biased

    def results(function):
        rows = LAYOUTS[rows_in](leaves[0])
        rows = (rows[0], rows, rows[:, None])[dimensions - 1]
        bias = leaves[2][:, 0] if biased else None
        output = function(rows, LAYOUTS[weight_in](leaves[1]), bias).mul_(0.1)
        assert output.is_contiguous()
        first = torch.autograd.grad(output.sin().sum(), leaves, create_graph=True)
        return output, first, torch.autograd.grad(sum(g.mean() for g in first), leaves)

    torch.testing.assert_close(results(linear), results(F.linear), rtol=1e-4, atol=1e-4)


@settings(max_examples=25)
@given(st.tuples(*[st.sampled_from([3, 50, 131, 523])] * 3), LAYOUT, LAYOUT, st.integers(1, 6))
def test_every_block_is_multiplied_however_the_threads_share_them(
    sizes, left_in, right_in, threads
):
    torch.manual_seed(0)
    count, depth, width = sizes
    # Small integers, whose sums are exact in any order.
    rows = LAYOUTS[left_in](torch.randint(-9, 10, (count, depth)).float())
    weight = LAYOUTS[right_in](torch.randint(-9, 10, (width, depth)).float())
    bias = torch.randint(-9, 10, (width,)).float()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastser.kernels.numba.product.thread_count", lambda: threads)
        assert torch.equal(linear(rows, weight, bias), F.linear(rows, weight, bias))


@settings(max_examples=25)
@given(st.tuples(*[st.sampled_from([3, 50, 131, 523])] * 3), LAYOUT, LAYOUT)
def test_bfloat16_products_round_each_operand_and_nothing_else(sizes, left_in, right_in):
    torch.manual_seed(0)
    count, depth, width = sizes
    rows, weight = (
        LAYOUTS[left_in](torch.randn(count, depth)),
        LAYOUTS[right_in](torch.randn(width, depth)),
    )
    leaves, upstream = [rows.requires_grad_(), weight.requires_grad_()], torch.randn(count, width)
    bias = torch.randn(width)
    with bfloat16_products():
        output = linear(rows, weight, bias)
    # With gradients on, no product is left to the kernel for a few rows, which does not round.
    found = output, *torch.autograd.grad(output, leaves, upstream, create_graph=True)
    x, w, g = (operand.bfloat16().double() for operand in (rows, weight, upstream))
    expected = x @ w.T + bias, g @ w, g.T @ x
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-4, check_dtype=False)


def test_bfloat16_products_keep_every_nan():
    rows = torch.tensor([[2**31 - 1], [-1], [0x7F800001]], dtype=torch.int32).view(torch.float32)
    with bfloat16_products():
        assert linear(rows, torch.ones(2, 1, requires_grad=True)).isnan().all()


def test_a_long_sum_is_as_exact_as_torchs():
    torch.manual_seed(0)
    rows, weight = torch.randn(200, 3000), torch.randn(100, 3000)
    exact = F.linear(rows.double(), weight.double())
    ours, torchs = ((f(rows, weight) - exact).std() for f in (linear, F.linear))
    assert ours < 2 * torchs


def test_torch_keeps_what_the_kernel_does_not_cover(monkeypatch):
    rows, weight = torch.randn(3, 4), torch.randn(5, 4, requires_grad=True)
    assert goes_to_kernel(rows, weight)
    assert not goes_to_kernel(rows.double(), weight.double())
    assert not goes_to_kernel(rows.to_sparse(), weight)
    assert not goes_to_kernel(rows, weight, torch.ones(3, 5))
    for context in (torch.autocast("cpu"), fastser.use_backend("reference")):
        with context:
            assert not goes_to_kernel(rows, weight)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        linear(rows, weight.T)
    monkeypatch.setattr(product, "_mkl_holds_back", lambda: False)
    assert not goes_to_kernel(rows, weight)
