from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastser
from fastser.diagnostics.equivalence import Case, assert_equivalent
from fastser.diagnostics.ops.center_loss import inputs, loss_and_moved_centers
from fastser.ops.backends import requested_backend
from fastser.ops.center_loss import center_loss, center_statistics, move_centers
from fastser.ops.dispatch import kernels_for
from fastser.reference import center_loss as reference
from tests.ops.strategies import center_loss_cases


def example(device):
    x = torch.tensor([[1.0, 0], [3, 0], [0, 2]], device=device, requires_grad=True)
    return x, torch.tensor([0, 0, 1], device=device), torch.zeros(3, 2, device=device)


@pytest.mark.parametrize("weight", [1, 0.3])
def test_wens_rule(backend_device, weight):
    x, labels, centers = example(backend_device)
    loss = center_loss(x, labels, centers, alpha=0.5)
    assert loss.item() == pytest.approx(14 / 3)
    loss *= weight
    loss.backward()
    torch.testing.assert_close(x.grad, weight * 2 / 3 * x)
    torch.testing.assert_close(centers.cpu(), torch.tensor([[2 / 3, 0], [0, 1 / 2], [0, 0]]))


@given(center_loss_cases, st.booleans())
def test_any_shape(case, strided):
    assert_equivalent(case, strided=strided)


def test_rows_split_between_threads(two_threads):
    draw = partial(inputs, 2001, 259, 5, range(-1, 5))
    assert_equivalent(Case("center loss", "many rows", draw, loss_and_moved_centers))


def test_gradcheck():
    x, labels, centers = inputs(7, 5, 3, range(-1, 3))
    with fastser.use_backend("numba"):
        arguments = x.detach().double().requires_grad_(), labels, centers.double()
        assert torch.autograd.gradcheck(center_loss, arguments)


def test_statistics_of_two_halves_add_up_to_the_whole_batch():
    x, labels, centers = inputs(20, 5, 3, range(-1, 3))
    _, sums, counts = zip(
        *map(partial(center_statistics, centers=centers), x.chunk(2), labels.chunk(2)), strict=True
    )
    from_halves = centers.clone()
    move_centers(from_halves, sum(sums), sum(counts), 0.5)
    center_loss(x, labels, centers, 0.5)
    torch.testing.assert_close(from_halves, centers)


def test_an_unlabelled_row_counts_nowhere_even_if_it_is_nan(backend_device):
    x = torch.tensor([[torch.nan, 1], [3, 0]], device=backend_device, requires_grad=True)
    loss = center_loss(x, torch.tensor([-1, 1], device=backend_device), example(backend_device)[2])
    assert loss.item() == 9
    assert torch.autograd.grad(loss, x)[0].tolist() == [[0, 0], [6, 0]]


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_centres_survive_an_overflow(backend_device, value):
    x, labels, centers = example(backend_device)
    x.detach()[0, 0] = value
    assert not center_loss(x, labels, centers, 0.5).isfinite()
    assert centers.tolist() == [[0, 0], [0, 0.5], [0, 0]]


@pytest.mark.parametrize("label", [3, -2, 2**32, -(2**62)])
def test_a_label_out_of_range_voids_the_batch(backend_device, label):
    x, labels, centers = example(backend_device)
    labels[2] = label
    if (backend := requested_backend()) == "reference":
        loss, sums, counts = reference.center_statistics(x, labels, centers)
        (gradient,) = torch.autograd.grad(loss, x)
    else:
        launch = kernels_for("center_loss", backend).forward
        launch(x.detach(), labels, centers, 0.5)
        loss, gradient, sums, counts = launch(x.detach(), labels, centers, 0.0)
    assert loss.isnan()
    assert not any(tensor.any() for tensor in (gradient, sums, counts, centers))


@pytest.mark.parametrize("backend", ["reference", "numba"])
def test_a_label_out_of_range_is_named_on_the_cpu(backend):
    x, _, centers = example("cpu")
    message = r"labels\[1\] is 3; a label must be from 0 to 2"
    with fastser.use_backend(backend), pytest.raises(fastser.InputError, match=message):
        center_loss(x, torch.tensor([0, 3, 1]), centers, 0.5)
    assert not centers.any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_centres_of_another_type_still_move(dtype):
    x, labels, centers = example("cpu")
    centers = centers.to(dtype)
    assert center_loss(x, labels.int(), centers, 0.5).dtype == torch.float32
    assert centers[1].tolist() == [0, 0.5]


def test_half_input_neither_overflows_nor_underflows():
    x = torch.tensor([[300.0], [1e-4]] * 4096, dtype=torch.float16, requires_grad=True)
    with torch.autocast("cpu", torch.float16):
        loss = center_loss(x, torch.zeros(len(x), dtype=torch.int64), torch.zeros(1, 1))
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(45000)
    (loss * 4096).backward()  # As a gradient scaler does.
    torch.testing.assert_close(x.grad, x)


def test_autograd_notices_that_the_centres_moved():
    x, labels, centers = example("cpu")
    uses_centers = (x * centers).sum()
    center_loss(x, labels, centers, 0.5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        uses_centers.backward()


def test_second_derivatives_are_refused():
    x, labels, centers = example("cpu")
    with pytest.raises(fastser.BackendError, match="second derivatives"):
        torch.autograd.grad(center_loss(x, labels, centers), x, create_graph=True)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, torch.ones(3, 3), r"x must be floats of shape \(N, 2\)"),
        (0, torch.ones(3, 1, 2), r"x must be floats of shape \(N, 2\)"),
        (0, torch.ones(3, 2, dtype=torch.int64), "x must be floats"),
        (1, torch.zeros(2, dtype=torch.int64), r"labels must be integers of shape \(3,\)"),
        (1, torch.zeros(3), "labels must be integers"),
        (1, [0, 0, 1], "labels must be a tensor"),
        (1, torch.zeros(3, dtype=torch.int64, device="meta"), "one device"),
        (2, torch.ones(0, 2), "centers must be floats"),
    ],
)
def test_bad_input_is_named(position, value, message):
    arguments = list(example("cpu"))
    arguments[position] = value
    with pytest.raises(fastser.InputError, match=message):
        center_loss(*arguments)


def test_triton_takes_thousands_of_rows(triton_device):
    x, labels, centers = torch.randn(2100, 9), torch.randint(-1, 2, (2100,)), torch.randn(2, 9)
    with fastser.use_backend("triton"):
        found = center_statistics(*(tensor.to(triton_device) for tensor in (x, labels, centers)))
    expected = center_statistics(x, labels, centers)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-3, check_device=False)


def test_triton_scales_a_large_gradient(triton_device):
    from fastser.kernels.triton.center_loss import backward

    gradient, grad_loss = torch.randn(65, 4099).to(triton_device), torch.tensor(-0.3)
    found = backward(gradient, grad_loss.to(triton_device))
    torch.testing.assert_close(found, gradient * grad_loss, rtol=0, atol=0)


@pytest.mark.parametrize("rows", [4, 1024])
def test_a_kept_graph_gives_its_gradient_again(rows):
    x = torch.randn(rows, 256, requires_grad=True)
    loss = center_loss(x, torch.zeros(rows, dtype=torch.int64), torch.zeros(2, 256))
    scaled = [
        torch.autograd.grad(3 * loss, x, retain_graph=keep)[0] for keep in (True, True, False)
    ]
    torch.testing.assert_close(scaled, 3 * [6 / rows * x.detach()])
