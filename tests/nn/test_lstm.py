from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import fastser
from fastser.kernels.numba import lstm as kernels
from fastser.nn import GRU, LSTM, Clips

OPTIONS = st.fixed_dictionaries(
    {
        "input_size": st.integers(1, 20),
        "hidden_size": st.integers(1, 40),
        "num_layers": st.integers(2, 3),
        "bias": st.booleans(),
        "batch_first": st.booleans(),
        "dropout": st.sampled_from([0, 0.4]),
        "bidirectional": st.booleans(),
    }
)
LENGTHS = st.lists(st.integers(1, 7), min_size=1, max_size=9) | st.just([2, 3] * 70)


def results(lstm, padded, state, lengths, form):
    """Outputs and gradients; `nn.LSTM` has no `lengths`, so it packs and pads instead."""
    torch.manual_seed(1)
    parts = state and [part[:, 0] if form == "unbatched" else part for part in state]
    first = parts[0] if parts and lstm.mode == "GRU" else parts
    if form == "unbatched":
        output, last = lstm(padded.select(1 - lstm.batch_first, 0), first)
    elif form == "dense":
        output, last = lstm(padded, first)
    elif form == "one step":
        output, last = lstm(padded.narrow(int(lstm.batch_first), 0, 1), first)
    elif form == "lengths" and isinstance(lstm, LSTM | GRU):
        output, last = lstm(padded, first, lengths=lengths)
    else:
        packed = pack_padded_sequence(padded, lengths, lstm.batch_first, enforce_sorted=False)
        packed, last = lstm(packed, first)
        output, _ = pad_packed_sequence(packed, lstm.batch_first, total_length=7)
    torch.manual_seed(2)
    loss = sum((part * torch.randn(part.shape).to(part.device)).sum() for part in (output, *last))
    return output, last, torch.autograd.grad(loss, [padded, *(state or ()), *lstm.parameters()])


def assert_matches_torch(backend, form, options, lengths, stateful, device="cpu", gru=False):
    torch.manual_seed(0)
    kinds = (nn.GRU, GRU) if gru else (nn.LSTM, LSTM)
    stock, ours = (kind(**options, device=device) for kind in kinds)
    ours.load_state_dict(stock.state_dict())
    draw = partial(torch.randn, device=device, requires_grad=True)
    steps = (len(lengths), 7) if stock.batch_first else (7, len(lengths))
    padded = draw(*steps, stock.input_size)
    shape = (stock.num_layers * (1 + stock.bidirectional), len(lengths))
    sizes = stock.proj_size or stock.hidden_size, stock.hidden_size
    state = tuple(draw(*shape, size) for size in sizes[gru:]) if stateful else None
    with fastser.use_backend(backend):
        found, expected = (results(lstm, padded, state, lengths, form) for lstm in (ours, stock))
    tolerance = 1e-4 if device == "cpu" else 2e-2  # A card's products are TF32.
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance / 2)


@pytest.mark.parametrize("gru", [False, True], ids=["LSTM", "GRU"])
@pytest.mark.parametrize("form", ["dense", "unbatched", "one step", "packed", "lengths"])
@given(options=OPTIONS, lengths=LENGTHS, stateful=st.booleans())
def test_matches_torch_with_the_same_dropout(form, gru, options, lengths, stateful):
    assert_matches_torch("numba", form, options, lengths, stateful, gru=gru)


@pytest.mark.parametrize("gru", [False, True], ids=["LSTM", "GRU"])
@pytest.mark.parametrize("backend", ["numba", "reference"])
@given(options=OPTIONS, lengths=LENGTHS, stateful=st.booleans(), projects=st.booleans())
def test_slots_match_torch(backend, gru, options, lengths, stateful, projects):
    options |= {"num_layers": 2}  # The kernel's first dropout mask is a packed sequence's.
    if backend == "reference":
        options |= {"dropout": 0}
        options |= {"proj_size": options["hidden_size"] // 2} if projects and not gru else {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTSER_LAYOUT", "slots")
        assert_matches_torch(backend, "lengths", options, lengths, stateful, gru=gru)


@pytest.mark.parametrize("form", ["dense", "unbatched", "packed", "lengths"])
@settings(max_examples=3)
@given(options=OPTIONS, lengths=st.lists(st.integers(1, 7), min_size=2, max_size=3))
def test_triton_matches_torch(triton_device, form, options, lengths):
    options |= {"dropout": 0, "num_layers": 1}
    assert_matches_torch("triton", form, options, lengths, len(lengths) == 2, triton_device)


def test_triton_keeps_nan_in_its_own_clip(triton_device):
    lstm, padded = LSTM(2, 3, bidirectional=True, device=triton_device), torch.ones(3, 2, 2)
    padded[1, 0] = torch.nan
    with fastser.use_backend("triton"):
        output, _ = lstm(padded.to(triton_device), lengths=[3, 2])
    assert output[1, 0].isnan().all() and output[:, 1].isfinite().all()


def test_triton_leaves_large_layers_to_torch(triton_device):
    lstm, padded = LSTM(2, 129, device=triton_device), torch.ones(3, 2, 2, device=triton_device)
    assert lstm(padded, lengths=[3, 2])[0].shape == (3, 2, 129)
    with fastser.use_backend("triton"), pytest.raises(fastser.BackendError, match="128 units"):
        lstm(padded)


@pytest.mark.parametrize("kind", [LSTM, GRU])
def test_gradcheck(kind):
    lstm = kind(2, 3, bidirectional=True).double()
    padded = torch.randn(4, 2, 2, dtype=torch.float64, requires_grad=True)
    with fastser.use_backend("numba"):
        assert torch.autograd.gradcheck(lambda x: lstm(x, lengths=[4, 2])[0], padded)


@fastser.use_backend("numba")
def test_the_output_may_be_changed_in_place():
    lstm = LSTM(2, 3)
    lstm(torch.randn(40, 8, 2))[0].relu_().sum().backward()
    assert lstm.weight_hh_l0.grad.abs().sum() > 0


def test_projections_go_to_torch_unless_the_kernel_was_asked_for():
    lstm = LSTM(2, 5, proj_size=3)
    assert lstm(torch.randn(4, 2, 2), lengths=[4, 1])[0].shape == (4, 2, 3)
    with fastser.use_backend("numba"), pytest.raises(fastser.BackendError, match="proj_size"):
        lstm(torch.randn(4, 2, 2))


@fastser.use_backend("numba")
def test_bad_input_is_named():
    lstm, padded = LSTM(2, 3), torch.randn(4, 2, 2)
    with pytest.raises(fastser.InputError, match=r"lengths\[1\] is 5"):
        lstm(padded, lengths=[4, 5])
    with pytest.raises(RuntimeError, match=r"hidden\[1\] size"):
        lstm(padded, (torch.zeros(1, 2, 3), torch.zeros(1, 9, 3)))
    with pytest.raises(RuntimeError, match="input_size"):
        lstm(torch.randn(4, 2, 7))
    with pytest.raises(fastser.InputError, match="batch_sizes"):
        lstm(nn.utils.rnn.PackedSequence(padded.flatten(0, 1), torch.tensor([2, 6])))


@pytest.mark.parametrize("backend", ["numba", "reference"])
@pytest.mark.parametrize("lengths", [[0], [2, 0], []])
def test_an_empty_clip_is_refused(backend, lengths):
    clips = Clips(torch.randn(sum(lengths), 16), torch.tensor(lengths, dtype=torch.int64))
    with fastser.use_backend(backend), pytest.raises(fastser.InputError, match="at least 1"):
        LSTM(16, 16)(clips)


@pytest.mark.parametrize("changed", ["weight_ih_l0", "weight_hh_l0"])
def test_weights_of_another_size_never_reach_the_kernel(changed):
    lstm = LSTM(2, 40, bias=False)
    getattr(lstm, changed).data = torch.ones(4, 2)
    with pytest.raises(fastser.InputError, match="hidden size, 40"):
        lstm(torch.randn(4, 2, 2), lengths=[4, 1])


@fastser.use_backend("numba")
def test_weights_dropped_in_the_flat_list_are_the_ones_used():
    lstm, padded = LSTM(2, 3), torch.randn(40, 8, 2)
    lstm._flat_weights[1] = nn.functional.dropout(lstm.weight_hh_l0)
    torch.testing.assert_close(lstm(padded), nn.LSTM.forward(lstm, padded))


def test_complex_input_goes_to_torch():
    lstm, padded = LSTM(2, 3, dtype=torch.cfloat), torch.randn(40, 8, 2, dtype=torch.cfloat) / 9
    torch.testing.assert_close(lstm(padded), nn.LSTM.forward(lstm, padded))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast_gives_torchs_types(dtype):
    lstm, padded = LSTM(2, 3, num_layers=2), torch.randn(4, 2, 2).to(dtype)
    packed = pack_padded_sequence(padded, [4, 2])
    with torch.autocast("cpu", torch.bfloat16):
        found, expected, dense = lstm(packed), nn.LSTM.forward(lstm, packed), lstm(padded)
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-2)
    assert dense[0].dtype == dense[1][1].dtype == torch.bfloat16
    torch.testing.assert_close(dense, lstm(padded.float()), check_dtype=False, rtol=0, atol=2e-2)


def test_a_gru_under_autocast_gives_torchs_types():
    gru, padded = GRU(2, 3, num_layers=2), torch.randn(4, 2, 2)
    for batch in (padded, pack_padded_sequence(padded, [4, 2])):
        with torch.autocast("cpu", torch.bfloat16):
            torch.testing.assert_close(gru(batch), nn.GRU.forward(gru, batch), rtol=0, atol=2e-2)


@pytest.mark.parametrize(
    ("kind", "steps", "batch", "ours"),
    [(GRU, 50, 1, True), (GRU, 4, 2, False), (LSTM, 50, 8, False), (LSTM, 1, 1024, True)],
)
def test_a_dense_batch_gets_the_kernel_only_where_that_wins(kind, steps, batch, ours):
    with torch.profiler.profile() as profile:
        kind(2, 64)(torch.randn(steps, batch, 2))
    names = {event.name for event in profile.events()}
    assert ours == names.isdisjoint({"aten::lstm", "aten::gru"})


@pytest.mark.parametrize("kind", [LSTM, GRU])
def test_rows_that_no_clip_owns_reach_no_gradient(kind, monkeypatch):
    monkeypatch.setenv("FASTSER_LAYOUT", "slots")
    monkeypatch.setattr(kernels, "empty", lambda shape, dtype: torch.full(shape, torch.nan))
    layers = kind(2, 3, num_layers=2)
    layers(torch.randn(5, 2, 2), lengths=[4, 1])[0].sum().backward()
    assert all(weight.grad.isfinite().all() for weight in layers.parameters())
