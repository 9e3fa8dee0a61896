"""The training loop: a budget of steps, with early stopping on held-out source speakers."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastser.data.metrics import uar
from fastser.models import ADoGT
from fastser.nn import Clips
from fastser.progress import progress_bar, track
from fastser.training import pretraining
from fastser.training.autoencoder_file import load_autoencoder
from fastser.training.dataset import Dataset
from fastser.training.divergence import LossLog, divergence
from fastser.training.domain_accuracy import DomainAccuracy
from fastser.training.inference import predict_clips
from fastser.training.objective import Objective, reversal_coefficient
from fastser.training.runtime import autocast, choose_precision, seeded
from fastser.training.sampling import Sampler
from fastser.training.settings import TrainingSettings
from fastser.training.store import ClipStore, pack
from fastser.training.variants import Variant, build_model

logger = logging.getLogger(__name__)


class _Draw(IntEnum):
    """What random numbers are drawn for. Each use has its own, so variants share their batches."""

    WEIGHTS = auto()
    PRETRAINING = auto()
    SOURCE = auto()
    TARGET = auto()
    STEP = auto()


@dataclass
class TrainingState:
    """All that a step changes. Batches, windows, dropout and the schedules follow from `step`."""

    model: ADoGT
    objective: Objective
    optimizer: torch.optim.Optimizer
    step: int = 0
    losses: LossLog = field(default_factory=lambda: LossLog("the loss"))
    validation_uars: dict[int, float] = field(default_factory=dict)  # By step.
    domain_accuracy: DomainAccuracy = field(default_factory=DomainAccuracy)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def best_step(self) -> int:
        """The step of the best validation; of equals, the one that trained longest."""
        return max(reversed(self.validation_uars), key=self.validation_uars.__getitem__)


class Trainer:
    """One run of one variant. Building it reads every file; `run` trains."""

    def __init__(
        self, variant: Variant, settings: TrainingSettings, data: Dataset, seed: int, device: str
    ) -> None:
        self.variant, self.settings, self.data, self.seed = variant, settings, data, seed
        self.device = torch.device(device)
        self.precision = choose_precision(settings.precision, self.device)
        self.store = ClipStore(data.paths, settings.cache_megabytes * 2**20, self.device)

        self.samplers = [Sampler(data.class_pools, settings.batch_size, self._rng(_Draw.SOURCE))]
        if len(targets := data.target_pool):
            size = settings.unlabelled_batch_size
            self.samplers.append(Sampler([targets], size, self._rng(_Draw.TARGET)))

        with seeded(self._rng(_Draw.WEIGHTS), self.device):
            model = build_model(variant, settings, data.num_classes, data.head_sizes)
        if settings.autoencoder and model.autoencoder is not None:
            load_autoencoder(model.autoencoder, Path(settings.autoencoder))
        model.to(self.device)
        objective = Objective(variant, settings, data.num_classes).to(self.device)
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = torch.optim.Adadelta(weights, settings.learning_rate)
        self.state = TrainingState(model, objective, optimizer)

    def run(self) -> TrainingState:
        """Train until the budget or the patience runs out, and leave the best weights in place."""
        state, settings = self.state, self.settings
        if state.model.autoencoder is not None and state.step == 0:
            pretraining.pretrain(
                state.model.autoencoder, self._unlabelled_batches(), self.precision
            )
        with progress_bar() as bar:
            task = bar.add_task("Training", total=settings.steps, completed=state.step)
            while not self._finished():
                self.train_step()
                if state.step % settings.validate_every == 0 or state.step == settings.steps:
                    bar.update(task, description=f"Training (held-out UAR {self.validate():.1f})")
                bar.advance(task)
        state.model.load_state_dict(state.best_weights)
        return state

    def train_step(self) -> None:
        """One update, on a class-balanced batch of source clips and a batch of target clips."""
        state, rng = self.state, self._rng(_Draw.STEP, self.state.step)
        model = state.model.train()
        model.reversal.coefficient = reversal_coefficient(self.variant, self.settings, state.step)
        remaining = 1 - state.step / self.settings.steps
        state.optimizer.param_groups[0]["lr"] = self.settings.learning_rate * remaining

        clips = np.concatenate([sampler.batch(state.step) for sampler in self.samplers])
        windows = list(self.store.random_windows(clips, rng))
        latent = self.store.latent(model, windows)
        labels = self._to_device(self.data.labels[clips])
        domains = {name: self._to_device(of[clips]) for name, of in self.data.domains.items()}

        with seeded(rng, self.device), autocast(self.precision, self.device):
            output = model(pack(windows), latent=latent)
            loss = state.objective(output, labels, domains)
        state.domain_accuracy.add(output.domain_logits, domains)
        state.losses.add(loss)
        loss.backward()
        state.optimizer.step()
        state.optimizer.zero_grad()
        state.step += 1

    def validate(self) -> float:
        """Return the UAR on the held-out speakers, and keep the weights if it is the best yet."""
        state = self.state
        loss = np.mean(state.losses.read()[max(state.validation_uars, default=0) :])
        clips = ((clip, self.store.spectrogram(clip)) for clip in self.data.validation_clips)
        probabilities = predict_clips(state.model, clips, self.store.latent)
        if not np.isfinite(probabilities).all():
            raise divergence("the predictions are not finite", state.step)
        score = uar(self.data.validation_labels, probabilities.argmax(1))
        logger.debug("Step %d: loss %.3f, held-out UAR %.1f", state.step, loss, score)
        state.validation_uars[state.step] = score
        state.domain_accuracy.close_interval(state.step)
        if state.best_step == state.step:
            weights = state.model.state_dict()
            state.best_weights = {name: weight.clone() for name, weight in weights.items()}
        return score

    def _finished(self) -> bool:
        state = self.state
        since_best = sum(step > state.best_step for step in state.validation_uars)
        return state.step >= self.settings.steps or since_best >= self.settings.patience

    def _unlabelled_batches(self) -> Iterator[Clips]:
        """Source and target training clips alike, for the autoencoder."""
        rng = self._rng(_Draw.PRETRAINING)
        sampler = Sampler([np.arange(len(self.data.labels))], pretraining.BATCH_SIZE, rng)
        for step in track(range(self.settings.autoencoder_steps), "Training the autoencoder"):
            yield pack(list(self.store.random_windows(sampler.batch(step), rng)))

    def _rng(self, draw: _Draw, step: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, draw, step])

    def _to_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=True)
