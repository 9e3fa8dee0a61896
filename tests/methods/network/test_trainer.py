import random

import numpy as np
import pytest
import torch

from fastser import use_backend
from fastser.errors import InputError
from fastser.methods.network import trainer as trainer_module
from fastser.methods.network.monitoring import LossLog
from fastser.methods.network.settings import VARIANTS

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def weights(module):
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach()


@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_trains_all_of_its_parts_and_has_no_others(make_trainer, name):
    trainer = make_trainer(name, steps=1, autoencoder_steps=1)
    before = {key: weight.clone() for key, weight in trainer.state.model.named_parameters()}
    state = trainer.run()
    model = state.model
    assert [key for key, new in model.named_parameters() if torch.equal(new, before[key])] == []
    assert bool(model.domain_heads) == (name in ("multitask", "dann", "dg", "adogt"))
    assert (state.objective.center is not None) == (name in ("dg", "adogt"))
    assert (model.gate is not None) == (name in ("tgfm", "adogt"))


def test_a_run_matches_the_reference_back_end_step_by_step(make_trainer):
    """From the files on: the spectrograms, the autoencoder, the losses and the updates."""
    settings = {"steps": 8, "dropout": 0.0, "center_scale": 1.0}
    runs = {}
    for backend in ("reference", "numba"):
        with use_backend(backend):
            trainer = make_trainer(**settings)
            start = weights(trainer.state.model)
            runs[backend] = trainer.run()
    expected, actual = runs.values()
    np.testing.assert_allclose(actual.losses.read(), expected.losses.read(), rtol=1e-4)
    error = (weights(actual.model) - weights(expected.model)).norm()
    assert error < 1e-2 * (weights(expected.model) - start).norm()
    centers = [run.objective.center.centers for run in (actual, expected)]
    torch.testing.assert_close(*centers, atol=1e-4, rtol=0)
    assert actual.validation_uars == expected.validation_uars


def test_it_learns(make_trainer):
    state = make_trainer("cnn", steps=60, batch_size=8, validate_every=10).run()
    assert np.mean(state.losses.read()[-10:]) < 0.5 * np.log(2)
    assert state.validation_uars[state.step] >= 85


def test_the_autoencoder_learns_and_then_stays_frozen(make_trainer):
    trainer = make_trainer(steps=1, autoencoder_steps=25)
    autoencoder, clip = trainer.state.model.autoencoder, trainer.store.clip(0).spec[None]
    untrained = autoencoder.loss(clip)
    trainer.run()
    assert autoencoder.loss(clip) < 0.8 * untrained
    trained = weights(autoencoder)
    trainer.train_step()
    assert torch.equal(weights(autoencoder), trained)


def test_a_seed_repeats_a_run_whatever_the_callers_random_state(make_trainer):
    def global_state():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return torch.get_rng_state().tolist(), numpy_state[1].tolist(), random.getstate()

    before = global_state()
    first = weights(make_trainer(seed=0).run().model)
    assert global_state() == before
    torch.rand(1)
    assert torch.equal(weights(make_trainer(seed=0).run().model), first)
    assert not torch.equal(weights(make_trainer(seed=1).run().model), first)


def test_the_state_alone_carries_a_run_on(make_trainer):
    unbroken, started, resumed = (make_trainer("dg") for _ in range(3))
    started.train_step()
    resumed.state = started.state
    assert torch.equal(weights(resumed.run().model), weights(unbroken.run().model))


@pytest.mark.parametrize(("patience", "taken", "kept"), [(2, 5, 3), (0, 7, 7)])
def test_only_early_stopping_goes_back_to_the_best_weights(
    make_trainer, monkeypatch, patience, taken, kept
):
    trainer = make_trainer("cnn", steps=7, validate_every=1, patience=patience)
    scores, seen = iter([60, 50, 80, 70, 75, 99, 55]), []

    def scripted_uar(truth, predicted):
        seen.append(weights(trainer.state.model))
        return next(scores)

    monkeypatch.setattr(trainer_module, "uar", scripted_uar)
    final = weights(trainer.run().model)
    assert len(seen) == taken
    assert [step for step, then in enumerate(seen, 1) if torch.equal(then, final)] == [kept]


@pytest.mark.parametrize("patience", [0, 9])
def test_each_check_that_counts_takes_every_held_out_clip(make_trainer, monkeypatch, patience):
    monkeypatch.setattr(trainer_module, "_WATCHED_CLIPS", 2)
    sizes = []
    monkeypatch.setattr(trainer_module, "uar", lambda _, found: sizes.append(len(found)) or 0)
    trainer = make_trainer(validate_every=1, patience=patience)
    model, held_out = trainer.run().model, trainer.data.validation_clips
    assert sizes == [len(held_out) if patience else 2] * 2 + [len(held_out)] and len(held_out) > 2
    expected = trainer_module.predict_clips(model, map(trainer.store.clip, held_out))
    np.testing.assert_allclose(trainer.predict_held_out(), expected, atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_a_nan_loss_names_its_step(device):
    losses = LossLog("the loss")
    with pytest.raises(InputError, match="at step 3: the loss is nan"):
        for loss in torch.tensor([1.0, 2.0, torch.nan] + [1.0] * 50, device=device):
            losses.add(loss)


@pytest.mark.parametrize(("taken", "symptom"), [(1, "step 2: the loss"), (3, "step 3: the pred")])
def test_nan_weights_stop_the_run(make_trainer, taken, symptom):
    trainer = make_trainer("dg")
    for _ in range(taken):
        trainer.train_step()
    trainer.state.model.emotion_head.bias.data.fill_(torch.nan)
    with pytest.raises(InputError, match=symptom):
        trainer.run() if taken == 1 else trainer.validate()


@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_stays_near_float32(make_trainer, device):
    exact, mixed = (
        make_trainer(steps=2, autoencoder_steps=1, precision=precision, device=device).run()
        for precision in ("float32", "bfloat16")
    )
    assert mixed.losses.read() != exact.losses.read()
    np.testing.assert_allclose(mixed.losses.read(), exact.losses.read(), rtol=0.03)
