"""The systems that an experiment compares, and how a user's settings reach them."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from fastser.errors import InputError
from fastser.features.own import named_features
from fastser.methods.method import (
    FUSING,
    METHODS,
    SPECTROGRAM,
    Method,
    check_settings,
    is_network,
    setting_names,
    takes_features,
    unusable_features,
)
from fastser.methods.own import named_method
from fastser.methods.selection import fit_method
from fastser.plugins import told_apart

IMAGE = "image"  # What the fine-tuned ResNets take in place of features.
BASELINES = ("svm", "cnn", "resnet")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """A method, its fixed settings, and the values to choose among for others.

    Attributes:
        label: Its name in tables, where the method's own would not tell it from the others.
        calibrated: Whether its probabilities matter, or only its predictions.
    """

    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    select: dict[str, Sequence[Any]] = field(default_factory=dict)
    label: str = ""
    calibrated: bool = True

    def trials(self) -> list[Any]:
        """Check every value. Return the full settings, as fixed and with each value to select."""
        changes = ({name: value} for name, values in self.select.items() for value in values)
        return [check_settings(self.method, self.settings | change) for change in [{}, *changes]]

    @property
    def free(self) -> set[str]:
        """The settings that it has and does not fix itself."""
        has_one_input = is_network(self.method) and self.method not in FUSING
        fixed = {*self.settings, *(["features"] if has_one_input else [])}
        return set(setting_names(self.method)) - fixed

    def given(self, settings: Mapping[str, Any], select: Mapping[str, Sequence[Any]]) -> Self:
        """This candidate with those of a user's settings that are `free`, each checked."""
        given = replace(
            self,
            settings=self.settings
            | {name: settings[name] for name in settings if name in self.free},
            select={name: list(values) for name, values in select.items() if name in self.free},
        )
        given.trials()
        return given

    def fit(
        self, sources: pd.DataFrame, unlabelled: pd.DataFrame | None, seed: int, device: str
    ) -> Method:
        return fit_method(
            self.method,
            self.settings,
            self.select,
            sources,
            unlabelled,
            seed=seed,
            device=device,
            calibrated=self.calibrated,
        )


def input_name(settings: Mapping[str, Any]) -> str:
    """What a method with these settings learns from, as the column `features` names it."""
    return settings.get("features", IMAGE if "backbone" in settings else SPECTROGRAM)


def list_methods(methods: Any) -> list[str]:
    """Distinct names for one method or several, of which any may be a user's own."""
    return told_apart(map(named_method, _listed(methods)), reserved=METHODS)


def list_features(features: Any) -> list[str]:
    return told_apart(map(named_features, _listed(features)))


def _listed(given: Any) -> list[Any]:
    single = isinstance(given, str | os.PathLike) or callable(given) or hasattr(given, "fit")
    return [given] if single else [] if given is None else list(given)


def check_names(candidates: Sequence[Candidate], names: Sequence[str]) -> None:
    """Raise unless each of a user's settings is one that some candidate leaves open."""
    free = {name for candidate in candidates for name in candidate.free}
    for name in names:
        if name not in free:
            raise InputError(f"unknown setting {name!r}: choose from {', '.join(sorted(free))}")


def check_features(methods: Sequence[str], features: Sequence[str]) -> None:
    """Raise unless some method can use each of the features. Name a method that can use none."""
    for name in features:
        if not any(takes_features(method, name) for method in methods):
            raise unusable_features(methods, name)
    for method in methods:
        if features and not any(takes_features(method, name) for name in features):
            own = getattr(check_settings(method, {}), "features", "its usual input")
            logger.warning("%s cannot use %s, so it takes %s", method, " or ".join(features), own)


def list_candidates(
    methods: Sequence[str],
    features: Sequence[str],
    settings: Mapping[str, Any],
    select: Mapping[str, Sequence[Any]],
) -> list[Candidate]:
    """Pair each method with the `features` it can use, and give it those settings that it has.

    Every value is checked here, before any training.
    """
    bare = [Candidate(method) for method in dict.fromkeys(methods)]
    check_names(bare, [*settings, *select])
    paired = []
    for each in bare:
        usable = [{"features": name} for name in features if takes_features(each.method, name)]
        paired += [each.given({**settings, **one}, select) for one in usable or [{}]]
    return [each for place, each in enumerate(paired) if each not in paired[:place]]
