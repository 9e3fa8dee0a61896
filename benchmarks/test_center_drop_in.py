from functools import partial

import pytest
import torch

from examples.stock_modules import CenterLoss
from fastser.compat import ZhouCenterLoss
from fastser.diagnostics.contest import OURS, Contest


def step(center, x, labels):
    return torch.autograd.grad(center(x, labels), (x, center.centers))


@pytest.mark.parametrize(("rows", "width"), [(128, 256), (4096, 512)])
def test_zhou_center_loss(race, rows, width):
    def entrants(device):
        x, labels = torch.randn(rows, width, requires_grad=True), torch.randint(4, (rows,))
        kinds = {OURS: ZhouCenterLoss, "eager": CenterLoss}
        return {
            name: partial(step, kind(4, width, use_gpu=False), x, labels)
            for name, kind in kinds.items()
        }

    race(Contest(f"Zhou's center loss, forward and backward, ({rows}, {width})", entrants))
