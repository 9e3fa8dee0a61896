import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import fastser
from fastser.clips import Clips
from fastser.ops.convolution import conv_relu
from fastser.reference.convolution import conv_transpose


def clip_by_clip(layer, rows, lengths):
    images = (clip.permute(2, 0, 1) for clip in rows.split(lengths))
    return torch.cat([layer(image).permute(1, 2, 0) for image in images])


@pytest.mark.parametrize("backend", ["numba", "reference"])
@given(
    lengths=st.lists(st.integers(2, 30), min_size=1, max_size=5),
    bins=st.integers(2, 12),
    channels=st.integers(1, 18),
    filters=st.integers(1, 35),
    size=st.sampled_from([1, 3, 5]),
    layer=st.sampled_from([(1, True), (1, False), (2, False), (3, False)]),
)
def test_each_clip_is_convolved_as_if_alone(backend, lengths, bins, channels, filters, size, layer):
    torch.manual_seed(0)
    stride, pool = layer
    shapes = [(sum(lengths), bins, channels), (filters, channels, size, size), (filters,)]
    rows, weight, bias = leaves = [
        torch.randn(s, dtype=torch.float64, requires_grad=pool) for s in shapes
    ]

    def alone(image):
        return F.max_pool2d(F.conv2d(image, weight, bias, stride, size // 2).relu(), 1 + pool)

    expected = clip_by_clip(alone, rows, lengths)
    with fastser.use_backend(backend):
        found, _ = conv_relu(Clips(rows, torch.tensor(lengths)), weight, bias, stride, pool)
    torch.testing.assert_close(found, expected)
    if pool:
        upstream = torch.randn_like(expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(y, leaves, upstream) for y in (found, expected))
        )


@given(
    lengths=st.lists(st.integers(2, 30), min_size=1, max_size=4),
    bins=st.integers(2, 40),
    channels=st.sampled_from([1, 1, 2]),
    filters=st.integers(1, 35),
    size=st.sampled_from([1, 3, 5, 7]),
)
def test_a_first_layer_needs_only_its_weights_gradients(lengths, bins, channels, filters, size):
    torch.manual_seed(0)
    # Small integers, whose sums are exact. The bias's half keeps ReLU off its kink.
    clips = Clips(
        torch.randint(-9, 10, (sum(lengths), bins, channels)).float(), torch.tensor(lengths)
    )
    weight = torch.randint(-9, 10, (filters, channels, size, size)).float().requires_grad_()
    bias = torch.full((filters,), 0.5, requires_grad=True)

    def gradients(backend):
        with fastser.use_backend(backend):
            output, _ = conv_relu(clips, weight, bias, pool=True)
        upstream = torch.arange(output.numel()).view_as(output) % 7 - 3.0
        return torch.autograd.grad(output, (weight, bias), upstream)

    torch.testing.assert_close(gradients("numba"), gradients("reference"), rtol=0, atol=0)


@settings(max_examples=8)
@given(
    lengths=st.lists(st.integers(2, 7), min_size=1, max_size=3),
    bins=st.integers(2, 9),
    shape=st.sampled_from(
        [(16, 4, 3), (32, 8, 3), (16, 1, 7), (16, 3, 5), (64, 5, 1), (16, 24, 3)]
    ),
    layer=st.sampled_from([(1, True), (1, True), (1, False), (3, False)]),
    slotted=st.booleans(),
)
def test_triton_convolves_each_clip_as_if_alone(
    triton_device, lengths, bins, shape, layer, slotted
):
    torch.manual_seed(0)
    (filters, channels, size), (stride, pool) = shape, layer
    # Small integers, whose products are exact in TF32. The bias's half keeps ReLU off its kink.
    rows = torch.randint(-9, 10, (sum(lengths), bins, channels)).float()
    weight = torch.randint(-9, 10, (filters, channels, size, size)).float().requires_grad_(pool)
    bias = torch.full((filters,), 0.5, requires_grad=pool)
    leaves = [weight, bias, *([rows.requires_grad_(pool)] if channels in (4, 8) else [])]

    def alone(image):
        return F.max_pool2d(F.conv2d(image, weight, bias, stride, size // 2).relu(), 1 + pool)

    expected = clip_by_clip(alone, rows, lengths)
    clips = Clips(rows, torch.tensor(lengths)).to(triton_device)
    if slotted:
        clips = clips.slotted(8)
        clips = clips.with_rows(clips.rows.where(clips.valid().view(-1, 1, 1), 99))
    with fastser.use_backend("triton"):
        found = conv_relu(clips, weight.to(triton_device), bias.to(triton_device), stride, pool)
    results = [found.packed().rows.cpu(), expected]
    if pool:
        upstream = torch.randint(-9, 10, expected.shape).float()
        results = [(y, torch.autograd.grad(y, leaves, upstream)) for y in results]
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("pool", [False, True])
def test_triton_passes_nan_on_within_its_own_clip(triton_device, pool):
    rows = torch.ones(8, 4, 4, device=triton_device)
    rows[0, 0, 0] = torch.nan
    weight = torch.ones(16, 4, 3, 3, device=triton_device, requires_grad=pool)
    results = []
    for backend in ("triton", "reference"):
        with fastser.use_backend(backend):
            output = conv_relu(
                Clips(rows, torch.tensor([4, 4])), weight, rows.new_ones(16), 1, pool
            )
        poisoned = pool and torch.autograd.grad(output.rows.sum(), weight)[0].isnan().any().item()
        results.append((output.rows.isnan().any(2).tolist(), poisoned))
    assert results[0] == results[1] and results[0][0][0][0] and results[0][1] == pool


@pytest.mark.parametrize("stride", [1, 2])
def test_each_clip_is_deconvolved_as_if_alone(stride):
    rows, weight, bias, lengths = (
        torch.randn(9, 5, 3),
        torch.randn(3, 2, 3, 3),
        torch.randn(2),
        [1, 6, 2],
    )

    def alone(image):
        return F.conv_transpose2d(image, weight, bias, stride, 1, (stride - 1, 0))

    found = conv_transpose(Clips(rows, torch.tensor(lengths)), weight, bias, stride).rows
    torch.testing.assert_close(found, clip_by_clip(alone, rows, lengths))


@pytest.mark.parametrize("corner", range(4))
def test_nan_passes_through_relu_and_the_pool(corner):
    rows = torch.ones(4).index_fill(0, torch.tensor(corner), torch.nan).view(2, 2, 1)
    output, _ = conv_relu(
        Clips(rows, torch.tensor([2])), torch.ones(1, 1, 1, 1), torch.zeros(1), pool=True
    )
    assert output.isnan().all()


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("size", [1, 3, 5])
@pytest.mark.parametrize("corner", range(4))
def test_nan_input_gives_the_references_nan_weight_gradients(corner, size, channels):
    torch.manual_seed(0)
    rows, weight, bias = (
        torch.randn(12, 12, channels),
        torch.randn(3, channels, size, size),
        torch.randn(3),
    )
    rows[6 + corner // 2, 6 + corner % 2, -1] = torch.nan
    leaves = [leaf.requires_grad_() for leaf in (weight, bias)]

    def gradients(backend):
        with fastser.use_backend(backend):
            output, _ = conv_relu(Clips(rows, torch.tensor([12])), weight, bias, pool=True)
        return torch.autograd.grad(output.sum(), leaves)

    found = gradients("numba")
    assert found[0][:, -1].isnan().all()
    torch.testing.assert_close(found, gradients("reference"), equal_nan=True)


@pytest.mark.parametrize("lengths", [[4, 5], [12, -4], [3]])
def test_lengths_that_do_not_match_the_rows_are_refused(lengths):
    with pytest.raises(fastser.InputError, match="add up to the 8 rows"):
        conv_relu(
            Clips(torch.ones(8, 4, 1), torch.tensor(lengths)), torch.ones(1, 1, 3, 3), torch.ones(1)
        )
