import copy

import pytest
import torch

from fastser import use_backend
from fastser.ops.adadelta import FusedAdadelta


@pytest.mark.parametrize("count", [3, 66], ids=["one launch", "two launches"])
def test_triton_follows_torch(triton_device, count):
    follow_torch_through_new_rates_and_idle_weights("triton", triton_device, count)


def test_numba_follows_torch():
    follow_torch_through_new_rates_and_idle_weights("numba", "cpu", 9)


def follow_torch_through_new_rates_and_idle_weights(backend, device, count):
    torch.manual_seed(0)
    weights = [torch.randn(1 + index % 7, 23).to(device) for index in range(count)]
    twins = copy.deepcopy(weights)
    ours = FusedAdadelta(weights, capturable=device == "cuda")
    stock = torch.optim.Adadelta(twins)
    for step, rate in enumerate([1.0, 0.7, 0.2]):
        ours.param_groups[0]["lr"].fill_(rate)
        stock.param_groups[0]["lr"] = rate
        for weight, twin in zip(weights, twins, strict=True):
            weight.grad = twin.grad = torch.randn_like(weight)
        if step == 1:
            weights[1].grad = twins[1].grad = None
        version = weights[0]._version
        with use_backend(backend):
            ours.step()
        stock.step()
        assert weights[0]._version > version
    torch.testing.assert_close(weights, twins)
    states = (optimizer.state_dict()["state"] for optimizer in (ours, stock))
    torch.testing.assert_close(*states, check_device=False)
