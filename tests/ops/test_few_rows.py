"""Inference on a clip or two, which has kernels of its own and skips autograd."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

import fastser
from fastser.clips import Clips
from fastser.kernels.numba import few_rows
from fastser.ops.lstm import Stack, lstm
from fastser.ops.product import linear


@given(st.integers(1, 30), st.sampled_from([16, 48, 256]), st.integers(1, 40), st.booleans())
def test_a_product_of_any_shape_is_pytorchs(count, depth, columns, transposed):
    torch.manual_seed(count)
    rows, bias = torch.randn(count, depth), torch.randn(columns)
    weight = torch.randn(depth, columns).T if transposed else torch.randn(columns, depth)
    exact = F.linear(rows.double(), weight.double(), bias.double())
    torch.testing.assert_close(
        few_rows.linear(rows, weight, bias), exact.float(), rtol=0, atol=3e-5
    )


@pytest.mark.parametrize(
    ("weight", "bias"), [((256, 240), (256,)), ((256, 256), (255,)), ((2, 256, 256), (2, 256))]
)
@torch.no_grad()
def test_operands_that_do_not_fit_never_reach_the_kernel(weight, bias, monkeypatch):
    monkeypatch.setattr("fastser.ops.product.has_faster_product", lambda: True)
    with pytest.raises(RuntimeError):
        linear(torch.ones(40, 256), torch.ones(weight), torch.ones(bias))


@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize("lengths", [[1], [9], [2, 7, 4]], ids=str)
@torch.no_grad()
def test_an_lstm_clip_by_clip_is_pytorchs(lengths, directions, monkeypatch):
    monkeypatch.delattr("fastser.ops.lstm._by_step")
    torch.manual_seed(0)
    stock = torch.nn.LSTM(32, 16, 2, bidirectional=directions == 2)
    clips = [torch.randn(length, 32) for length in lengths]
    packed, last = stock(pack_sequence(clips, enforce_sorted=False))
    stack = Stack(stock.all_weights, 16, directions, dropout=0.0)
    output, state = lstm(Clips.from_list(clips), None, stack, "numba")
    torch.testing.assert_close(list(output.split()), unpack_sequence(packed))
    torch.testing.assert_close(state, last)


def step(model):
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    torch.optim.SGD(model.parameters(), lr=0.01).step()


EDITS = {
    "an optimiser": step,
    "load_state_dict": lambda model: model.load_state_dict(fastser.ADoGT().state_dict()),
    # PyTorch counts neither of these as a new version of a tensor.
    "data": lambda model: [each.data.mul_(0.5).add_(0.01) for each in model.parameters()],
    "NumPy": lambda model: [
        each.detach().numpy().ravel()[-9:].fill(1) for each in model.parameters()
    ],
}


@pytest.mark.parametrize("edit", EDITS)
def test_one_clip_is_scored_by_the_weights_of_the_moment(edit):
    torch.manual_seed(0)
    model, spec = fastser.ADoGT().eval(), torch.randn(1, 90, 129)
    with torch.inference_mode():
        before = model(spec).embedding
    EDITS[edit](model)
    with torch.inference_mode():
        after = model(spec).embedding
        with fastser.use_backend("reference"):
            torch.testing.assert_close(after, model(spec).embedding)
    assert not torch.allclose(before, after, atol=1e-4)
