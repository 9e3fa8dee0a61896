import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fastser.ops.dropout import dropout


@given(st.sampled_from([3, 200]), st.floats(0, 1), st.booleans(), st.integers(0, 2**32))
def test_the_mask_and_the_next_draw_are_torchs(count, probability, transposed, seed):
    def results(function):
        torch.manual_seed(seed)
        rows = torch.randn(count, 70, requires_grad=True)
        output = function(rows.T if transposed else rows, probability)
        return output, torch.autograd.grad(output.sum(), rows), torch.rand(1)

    torch.testing.assert_close(results(dropout), results(F.dropout), rtol=0, atol=0)
