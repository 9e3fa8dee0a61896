"""What a user can set about a network and its training. docs/adogt.md explains each field."""

import math
from dataclasses import dataclass
from typing import Literal

from fastser.errors import InputError

ATTRIBUTES = ("speaker", "gender", "language", "elicitation", "corpus")

_RANGES = {
    "steps": (1, math.inf),
    "batch_size": (1, 4096),
    "unlabelled_batch_size": (0, 4096),
    "learning_rate": (1e-12, math.inf),
    "validate_every": (1, math.inf),
    "patience": (0, math.inf),
    "window": (8, 700),
    "tempo": (0, 1),
    "warp": (0, 1),
    "center_scale": (0, math.inf),
    "center_alpha": (0, 1),
    "domain_weight": (0, math.inf),
    "autoencoder_steps": (0, math.inf),
    "dropout": (0, 0.99),
    "cache_megabytes": (0, math.inf),
}


@dataclass(frozen=True)
class TrainingSettings:
    """The settings of every variant; each ignores those of the parts that it lacks."""

    steps: int = 600
    batch_size: int = 32
    unlabelled_batch_size: int = 16
    learning_rate: float = 1.0
    validate_every: int = 50
    patience: int = 0

    conditioning: bool = True
    window: int = 128
    tempo: float = 0.15
    warp: float = 0.15

    center_scale: float = 1 / 16
    center_alpha: float = 0.5

    domains: str = "auto"
    domain_weight: float = 0.5
    reversal: Literal["constant", "ramp"] = "constant"

    autoencoder: str = ""
    autoencoder_steps: int = 100
    activation: Literal["tanh", "relu", "identity"] = "tanh"
    dropout: float = 0.5

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    cache_megabytes: int = 2048

    def __post_init__(self) -> None:
        for name, (lowest, highest) in _RANGES.items():
            value = getattr(self, name)
            if not (lowest <= value <= highest and math.isfinite(value)):
                upper = f" and at most {highest}" if math.isfinite(highest) else ""
                raise InputError(f"{name} must be at least {lowest}{upper}, not {value}")
        if not set(self.attributes or ()) <= set(ATTRIBUTES):
            raise InputError(
                f"domains must be 'auto' or any of {', '.join(ATTRIBUTES)} joined by '+', "
                f"not {self.domains!r}"
            )

    @property
    def attributes(self) -> list[str] | None:
        """The domain attributes that the user named, if any."""
        return None if self.domains == "auto" else self.domains.split("+")
