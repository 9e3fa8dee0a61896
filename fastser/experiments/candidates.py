"""Turn one request (methods, features, settings) into the configurations to compare."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastser.errors import InputError
from fastser.recognizer.method import create_method, setting_names

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """A method, the settings that the user fixed, and the values to choose among for others."""

    method: str
    settings: dict[str, Any]
    select: dict[str, Sequence[Any]]


def list_candidates(
    methods: Sequence[str],
    features: Sequence[str],
    settings: Mapping[str, Any],
    select: Mapping[str, Sequence[Any]],
) -> list[Candidate]:
    """Pair each method with each of `features`, and give each setting to the methods that have it.

    Every value is checked here, before any training.
    """
    names_of = {method: setting_names(method) for method in methods}
    known = sorted({name for names in names_of.values() for name in names})
    if unknown := [name for name in [*settings, *select] if name not in known]:
        raise InputError(f"unknown setting {unknown[0]!r}: choose from {', '.join(known)}")
    if features and "features" not in known:
        logger.warning("The features are not used: networks learn from the spectrogram")

    candidates = []
    for method, names in names_of.items():
        fixed = {name: value for name, value in settings.items() if name in names}
        grid = {name: list(values) for name, values in select.items() if name in names}
        inputs = [{"features": name} for name in dict.fromkeys(features) if "features" in names]
        for chosen in inputs or [{}]:
            for trial in [{}, *({name: value} for name in grid for value in grid[name])]:
                create_method(method, fixed | chosen | trial, seed=0, device="cpu")
            candidates.append(Candidate(method, fixed | chosen, dict(grid)))
    return candidates
