import pytest
import torch
from torch import nn

from fastser import InputError
from fastser.nn import GatedFusion


def test_starts_as_a_linear_layer_does():
    torch.manual_seed(0)
    fusion = GatedFusion(4)
    torch.manual_seed(0)
    torch.testing.assert_close(fusion.state_dict(), nn.Linear(8, 4).state_dict())


def test_the_two_gates_add_up_to_one():
    x = torch.randn(2, 3, 4)
    torch.testing.assert_close(sum(GatedFusion(4, "identity")(x, x).chunk(2, dim=-1)), x)


@pytest.mark.parametrize(("arguments", "name"), [((0,), "dim"), ((2, "gelu"), "activation")])
def test_bad_settings_are_named(arguments, name):
    with pytest.raises(InputError, match=name):
        GatedFusion(*arguments)
