from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from examples.stock_modules import CenterLoss as StockCenterLoss
from fastser import graphed
from fastser.compat import JxguCenterLoss, ZhouCenterLoss

Zhou = partial(ZhouCenterLoss, use_gpu=False)


def call(center, x, labels):
    return center(labels, x) if isinstance(center, JxguCenterLoss) else center(x, labels)


@pytest.mark.parametrize("weight", [1, 0.3])
@pytest.mark.parametrize(
    ("build", "value", "slope", "centre_gradients"),
    [
        (Zhou, 14 / 3, 2 / 3, lambda weight: (-8 / 3 * weight, -4 / 3 * weight)),
        (JxguCenterLoss, [7 / 3], 1 / 3, lambda _: (-4 / 9, -1 / 3)),
        (partial(JxguCenterLoss, size_average=False), [7.0], 1, lambda _: (-4 / 3, -1)),
    ],
    ids=["Zhou", "jxgu", "jxgu summed"],
)
def test_each_variant_gives_its_own_numbers(build, value, slope, centre_gradients, weight):
    center = build(3, 2)
    center.load_state_dict({"centers": torch.zeros(3, 2)}, strict=True)
    x = torch.tensor([[1.0, 0], [3, 0], [0, 2]], requires_grad=True)
    loss = call(center, x, torch.tensor([0, 0, 1]))
    torch.testing.assert_close(loss, torch.tensor(value))

    loss *= weight
    loss.backward()
    first, second = centre_gradients(weight)
    torch.testing.assert_close(x.grad, weight * slope * x)
    torch.testing.assert_close(center.centers.grad, torch.tensor([[first, 0], [0, second], [0, 0]]))
    assert not center.centers.any()


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 20), st.integers(0, 99))
def test_zhou_matches_the_masked_matrix_with_its_clamp(rows, classes, width, seed):
    results = []
    for build in (StockCenterLoss, ZhouCenterLoss):
        torch.manual_seed(seed)
        center = build(classes, width, use_gpu=False).double()
        scales = torch.tensor([1, 1, 1, 1e7 if seed % 3 == 0 else 1])[torch.randint(4, (rows, 1))]
        x = (torch.randn(rows, width).double() * scales).requires_grad_()
        loss = center(x, torch.randint(-2, classes + 1, (rows,)))
        results.append((loss, *torch.autograd.grad(loss, (x, center.centers))))
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_zhou_takes_nothing_from_a_row_without_a_class(value):
    center, labels = Zhou(3, 2), torch.tensor([0, -1, 3])

    def results(others):
        x = torch.tensor([[1.0, 2], [others, 0], [0, others]], requires_grad=True)
        loss = center(x, labels)
        return loss, *torch.autograd.grad(loss, (x, center.centers))

    torch.testing.assert_close(results(value), results(0.0), rtol=0, atol=0)


def test_zhou_has_second_derivatives():
    center, labels = Zhou(3, 2).double(), torch.tensor([0, 2, -1, 2])

    def loss(x, centers):
        return torch.func.functional_call(center, {"centers": centers}, (x, labels))

    x = torch.randn(4, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(loss, (x, center.centers))


@pytest.mark.parametrize("rows", [48, 5000])
def test_zhou_gives_the_same_gradients_in_a_graph(graph_device, replays, rows):
    center = Zhou(4, 37).to(graph_device)
    x = torch.randn(rows, 37, device=graph_device, requires_grad=True)
    labels = torch.randint(-1, 5, (rows,), device=graph_device)

    def results(module):
        loss = module(x, labels)
        return loss.clone(), *torch.autograd.grad(loss, (x, module.centers))

    stock = StockCenterLoss(4, 37, use_gpu=False).to(graph_device)
    stock.load_state_dict(center.state_dict())
    eager = results(center)
    torch.testing.assert_close(eager, results(stock), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(results(graphed(center, x, labels)), eager, rtol=0, atol=0)
    assert replays


def test_jxgu_takes_float_labels_and_flattens_features():
    center, x, labels = JxguCenterLoss(3, 6), torch.randn(4, 2, 3), torch.tensor([0, 2, 2, 1])
    expected = (x.flatten(1) - center.centers[labels]).square().sum() / 8
    torch.testing.assert_close(center(labels.float(), x), expected[None])


@pytest.mark.parametrize("build", [Zhou, JxguCenterLoss])
def test_a_wrong_width_or_order_is_a_value_error(build):
    center, labels = build(3, 2), torch.tensor([0, 1, 2])
    with pytest.raises(ValueError, match="must"):
        call(center, torch.ones(3, 5), labels)
    with pytest.raises(ValueError, match="must"):
        call(center, labels, torch.ones(3, 2))


@pytest.mark.parametrize("build", [Zhou, JxguCenterLoss])
def test_a_second_optimiser_trains_the_centres_alike_under_amp(build):
    def train(amp):
        torch.manual_seed(0)
        encoder, center = nn.Linear(4, 3), build(2, 3)
        start, x, labels = center.centers.clone(), torch.randn(8, 4), torch.arange(8) % 2
        optimizer = torch.optim.SGD(encoder.parameters(), lr=0.1)
        center_optimizer = torch.optim.SGD(center.parameters(), lr=0.5)
        scaler = torch.amp.GradScaler("cpu", init_scale=1024, enabled=amp)
        for _ in range(5):
            optimizer.zero_grad()
            center_optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16, enabled=amp):
                loss = 0.3 * call(center, encoder(x), labels)
            assert loss.dtype == torch.float32
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            if build is JxguCenterLoss:
                center_optimizer.step()
            else:
                scaler.step(center_optimizer)
            scaler.update()
        return center.centers - start

    moved = train(amp=False)
    assert moved.norm() > 0.2
    torch.testing.assert_close(train(amp=True), moved, rtol=0, atol=2e-3)
