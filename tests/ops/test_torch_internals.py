"""Each of these fails if PyTorch changes a private name that we rely on."""

import pytest
import torch
from torch.autograd import forward_ad

from fastser.ops import torch_internals


def test_a_constant_function_is_not_traced():
    @torch_internals.constant_when_compiled
    def untraceable():
        torch._dynamo.graph_break()
        return 2

    compiled = torch.compile(lambda x: x * untraceable(), fullgraph=True, backend="eager")
    assert compiled(torch.ones(1)) == 2


def test_a_transform_is_seen():
    assert torch.vmap(lambda x: x * torch_internals.is_transforming())(torch.ones(1)) == 1
    assert not torch_internals.is_transforming()


def test_forward_mode_is_seen():
    with forward_ad.dual_level():
        assert torch_internals.is_forward_mode()
    assert not torch_internals.is_forward_mode()


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_hooks_are_seen(kind):
    module = torch.nn.Identity()
    with getattr(module, f"register_{kind}_hook")(print):
        assert torch_internals.has_hooks(module)
    assert not torch_internals.has_hooks(module)


def test_a_swapped_recurrent_weight_is_the_one_listed():
    lstm = torch.nn.LSTM(1, 1)
    lstm._parameters["weight_hh_l0"] = swapped = torch.nn.Parameter(torch.ones(4, 1))
    assert torch_internals.recurrent_weights(lstm)[1] is swapped


def test_nested_outputs_are_taken_apart_and_put_together():
    leaves, structure = torch_internals.tree_flatten((1, {"a": 2}))
    assert torch_internals.tree_unflatten([-leaf for leaf in leaves], structure) == (-1, {"a": -2})


def test_a_global_hook_is_seen():
    with torch.nn.modules.module.register_module_forward_hook(print):
        assert torch_internals.has_global_hooks()
    assert not torch_internals.has_global_hooks()
