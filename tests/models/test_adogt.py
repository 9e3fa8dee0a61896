import copy
import pickle

import pytest
import torch
import torch.nn.functional as F

import fastser
from fastser.diagnostics.stock import StockADoGT
from fastser.models import ADoGT, Autoencoder
from fastser.models.images import as_images
from fastser.nn import Clips, Slots

FRAMES = torch.tensor([45, 8, 71, 17])


@pytest.fixture
def spec():
    torch.manual_seed(0)
    return torch.randn(4, 80, 129) * 2 - 3


@pytest.fixture(params=["numba", "reference"])
def backend(request):
    with fastser.use_backend(request.param):
        yield


def outputs_and_gradients(model, spec):
    out = model(spec, FRAMES)
    labels = torch.tensor([0, 1, 1, 0])
    loss = F.cross_entropy(out.logits, labels) + F.cross_entropy(
        out.domain_logits["sex"], 1 - labels
    )
    loss.backward()
    return out, {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def test_values_and_gradients_are_those_of_the_padded_stock_model(spec, backend):
    model = ADoGT(3, {"sex": 2}, dropout=0)
    expected = outputs_and_gradients(StockADoGT.like(model).double(), spec.double())
    found = outputs_and_gradients(model, spec)
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("fusion", ["tgfm", "transformer_c", "concatenate", None])
def test_a_clip_gives_its_own_result_whatever_its_padding_and_neighbours(spec, fusion, backend):
    model = ADoGT(fusion=fusion).eval()
    alone = [
        model(clip[None, :length]).embedding for clip, length in zip(spec, FRAMES, strict=True)
    ]
    spec[torch.arange(80) >= FRAMES[:, None]] = torch.nan
    torch.testing.assert_close(
        model(spec, FRAMES).embedding, torch.cat(alone), rtol=1e-4, atol=1e-6
    )


def test_a_kept_latent_changes_nothing(spec):
    model = ADoGT().eval()
    clips = Clips.from_padded(spec, FRAMES)
    assert torch.equal(
        model(clips, latent=model.frozen_latent(clips)).logits, model(spec, FRAMES).logits
    )
    with pytest.raises(fastser.InputError, match="latent"):
        model(clips, latent=model.frozen_latent(spec))


def test_reversal_negates_the_encoders_gradient_and_not_the_heads(spec):
    model = ADoGT(domains={"language": 2}).eval()
    watched = [model.encoder[0].weight, model.domain_heads["language"].weight]

    def gradients(coefficient):
        model.reversal.coefficient = coefficient
        return torch.autograd.grad(
            model(spec, FRAMES).domain_logits["language"][:, 0].sum(), watched
        )

    (encoder, head), (plain_encoder, plain_head) = gradients(1.0), gradients(-1.0)
    assert plain_encoder.abs().max() > 0
    torch.testing.assert_close((encoder, head), (-plain_encoder, plain_head), rtol=0, atol=0)


def test_silence_gives_finite_values_and_gradients():
    out, gradients = outputs_and_gradients(ADoGT(2, {"sex": 2}), torch.full((4, 80, 129), -13.8))
    assert all(tensor.isfinite().all() for tensor in (out.logits, *gradients.values()))


def test_autocast_stays_close_to_float32(spec):
    model = ADoGT(2, {"sex": 2}).eval()
    with torch.autocast("cpu", torch.bfloat16):
        out, gradients = outputs_and_gradients(model, spec)
    torch.testing.assert_close(out.logits.float(), model(spec, FRAMES).logits, rtol=0, atol=5e-3)
    assert all(g.dtype == torch.float32 and g.isfinite().all() for g in gradients.values())


def test_trains_on_spectrograms_made_in_inference_mode():
    with torch.inference_mode():
        spec, frames = fastser.spectrogram([torch.randn(2000), torch.randn(1500)], max_frames=None)
    model = ADoGT()
    model(spec, frames).logits.sum().backward()
    assert model.encoder[0].weight.grad.abs().max() > 0


def test_copies_give_the_same_result(spec):
    model = ADoGT().eval()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin(spec, FRAMES).logits, model(spec, FRAMES).logits)


def test_the_autoencoders_loss_covers_each_clips_own_frames(spec, backend):
    autoencoder = Autoencoder()
    alone = [
        autoencoder.loss(clip[None, :length]) for clip, length in zip(spec, FRAMES, strict=True)
    ]
    expected = (torch.stack(alone) * FRAMES).sum() / FRAMES.sum()
    torch.testing.assert_close(autoencoder.loss(spec, FRAMES), expected)


def test_a_new_autoencoder_keeps_the_mean_of_each_two_frames_by_two_bins(spec, backend):
    images = as_images(spec)
    rebuilt = ADoGT().autoencoder(images).padded()[:, :, :128, 0]
    means = F.avg_pool2d(images.padded()[:, :, :128, 0], 2)
    torch.testing.assert_close(rebuilt, means.repeat_interleave(2, 1).repeat_interleave(2, 2))
    first, second = (ADoGT().frozen_latent(spec, FRAMES).rows for _ in range(2))
    assert torch.equal(first, second)


def test_a_new_autoencoder_is_frozen_and_can_still_learn_in_every_channel(spec):
    autoencoder = ADoGT().autoencoder
    assert not any(weight.requires_grad for weight in autoencoder.parameters())
    optimizer = torch.optim.SGD(autoencoder.requires_grad_(True).parameters(), 0.01)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(autoencoder.loss(spec, FRAMES))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    assert autoencoder.encoder[0].weight.grad.flatten(1).any(1).all()


@pytest.mark.parametrize(
    ("shape", "frames", "message"),
    [
        ((2, 20, 129), [20, 7], r"frames\[1\] is 7, but must be at least 8"),
        ((2, 20, 129), [21, 8], r"frames\[0\] is 21, but must be at most 20"),
        ((2, 20, 129), [20], "frames must be 2 integers"),
        ((2, 20, 129), [20.0, 9.5], "frames must be 2 integers"),
        ((2, 129, 20), None, r"spec must hold floats of shape \(batch, frames, 129\)"),
        ((0, 20, 129), None, "no clips"),
    ],
)
def test_bad_input_is_named(shape, frames, message):
    with pytest.raises(fastser.InputError, match=message):
        ADoGT(fusion=None)(torch.zeros(shape), frames)


@pytest.mark.parametrize("domains", [{"language": 1}, {"type": 2}])
def test_an_unusable_domain_is_named(domains):
    with pytest.raises(fastser.InputError, match=next(iter(domains))):
        ADoGT(domains=domains)


@pytest.mark.parametrize("fusion", ["tgfm", None])
def test_slots_give_the_packed_layouts_results_whatever_their_padding(
    spec, fusion, backend, monkeypatch
):
    model = ADoGT(2, {"sex": 2}, fusion, dropout=0).requires_grad_(True)
    spec[torch.arange(80) >= FRAMES[:, None]] = torch.nan
    runs = []
    for layout in ("packed", "slots"):
        monkeypatch.setenv("FASTSER_LAYOUT", layout)
        model.zero_grad()
        if fusion:
            model.autoencoder.loss(spec, FRAMES).backward()
            kept = model(spec, FRAMES, latent=model.frozen_latent(spec, FRAMES)).logits
            torch.testing.assert_close(kept, model(spec, FRAMES).logits)
        runs.append(outputs_and_gradients(model, spec))
    torch.testing.assert_close(*runs, rtol=1e-4, atol=1e-6)


def test_frames_that_cannot_be_checked_spoil_only_their_own_clip(spec, backend):
    model = ADoGT().eval()
    logits = model(Slots(spec.flatten(0, 1), torch.tensor([45, 7, 81, -3]))).logits
    torch.testing.assert_close(logits[0], model(spec, FRAMES).logits[0])
    assert logits[1:].isnan().all()


OTHER_FRAMES = torch.tensor([80, 33, 9, 64])


@pytest.mark.new_torch
def test_compiles_to_one_graph_that_holds_for_other_frames(spec):
    torch.compiler.reset()
    model = ADoGT(2, {"sex": 2}, dropout=0)
    twin = copy.deepcopy(model)
    twin.compile(fullgraph=True, backend="aot_eager")
    found, expected = (outputs_and_gradients(each, spec) for each in (twin, model))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-6)
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(twin(spec, OTHER_FRAMES), model(spec, OTHER_FRAMES))


def test_exports_to_standard_operators_that_hold_for_other_frames(spec):
    model = ADoGT(2, {"sex": 2}).eval()
    batch = {0: torch.export.Dim.AUTO}
    program = torch.export.export(
        model, (spec, FRAMES), dynamic_shapes=(batch, batch), strict=False
    )
    assert {getattr(node.target, "namespace", "aten") for node in program.graph.nodes} == {"aten"}
    fewer = spec[1:], OTHER_FRAMES[1:]
    torch.testing.assert_close(program.module()(*fewer), model(*fewer))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_trace_holds_for_other_frames_and_shapes(spec):
    model = ADoGT().eval().requires_grad_(False)
    traced = torch.jit.trace(lambda *inputs: model(*inputs).logits, (spec, FRAMES))
    longer = torch.randn(3, 131, 129), torch.tensor([131, 8, 77])
    torch.testing.assert_close(traced(*longer), model(*longer).logits)


@pytest.mark.gpu
@pytest.mark.parametrize("low", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_on_a_gpu_it_takes_the_spectrogram_as_it_comes_and_never_waits(low):
    torch.manual_seed(0)
    model, waves = ADoGT(2, {"sex": 2}, dropout=0), torch.randn(3, 30_000)
    lengths = torch.tensor([30_000, 1200, 9000])
    expected = model(*fastser.spectrogram(waves, lengths)).embedding
    model, waves, lengths = model.cuda(), waves.cuda(), lengths.cuda()
    for mode in ("default", "error"):  # The first use of each kernel checks it, and so waits.
        torch.cuda.set_sync_debug_mode(mode)
        try:
            with torch.autocast("cuda", low, enabled=low != torch.float32):
                found = model(*fastser.spectrogram(waves, lengths)).embedding
            found.sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert (found.float().cpu() - expected).norm() < 0.03 * expected.norm()
