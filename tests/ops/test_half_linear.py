import pytest
import torch
import torch.nn.functional as F

from fastser import use_backend
from fastser.ops.half_linear import takes_half_linear
from fastser.ops.product import linear


@pytest.fixture
def operands(triton_device):
    torch.manual_seed(0)
    drawn = torch.randn(40, 24), torch.randn(8, 24) / 5, torch.randn(8)
    with use_backend("triton"), torch.autocast(triton_device, torch.float16, cache_enabled=False):
        yield [tensor.to(triton_device).requires_grad_() for tensor in drawn]


def test_float32_parameters_get_gradients_that_were_never_rounded(operands):
    rows, *parameters = operands
    output = linear(*operands)
    upstream = torch.randn_like(output)
    found = torch.autograd.grad(output, parameters, upstream)
    exact = upstream.double().T @ rows.half().double(), upstream.double().sum(0)
    torch.testing.assert_close(found, tuple(part.float() for part in exact), rtol=0, atol=1e-4)


def test_second_derivatives_are_torchs(operands):
    def penalty_gradients(layer):
        first = torch.autograd.grad(layer(*operands).tanh().mean(), operands, create_graph=True)
        return torch.autograd.grad(sum(part.square().sum() for part in first), operands)

    assert takes_half_linear(*operands)
    found, expected = map(penalty_gradients, (linear, F.linear))
    torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-4)


def test_a_wrong_shape_gets_torchs_error(operands):
    rows, weight, bias = operands
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        linear(rows[:, 1:], weight, bias)
