import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fastser import use_backend
from fastser.ops.int8 import Int8Linear


@given(st.integers(1, 40), st.integers(1, 150), st.integers(1, 150), st.booleans())
def test_the_kernel_matches_the_reference_on_rows_that_lie_on_their_levels(
    count, width, outputs, gelu
):
    """Elsewhere a value halfway between two levels could round either way."""
    torch.manual_seed(0)
    levels = torch.randint(0, 256, (count, width + 2)).float()
    levels[:, 0], levels[:, -1] = 0, 255
    rows = (levels - torch.randint(0, 256, (count, 1))) * torch.rand(count, 1) / 50
    layer = Int8Linear(torch.randn(outputs, width + 2) / 9, torch.randn(outputs), gelu)
    with use_backend("reference"):
        expected = layer(rows)
    torch.testing.assert_close(layer(rows), expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("backend", ["numba", "reference"])
def test_it_stays_near_the_exact_layer_and_no_row_affects_another(backend):
    torch.manual_seed(0)
    weight, bias = torch.randn(70, 200), torch.randn(70)
    rows = torch.randn(2, 3, 200) * torch.tensor([1e-3, 1, 1e3])[:, None]
    rows[1, 0], rows[1, 1, 7] = 0, torch.nan
    with use_backend(backend):
        found, alone = Int8Linear(weight, bias)(rows), Int8Linear(weight, bias)(rows[0, 1:2])
    exact = F.linear(rows, weight, bias)
    assert ((found - exact)[0].norm(dim=1) < 0.015 * exact[0].norm(dim=1)).all()
    torch.testing.assert_close((found[0, 1:2], found[1, 0]), (alone, bias), rtol=0, atol=1e-4)
    assert found[1, 1].isnan().all() and found[1, 2].isfinite().all()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_levels_do_not_saturate_in_any_block_of_rows(sign):
    rows = torch.arange(1.0, 501)[:, None].expand(-1, 3072)
    found = Int8Linear(torch.full((3, 3072), float(sign)), None)(rows)
    torch.testing.assert_close(found, 3072 * sign * rows[:, :3])
