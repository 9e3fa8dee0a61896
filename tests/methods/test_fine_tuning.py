"""The fine-tuned ResNets, on a tiny random one."""

import numpy as np
import pytest
import scipy.linalg
import torch
from scipy.spatial.distance import cdist, pdist

from fastser import InputError, Recognizer
from fastser.data.synthetic import synthesise_corpora
from fastser.methods.fine_tuning import distances, loop
from fastser.methods.network import checkpoints

transformers = pytest.importorskip("transformers")
soundfile = pytest.importorskip("soundfile")

each_method = pytest.mark.parametrize("method", ["resnet", "mran", "difex", "rsd"])


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """The sources, the target's unlabelled part and its test part."""
    clips = synthesise_corpora(tmp_path_factory.mktemp("corpora"), seconds=0.2)
    target = clips[clips["corpus"] == "hall"]
    return clips[clips["corpus"] != "hall"], target[::2], target[1::2]


@pytest.fixture
def build(tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path / "backbone")
    small = {"image_size": 32, "steps": 3, "batch_size": 8, "precision": "float32"}
    small |= {"backbone": tmp_path / "backbone", "device": "cpu", "whole_clips": True}
    return lambda method, **settings: Recognizer(method, **small | settings)


def batches(*sizes, width=12):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(size, width, generator=generator, dtype=torch.float64) for size in sizes]


def test_conditional_mmd_is_the_mean_over_the_classes_on_both_sides():
    source, target = batches(7, 5)
    labels, guesses = torch.tensor([0, 0, 1, 1, 1, 2, 2]), torch.tensor([0, 1, 1, 3, 0])
    usual = pdist(torch.cat([source, target]), "sqeuclidean").mean()

    def kernel(a, b):
        return np.mean([np.exp(-cdist(a, b, "sqeuclidean") / usual / 2.0**i) for i in range(-2, 3)])

    pairs = [(source[labels == each], target[guesses == each]) for each in (0, 1)]
    expected = np.mean([kernel(a, a) + kernel(b, b) - 2 * kernel(a, b) for a, b in pairs])
    assert distances.conditional_mmd(source, labels, target, guesses) == pytest.approx(expected)
    assert distances.conditional_mmd(source, labels, target, torch.full((5,), 3)) == 0


def test_coral_leaves_out_a_domain_of_one_clip():
    a, b, lone = batches(5, 4, 1)
    domains = torch.tensor([0] * 5 + [1] * 4 + [2])
    expected = (a.mean(0) - b.mean(0)).square().mean() + np.mean((np.cov(a.T) - np.cov(b.T)) ** 2)
    assert distances.coral_distance(torch.cat([a, b, lone]), domains) == pytest.approx(expected)
    assert distances.coral_distance(a, domains[:5]) == 0


def test_the_subspace_distance_sums_the_principal_sines_at_any_scale():
    source, target = batches(4, 4)
    sines, mismatch = distances.subspace_distance(source, 30 * target)
    assert sines == pytest.approx(np.sin(scipy.linalg.subspace_angles(source.T, target.T)).sum())
    first, second = (scipy.linalg.svd(each.T, full_matrices=False)[0] for each in (source, target))
    left, _, right = scipy.linalg.svd(first.T @ second)
    assert mismatch == pytest.approx(np.linalg.norm(abs(left) - abs(right.T)))
    inputs = source.requires_grad_(), target.requires_grad_()
    assert torch.autograd.gradcheck(distances.subspace_distance, inputs)


@pytest.mark.parametrize("rows", [[0, 0, 1, 1, 1, 2], [0, 0, 0], list(range(20))])
def test_repeated_clips_and_large_batches_leave_the_subspaces_gradient_bounded(rows):
    source, target = (each.requires_grad_() for each in batches(20, 20))
    sum(distances.subspace_distance(source, target[rows])).backward()
    assert 0 < target.grad.abs().max() < 100


@each_method
def test_it_learns_its_sources_and_is_saved_whole(method, parts, build, tmp_path):
    sources, unlabelled, test = parts
    fitted = build(method, steps=25, learning_rate=0.01, classes=["anger", "sadness"])
    fitted.fit(sources, unlabelled)
    assert fitted.method_.summary["validation_uar"] > 80
    together = fitted.predict_proba(test)
    fitted.save(tmp_path / "model")
    (tmp_path / "backbone").rename(tmp_path / "gone")
    loaded = Recognizer.load(tmp_path / "model", "cpu")
    np.testing.assert_allclose(loaded.predict_proba(test), together, atol=1e-6)
    np.testing.assert_allclose(loaded.predict_proba(test[3:4]), together[3:4], atol=1e-5)


@pytest.mark.gpu
@each_method
def test_it_learns_on_a_card_and_predicts_alike_on_the_cpu(method, parts, build, tmp_path):
    sources, unlabelled, test = parts
    settings = {"steps": 25, "learning_rate": 0.01, "device": "cuda", "precision": "auto"}
    fitted = build(method, classes=["anger", "sadness"], **settings).fit(sources, unlabelled)
    assert fitted.method_.summary["validation_uar"] > 80
    fitted.save(tmp_path / "model")
    on_cpu = Recognizer.load(tmp_path / "model", "cpu").predict_proba(test)
    np.testing.assert_allclose(on_cpu, fitted.predict_proba(test), atol=0.02)


@pytest.mark.parametrize(
    ("method", "term"),
    [
        ("mran", "mmd"),
        *(("rsd", term) for term in ("subspace", "mismatch")),
        *(("difex", term) for term in ("teacher", "exploration", "coral")),
    ],
)
def test_every_term_reaches_the_weights(method, term, parts, build):
    sources, unlabelled, test = parts
    first, again, without = (
        build(method, **settings).fit(sources, unlabelled).predict_proba(test[:2])
        for settings in ({}, {}, {f"{term}_weight": 0})
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, without)


@each_method
def test_only_mran_and_rsd_hear_the_target(method, parts, build):
    sources, unlabelled, test = parts
    first, second = (
        build(method, precision="bfloat16").fit(sources, target).predict_proba(test[:2])
        for target in (unlabelled[:8], unlabelled[8:])
    )
    assert np.array_equal(first, second) == (method in ("resnet", "difex"))


@pytest.mark.parametrize("stop", [2, 5], ids=["in the teacher", "in the student"])
def test_a_resumed_run_ends_as_an_unbroken_one(stop, parts, build, tmp_path, monkeypatch):
    sources, _, test = parts
    expected = build("difex").fit(sources).predict_proba(test)
    steps, train_step = [], loop.FineTuning.train_step

    def interrupted_once(self):
        steps.append(self.step)
        if len(steps) == stop + 1:
            raise KeyboardInterrupt
        train_step(self)

    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(loop.FineTuning, "train_step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        build("difex").fit(sources, checkpoints=tmp_path / "run")
    resumed = build("difex").fit(sources, checkpoints=tmp_path / "run")
    assert len(steps) == 2 * 3 + 1
    np.testing.assert_array_equal(resumed.predict_proba(test), expected)


def test_what_cannot_be_learned_from_is_named(parts, build, tmp_path):
    with pytest.raises(InputError, match="'mran' learns from unlabelled recordings too"):
        build("mran").fit(parts[0])
    with pytest.raises(InputError, match="diverged"):
        build("resnet", learning_rate=1e30).fit(parts[0])
    soundfile.write(tmp_path / "short.wav", np.linspace(-0.5, 0.5, 300), 16_000)
    with pytest.raises(InputError, match=r"short\.wav: has 300 samples"):
        build("resnet").fit(parts[0]).predict([tmp_path / "short.wav"])
