"""What a Recognizer asks of a method, and which class stands behind each method's name."""

import dataclasses
import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec
import numpy as np
import pandas as pd

from fastser.errors import InputError
from fastser.training.checkpoint import Checkpoints

_NETWORK = "fastser.recognizer.network_method:NetworkMethod"

DEFAULT_METHOD = "self-training"
METHODS = {
    "svm": "fastser.recognizer.linear_methods:SvmMethod",
    "mutcl": "fastser.recognizer.linear_methods:MutclMethod",
    "self-training": "fastser.recognizer.linear_methods:SelfTrainingMethod",
    "cnn": _NETWORK,
    "dann": _NETWORK,
    "dg": _NETWORK,
    "multitask": _NETWORK,
    "concatenate": _NETWORK,
    "transformer_c": _NETWORK,
    "tgfm": _NETWORK,
    "adogt": _NETWORK,
}


@dataclass(frozen=True)
class State:
    """Everything that a method learned: `values` are saved as JSON and `arrays` as safetensors."""

    values: dict[str, Any]
    arrays: dict[str, np.ndarray]


class Method(ABC):
    """One way to learn emotions from audio.

    A table has a row per clip and the text columns path, corpus, speaker, gender, language and
    elicitation. Only path and corpus are never missing, and a speaker's name is unique across
    corpora. A labelled table adds `label`, in which each of 0 ... num_classes - 1 occurs.
    """

    Settings: ClassVar[type[Any]]
    """A frozen dataclass of JSON values, each with a default. Users set its fields by name."""

    UNRECORDED: ClassVar[Mapping[str, Any]] = {}
    """What a saved model was trained with, where it does not record one of these settings."""

    def __init__(self, name: str, settings: Any, *, seed: int, device: str) -> None:
        self.name = name
        self.settings = settings
        self.seed = seed
        self.device = device
        self.summary: dict[str, Any] = {}  # JSON facts about the fit, such as validation_uar
        self.checkpoints: Checkpoints | None = None  # Where a long fit may keep its progress

    @abstractmethod
    def fit(self, labelled: pd.DataFrame, unlabelled: pd.DataFrame | None) -> None:
        """Learn from the labelled sources, adapted to the unlabelled target if there is one."""

    def adapt(self, unlabelled: pd.DataFrame) -> None:
        """Adapt a fitted or restored method to a new target, in place of any earlier one."""
        raise InputError(
            f"method {self.name!r} cannot adapt after training: "
            "fit it again with the unlabelled recordings"
        )

    @abstractmethod
    def predict_proba(self, paths: Sequence[str]) -> np.ndarray:
        """Return (clips, num_classes) probabilities, each row independent of the other clips."""

    @abstractmethod
    def state(self) -> State:
        """Return what `restore` needs beyond the name, settings and seed."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Become the fitted method that returned `state`."""


def method_class(name: str) -> type[Method]:
    """Import the class behind a method's name."""
    if name not in METHODS:
        raise InputError(f"unknown method {name!r}: choose from {', '.join(METHODS)}")
    found: type[Method] = pkgutil.resolve_name(METHODS[name])
    return found


def is_network(name: str) -> bool:
    return METHODS.get(name) == _NETWORK


def setting_names(name: str) -> list[str]:
    """List the settings that a method takes."""
    return [field.name for field in dataclasses.fields(method_class(name).Settings)]


def create_method(name: str, settings: Mapping[str, Any], *, seed: int, device: str) -> Method:
    """Build an unfitted method, with each setting converted to its declared type."""
    known = setting_names(name)
    if unknown := [setting for setting in settings if setting not in known]:
        raise InputError(
            f"method {name!r} has no setting {unknown[0]!r}: choose from {', '.join(known)}"
        )
    if not 0 <= seed < 2**32:
        raise InputError(f"seed must be between 0 and {2**32 - 1}, not {seed}")
    method = method_class(name)
    plain = {setting: _builtin(value) for setting, value in settings.items()}
    try:
        checked = msgspec.convert(plain, method.Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"bad setting for method {name!r}: {error}") from None
    return method(name, checked, seed=int(seed), device=device)


def _builtin(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
