"""The training loop: a budget of steps, with checks on held-out source speakers."""

import logging
import math
from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fastser.array_file import Snapshot
from fastser.clips import Clips, prefers_slots
from fastser.data.metrics import uar
from fastser.errors import InputError
from fastser.methods.method import SPECTROGRAM
from fastser.methods.network.batches import (
    Sampler,
    draw_views,
    longest_span,
    render_latent,
    render_views,
)
from fastser.methods.network.checkpoints import (
    Checkpoint,
    join_groups,
    load_autoencoder,
    load_moments,
    moments_of,
    resume,
    save_if_due,
    take_group,
)
from fastser.methods.network.dataset import Dataset
from fastser.methods.network.encoder_frames import EncoderFrames, fit_scalers
from fastser.methods.network.front_end import Heard
from fastser.methods.network.inference import predict_clips
from fastser.methods.network.monitoring import DomainAccuracy, LossLog, diverged
from fastser.methods.network.objective import Objective, reversal_coefficient
from fastser.methods.network.pretraining import BATCH_SIZE as PRETRAINING_BATCH_SIZE
from fastser.methods.network.pretraining import Pretraining
from fastser.methods.network.processes import current_processes
from fastser.methods.network.runtime import (
    autocast,
    choose_precision,
    is_graphed,
    mixed_precision,
    repeated,
    seeded,
)
from fastser.methods.network.settings import TrainingSettings, Variant, build_model
from fastser.methods.network.store import ClipStore
from fastser.models import ADoGT
from fastser.ops.adadelta import FusedAdadelta
from fastser.progress import progress_bar, track

_WATCHED_CLIPS = 128

logger = logging.getLogger(__name__)


@dataclass
class TrainingState:
    """All that a step changes. Batches, windows, dropout and the schedules follow from `step`."""

    model: ADoGT
    objective: Objective
    optimizer: Optimizer
    pretraining: Pretraining | None
    step: int = 0
    losses: LossLog = field(default_factory=lambda: LossLog("the loss"))
    validation_uars: dict[int, float] = field(default_factory=dict)  # By step.
    domain_accuracy: DomainAccuracy = field(default_factory=DomainAccuracy)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def best_step(self) -> int:
        """The step of the best validation; of equals, the one that trained longest."""
        return max(reversed(self.validation_uars), key=self.validation_uars.__getitem__)

    def snapshot(self) -> Snapshot:
        """The state between two steps. On the CPU its arrays last only until the next one."""
        values = {
            "step": self.step,
            "losses": self.losses.read(),
            "validation_uars": list(self.validation_uars.items()),
            "domain_accuracy": self.domain_accuracy.curves,
        }
        groups = {
            "model": self.model.state_dict(),
            "objective": self.objective.state_dict(),
            "optimizer": moments_of(self.optimizer),
            "best_weights": self.best_weights,
            "domain_counts": self.domain_accuracy.counts,
        }
        if self.pretraining:
            values["pretraining_losses"] = self.pretraining.losses.read()
            groups["pretraining"] = moments_of(self.pretraining.optimizer)
        return Snapshot(values, join_groups(groups))

    def restore(self, snapshot: Snapshot) -> None:
        """Take an untrained state to where the same run's `snapshot` was made."""
        values, arrays = snapshot
        device = next(self.model.parameters()).device
        self.step = values["step"]
        self.losses.extend(values["losses"])
        self.validation_uars = dict(values["validation_uars"])
        saved = take_group(arrays, "domain_counts")
        counts = {head: saved[head].to(device) for head in self.model.domain_heads if head in saved}
        self.domain_accuracy = DomainAccuracy(values["domain_accuracy"], counts)
        self.model.load_state_dict(take_group(arrays, "model"))
        self.objective.load_state_dict(take_group(arrays, "objective"))
        load_moments(self.optimizer, take_group(arrays, "optimizer"))
        self.best_weights = take_group(arrays, "best_weights")
        if self.pretraining:
            self.pretraining.losses.extend(values["pretraining_losses"])
            load_moments(self.pretraining.optimizer, take_group(arrays, "pretraining"))


class _Draw(IntEnum):
    """What random numbers are drawn for. Each use has its own, so variants share their batches."""

    WEIGHTS = auto()
    PRETRAINING = auto()
    SOURCE = auto()
    TARGET = auto()
    STEP = auto()
    PRETRAINING_STEP = auto()


class Trainer:
    """One run of one variant. Building it reads every file; `run` trains.

    With a `checkpoint`, it starts from what that holds and keeps it up to date. Among several
    processes, each takes its share of every batch, and only the leader is given the checkpoint.
    `mix` holds the classes' shares in the target, which place the centre of an encoder's frames.
    """

    def __init__(
        self,
        variant: Variant,
        settings: TrainingSettings,
        data: Dataset,
        seed: int,
        device: str,
        checkpoint: Checkpoint | None = None,
        mix: np.ndarray | None = None,
    ) -> None:
        self.variant, self.settings, self.data, self.seed = variant, settings, data, seed
        self.checkpoint, self.processes = checkpoint, current_processes()
        if settings.batch_size < self.processes.count:
            raise InputError(
                f"batch_size is {settings.batch_size}, too few clips to share among "
                f"{self.processes.count} processes"
            )
        self.device = torch.device(device)
        # A user's module may read its tensors' values, which a graph could not replay.
        self.slotted = prefers_slots(self.device) and not variant.network
        self.precision = choose_precision(settings.precision, self.device)
        budget = settings.cache_megabytes * 2**20
        most_views = max(
            settings.batch_size + settings.unlabelled_batch_size, PRETRAINING_BATCH_SIZE
        )
        encoder = (
            None if settings.features == SPECTROGRAM else EncoderFrames(settings.features, device)
        )
        spare = most_views, longest_span(settings)
        self.store = ClipStore(
            data.paths, settings.conditioning, budget, self.device, *spare, encoder
        )
        self.encoder, self.scaler = encoder, None  # Prediction needs both.
        if encoder:
            means = torch.stack(self.store.latent_means).numpy(force=True)
            *scalers, self.scaler = fit_scalers(means, data, mix, not settings.whole_clips)
            self.store.scale_latents(scalers)

        self.samplers = [Sampler(data.class_pools, settings.batch_size, self._rng(_Draw.SOURCE))]
        if len(targets := data.target_pool):
            size = settings.unlabelled_batch_size
            self.samplers.append(Sampler([targets], size, self._rng(_Draw.TARGET)))

        with seeded(self._rng(_Draw.WEIGHTS), self.device):
            width = encoder.width if encoder else None
            model = build_model(variant, settings, data.num_classes, data.head_sizes, width)
        if settings.autoencoder and model.autoencoder is not None:
            load_autoencoder(model.autoencoder, Path(settings.autoencoder))
        model.to(self.device)
        objective = Objective(variant, settings, data.num_classes).to(self.device)
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        if graphed := self.slotted and is_graphed(self.device):
            model.reversal.keep_on(self.device)
        if graphed or (self.device.type == "cpu" and not variant.network):
            optimizer: Optimizer = FusedAdadelta(weights, settings.learning_rate, graphed)
        else:
            optimizer = torch.optim.Adadelta(weights, settings.learning_rate)
        pretraining = Pretraining(model.autoencoder, self.precision) if model.autoencoder else None
        self.state = TrainingState(model, objective, optimizer, pretraining)
        self._replica: nn.Module = model
        self._encoded: dict[range, list[Heard] | None] = {}
        self._last_check: np.ndarray | None = None
        self._update = repeated(self.update, self.device) if self.slotted else self.update
        resume(checkpoint, self.state)

    def run(self) -> TrainingState:
        """Train until the budget or the patience runs out. Early stopping restores the best."""
        state, settings = self.state, self.settings
        if state.pretraining and state.step == 0:
            self._pretrain(state.pretraining)
        self._replica = self.processes.replicate(state.model)
        with progress_bar() as bar:
            task = bar.add_task("Training", total=settings.steps, completed=state.step)
            while not self._finished():
                self.train_step()
                if state.step % settings.validate_every == 0 or state.step == settings.steps:
                    bar.update(task, description=f"Training (held-out UAR {self.validate():.1f})")
                save_if_due(self.checkpoint, state, self._finished())
                bar.advance(task)
        if settings.patience:
            state.model.load_state_dict(state.best_weights)
        return state

    def train_step(self) -> None:
        """One update, on a class-balanced batch of source clips and a batch of target clips."""
        state, rng = self.state, self._rng(_Draw.STEP, self.state.step)
        self._follow_schedules()
        clips = np.concatenate([sampler.batch(state.step) for sampler in self.samplers])
        share = self.processes.share(len(clips))
        views = draw_views(self.store, clips, self.settings, rng, share)
        targets = [of[clips[share]] for of in (self.data.labels, *self.data.domains.values())]
        with seeded(self.processes.own(rng), self.device):  # A replay reads the generator anew.
            loss, counts = self._update(torch.from_numpy(np.vstack([views, *targets])))
        state.domain_accuracy.add(counts)
        state.losses.add(self.processes.sum(loss) / self.processes.count)
        state.step += 1

    def update(self, batch: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """All of a step's arithmetic, which a GPU replays as one graph: so it reads no value.

        `batch` has a column for each clip: its view's four numbers, its label and its domains.
        Returns the loss and the domain heads' counts.
        """
        state = self.state
        layout = batch[:4], self.settings.window, self.slotted
        views, latent = render_views(self.store.rows, *layout), self.store.latent
        given = {} if latent is None else {"latent": render_latent(latent, *layout)}
        labels, *values = batch[4:].long().to(self.device, non_blocking=True)
        domains = dict(zip(self.data.domains, values, strict=True))
        state.optimizer.zero_grad()
        with (autocast if self.variant.network else mixed_precision)(self.precision, self.device):
            output = self._replica(views, **given)
            loss = state.objective(output, labels, domains)
        loss.backward()
        state.optimizer.step()
        return loss.detach(), DomainAccuracy.count(output.domain_logits, domains)

    def _follow_schedules(self) -> None:
        """A graph finds both numbers in tensors, which are overwritten between its replays."""
        model, step, [group] = self.state.model, self.state.step, self.state.optimizer.param_groups
        if not model.training:
            model.train()
        model.reversal.coefficient = reversal_coefficient(self.variant, self.settings, step)
        rate = self.settings.learning_rate * (1 - step / self.settings.steps)
        group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate

    def validate(self) -> float:
        """Return the UAR on the held-out speakers, and keep the best weights for early stopping.

        A check that decides nothing, and only shows the progress, takes a sample of their clips.
        """
        state, settings, held_out = self.state, self.settings, self.data.validation_clips
        is_last = state.step == settings.steps
        stride = 1 if is_last or settings.patience else math.ceil(len(held_out) / _WATCHED_CLIPS)
        loss = np.mean(state.losses.read()[max(state.validation_uars, default=0) :])
        probabilities = self._predict(held_out[::stride])
        if not np.isfinite(probabilities).all():
            raise diverged("the predictions are not finite", state.step)
        score = uar(self.data.validation_labels[::stride], probabilities.argmax(1))
        logger.debug("Step %d: loss %.3f, held-out UAR %.1f", state.step, loss, score)
        state.validation_uars[state.step] = score
        state.domain_accuracy.close_interval(state.step)
        if is_last and not settings.patience:
            self._last_check = probabilities
        if settings.patience and state.best_step == state.step:
            weights = state.model.state_dict()
            state.best_weights = {name: weight.clone() for name, weight in weights.items()}
        return score

    def predict_held_out(self) -> np.ndarray:
        """(validation clips, classes) probabilities. Every process must call it."""
        known = self._last_check
        return self._predict(self.data.validation_clips) if known is None else known

    def _predict(self, clips: range) -> np.ndarray:
        share = clips[self.processes.share(len(clips))]
        return np.concatenate(self.processes.gather(self._predict_share(share)))

    def _predict_share(self, share: range) -> np.ndarray:
        if not share:
            return np.empty((0, self.data.num_classes))
        model = self.state.model
        # From the first step the autoencoder is fixed.
        if self.state.step and share not in self._encoded:
            self._encoded = {share: self.store.with_frozen_latents(share, model)}
        return predict_clips(model, self._encoded.get(share) or map(self.store.clip, share))

    def _finished(self) -> bool:
        state = self.state
        since_best = sum(step > state.best_step for step in state.validation_uars)
        return state.step >= self.settings.steps or 0 < self.settings.patience <= since_best

    def _pretrain(self, pretraining: Pretraining) -> None:
        """Train the autoencoder on source and target clips. Each process takes whole batches."""
        clips = np.arange(len(self.data.labels))
        sampler = Sampler([clips], PRETRAINING_BATCH_SIZE, self._rng(_Draw.PRETRAINING))

        def batch(step: int) -> Clips:
            rng = self._rng(_Draw.PRETRAINING_STEP, step)
            views = torch.from_numpy(
                draw_views(self.store, sampler.batch(step), self.settings, rng)
            )
            views = views.to(self.device, non_blocking=True) if self.slotted else views
            return render_views(self.store.rows, views, self.settings.window, self.slotted)

        steps = range(pretraining.step, self.settings.autoencoder_steps)
        batches = map(batch, track(steps, "Training the autoencoder"))
        pretraining.run(batches, self.checkpoint, self.state)

    def _rng(self, draw: _Draw, step: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, draw, step])
