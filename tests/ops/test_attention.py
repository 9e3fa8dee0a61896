import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fastser
from fastser.clips import Clips, Slots
from fastser.ops.attention import self_attention


def alone(clip):
    query, key, value = clip.permute(1, 2, 0, 3)
    return ((query @ key.mT / clip.shape[3] ** 0.5).softmax(-1) @ value).transpose(0, 1)


@pytest.mark.parametrize("backend", ["numba", "reference"])
@given(
    lengths=st.lists(st.integers(1, 210), min_size=1, max_size=3),
    heads=st.integers(1, 3),
    width=st.integers(1, 36),
)
def test_each_clip_attends_to_itself_alone(backend, lengths, heads, width):
    torch.manual_seed(0)
    projected = torch.randn(sum(lengths), 3, heads, width, requires_grad=True)
    expected = torch.cat([alone(clip) for clip in projected.split(lengths)])
    with fastser.use_backend(backend):
        found = self_attention(Clips(projected, torch.tensor(lengths)))
    upstream = torch.randn_like(expected)
    results = [(y, torch.autograd.grad(y, projected, upstream)) for y in (found, expected)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_nan_stays_in_its_own_clip():
    projected = torch.randn(40, 3, 1, 4)
    projected[:37] = torch.nan
    projected.requires_grad_()
    output = self_attention(Clips(projected, torch.tensor([37, 3])))
    (gradient,) = torch.autograd.grad(output, projected, torch.ones_like(output))
    assert (
        output[:37].isnan().all()
        and output[37:].isfinite().all()
        and gradient[37:].isfinite().all()
    )


@settings(max_examples=6)
@given(lengths=st.lists(st.integers(0, 70), min_size=1, max_size=3), spare=st.integers(1, 9))
def test_triton_reads_nothing_past_a_clip_and_leaves_zeros_there(triton_device, lengths, spare):
    torch.manual_seed(0)
    lengths = torch.tensor(lengths, device=triton_device)
    rows = torch.randn(len(lengths) * (int(lengths.max()) + spare), 3, 2, 16).to(triton_device)
    valid = Slots(rows, lengths).valid().flatten()
    rows[~valid] = torch.nan
    rows = rows.half().requires_grad_()
    with fastser.use_backend("triton"):
        found = self_attention(Slots(rows, lengths))
    expected = torch.zeros_like(found)
    clips = rows[valid].float().split(lengths.tolist())
    expected[valid] = torch.cat([alone(clip) for clip in clips]).half()
    upstream = torch.randn_like(expected)
    results = [(y, torch.autograd.grad(y, rows, upstream)) for y in (found, expected)]
    torch.testing.assert_close(*results, rtol=5e-3, atol=5e-3)
