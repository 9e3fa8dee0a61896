import pytest
import torch
from torch import nn

from fastser import InputError
from fastser.nn import GradientReversal
from fastser.reference.gradient_reversal import reverse_gradient


def test_only_what_lies_before_it_is_reversed():
    encoder, head, x = nn.Linear(3, 3), nn.Linear(3, 2), torch.randn(4, 3)
    weights = encoder.weight, head.weight
    plain = torch.autograd.grad(head(encoder(x)).square().sum(), weights)
    reversed_ = torch.autograd.grad(head(GradientReversal(0.3)(encoder(x))).square().sum(), weights)
    torch.testing.assert_close(reversed_, (-0.3 * plain[0], plain[1]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_matches_the_reference_after_a_cast_to_half(dtype):
    x = torch.tensor([1.5, -torch.inf, 0.1], dtype=dtype, requires_grad=True)
    ours, plain = GradientReversal(0.3).half()(x), reverse_gradient(x, 0.3)
    assert torch.equal(ours, x)
    assert torch.equal(plain, x)
    gradients = [torch.autograd.grad(y[::2].sum(), x)[0] for y in (ours, plain)]
    assert torch.equal(*gradients)


def test_a_pass_keeps_the_coefficient_that_it_began_with():
    reversal, x = GradientReversal(0.5), torch.ones(2, requires_grad=True)
    y = reversal(x)
    reversal.coefficient = 2
    y.sum().backward()
    assert x.grad.tolist() == [-0.5, -0.5]


def test_a_nan_coefficient_is_refused():
    with pytest.raises(InputError, match="coefficient must be finite"):
        GradientReversal(torch.nan)


def test_reverses_under_torch_func():
    reversal = GradientReversal(0.5)
    gradients = torch.vmap(torch.func.grad(lambda x: reversal(x).sum()))(torch.ones(2, 1))
    assert gradients.tolist() == [[-0.5], [-0.5]]
