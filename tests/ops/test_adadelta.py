import copy

import pytest
import torch

from fastser import use_backend
from fastser.ops.adadelta import GraphedAdadelta


@pytest.mark.parametrize("count", [3, 66], ids=["one launch", "two launches"])
def test_it_follows_torch_through_new_rates_and_idle_weights(triton_device, count):
    torch.manual_seed(0)
    weights = [torch.randn(1 + index % 7, 3).to(triton_device) for index in range(count)]
    twins = copy.deepcopy(weights)
    ours = GraphedAdadelta(weights, capturable=triton_device == "cuda")
    stock = torch.optim.Adadelta(twins)
    for step, rate in enumerate([1.0, 0.7, 0.2]):
        ours.param_groups[0]["lr"].fill_(rate)
        stock.param_groups[0]["lr"] = rate
        for weight, twin in zip(weights, twins, strict=True):
            weight.grad = twin.grad = torch.randn_like(weight)
        if step == 1:
            weights[1].grad = twins[1].grad = None
        version = weights[0]._version
        with use_backend("triton"):
            ours.step()
        stock.step()
        assert weights[0]._version > version
    torch.testing.assert_close(weights, twins)
    states = (optimizer.state_dict()["state"] for optimizer in (ours, stock))
    torch.testing.assert_close(*states, check_device=False)
