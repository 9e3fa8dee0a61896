"""The clips of one run: which ones train, which validate, and what is known of each."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastser.data.splits import split_validation
from fastser.training.domains import encode_domains
from fastser.training.objective import UNKNOWN
from fastser.training.settings import TrainingSettings
from fastser.training.variants import Variant

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """A clip's number is its place in `paths`. Validation clips come last.

    Attributes:
        labels: (training clips,) each clip's class; -1 for a target clip.
        domains: For each domain head, (training clips,) each clip's value; -1 where unknown.
        validation_labels: (validation clips,) the classes of the held-out source clips.
    """

    paths: list[str]
    labels: np.ndarray
    domains: dict[str, np.ndarray]
    validation_labels: np.ndarray

    @property
    def num_classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def head_sizes(self) -> dict[str, int]:
        """How many values each domain head tells apart."""
        return {attribute: int(values.max()) + 1 for attribute, values in self.domains.items()}

    @property
    def class_pools(self) -> list[np.ndarray]:
        """The training clips of each class."""
        return [np.flatnonzero(self.labels == label) for label in range(self.num_classes)]

    @property
    def target_pool(self) -> np.ndarray:
        """The unlabelled clips that some domain head can learn from."""
        known = np.any([values != UNKNOWN for values in self.domains.values()], axis=0)
        return np.flatnonzero((self.labels == UNKNOWN) & known)

    @property
    def validation_clips(self) -> range:
        return range(len(self.labels), len(self.paths))


def build_dataset(
    labelled: pd.DataFrame,
    unlabelled: pd.DataFrame | None,
    variant: Variant,
    settings: TrainingSettings,
    seed: int,
) -> Dataset:
    """Hold out source speakers and fix the domain heads, from the tables alone."""
    training, validation = split_validation(labelled, seed)
    if unlabelled is not None and (variant.domain_heads or variant.fusion):
        training = pd.concat([training, unlabelled.assign(label=UNKNOWN)], ignore_index=True)
    dataset = Dataset(
        paths=[*training["path"], *validation["path"]],
        labels=training["label"].to_numpy(np.int64),
        domains=encode_domains(training, settings.attributes) if variant.domain_heads else {},
        validation_labels=validation["label"].to_numpy(np.int64),
    )
    if variant.domain_heads and unlabelled is not None and not len(dataset.target_pool):
        logger.warning("No domain head knows the unlabelled clips: name their corpus or language")
    return dataset
