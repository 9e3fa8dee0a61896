"""ADoGT and the paper's other networks, as methods of a Recognizer."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from fastser.array_file import Snapshot
from fastser.data.pieces import with_degraded_copies
from fastser.data.recording import Recording
from fastser.errors import InputError
from fastser.features.probe import changed_features, gives_same_values, probe
from fastser.methods.calibration import as_scores, fit_network_gain, probabilities
from fastser.methods.holdout import HeldOut
from fastser.methods.method import SPECTROGRAM, Method
from fastser.methods.network.checkpoints import Checkpoints, identify_run
from fastser.methods.network.dataset import build_dataset
from fastser.methods.network.encoder_frames import EncoderFrames
from fastser.methods.network.front_end import stream_clips
from fastser.methods.network.inference import predict_clips
from fastser.methods.network.processes import current_processes
from fastser.methods.network.settings import VARIANTS, TrainingSettings, Variant, build_model
from fastser.methods.network.trainer import Trainer
from fastser.methods.network.warm_up import compiling_ahead

_FEWEST_TO_SCALE = 8

logger = logging.getLogger(__name__)


class NetworkMethod(Method):
    """The variant of ADoGT that the method's name stands for, trained on spectrograms."""

    Settings = TrainingSettings

    _encoder: EncoderFrames | None = None
    _of_encoder: dict[str, np.ndarray]  # With one, its frames' `scaler` and its `probe`.

    @classmethod
    def needs_mix(cls, settings: TrainingSettings) -> bool:
        return settings.features != SPECTROGRAM

    def check_target(self, unlabelled: pd.DataFrame) -> None:
        self.fewest_unlabelled = _FEWEST_TO_SCALE if self.needs_mix(self.settings) else 0
        super().check_target(unlabelled)

    @property
    def variant(self) -> Variant:
        return VARIANTS[self.name]

    def keep_progress(self, folder: Path) -> None:
        self.checkpoints = Checkpoints(folder)
        if self.checkpoints.hold_whole_clips and not self.settings.whole_clips:
            logger.warning("The checkpoint's run was begun on whole clips, so it goes on with them")
            self.settings = dataclasses.replace(self.settings, whole_clips=True)

    def fit(self, labelled: pd.DataFrame, unlabelled: pd.DataFrame | None) -> None:
        variant = self.variant
        # A target's scaler must be that of its own band, and already takes the channel out.
        if unlabelled is None or not self.needs_mix(self.settings):
            labelled = with_degraded_copies(labelled)
            unlabelled = None if unlabelled is None else with_degraded_copies(unlabelled)
        data = build_dataset(labelled, unlabelled, variant, self.settings, self.seed)
        checkpoint = None
        if self.checkpoints:
            identity = identify_run(self.name, self.settings, data, self.seed)
            if self.needs_mix(self.settings):
                identity["mix"] = None if self.mix is None else self.mix.tolist()
            checkpoint = self.checkpoints.next_run(identity)
        with compiling_ahead(self.device):
            trainer = Trainer(
                variant, self.settings, data, self.seed, self.device, checkpoint, self.mix
            )
            state = trainer.run()
        self.model = state.model
        self._sizes = {"num_classes": data.num_classes, "head_sizes": data.head_sizes}
        self._encoder, self._of_encoder = trainer.encoder, {}
        if (frames := trainer.encoder) and trainer.scaler is not None:
            self.settings = dataclasses.replace(self.settings, features=frames.encoder.source)
            self._sizes["latent_width"] = frames.width
            self._of_encoder = {"scaler": trainer.scaler.numpy(), "probe": probe(frames.encoder)}
        kept_step = state.best_step if self.settings.patience else state.step
        self.summary = {
            "validation_uar": state.validation_uars[kept_step],
            "held_out": data.held_out,
            "kept_step": kept_step,
            "steps_run": state.step,
            "domain_heads": list(data.domains),
            "domain_accuracy": state.domain_accuracy.curves,
            "precision": trainer.precision,
        }
        if not self.settings.whole_clips:
            held_out = trainer.predict_held_out()
            self.gain = fit_network_gain(
                held_out, data.validation_labels, labelled["corpus"].nunique()
            )
        logger.info(
            "%s: UAR %.1f on %d held-out source clips, with the weights of step %d of %d",
            self.name,
            self.summary["validation_uar"],
            len(data.validation_labels),
            kept_step,
            state.step,
        )

    def rehearse(self, *arguments: Any, **options: Any) -> list[HeldOut]:
        """Every process must choose the same settings."""
        return current_processes().from_leader(super().rehearse(*arguments, **options))

    @torch.inference_mode()
    def predict_proba(self, recordings: list[Recording]) -> np.ndarray:
        conditioning, device = self.settings.conditioning, torch.device(self.device)
        clips = stream_clips(recordings, conditioning, "Predicting", device, self._open_encoder())
        if self._of_encoder:
            scaler = torch.tensor(self._of_encoder["scaler"], device=device)
            clips = (clip.scaled(scaler) for clip in clips)
        return probabilities(as_scores(predict_clips(self.model, clips)), self.gain, self.mix)

    def state(self) -> Snapshot:
        weights = self.model.state_dict()
        arrays = {name: weight.cpu().contiguous().numpy() for name, weight in weights.items()}
        return Snapshot(self._sizes, arrays | self._of_encoder)

    def restore(self, state: Snapshot) -> None:
        with torch.random.fork_rng(devices=[]):
            model = build_model(self.variant, self.settings, **state.values)
        weights = dict(state.arrays)
        self._of_encoder = {key: weights.pop(key) for key in ("scaler", "probe") if key in weights}
        try:
            model.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
        except RuntimeError as error:
            raise InputError(f"the weights are not those of this network. {error}") from None
        self.model, self._sizes = model.to(self.device), state.values

    def _open_encoder(self) -> EncoderFrames | None:
        """A restored model's is loaded at need, and must give what it gave in training."""
        if self._of_encoder and self._encoder is None:
            frames = EncoderFrames(self.settings.features, self.device, caching=False)
            if not gives_same_values(frames.encoder, self._of_encoder["probe"]):
                raise changed_features(self.settings.features, "values")
            self._encoder = frames
        return self._encoder
