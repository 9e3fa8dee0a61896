"""What a user chooses: one of the paper's systems, and the settings that docs/adogt.md explains."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastser.errors import InputError
from fastser.methods.method import SPECTROGRAM, MethodSettings, Range
from fastser.models.adogt import ADoGT, Fusion

ATTRIBUTES = ("speaker", "gender", "language", "elicitation", "corpus")


@dataclass(frozen=True)
class TrainingSettings(MethodSettings):
    """The settings of every variant; each ignores those of the parts that it lacks."""

    steps: Annotated[int, Range(1)] = 600
    batch_size: Annotated[int, Range(1, 4096)] = 32
    unlabelled_batch_size: Annotated[int, Range(0, 4096)] = 16
    learning_rate: Annotated[float, Range(1e-12)] = 1.0
    validate_every: Annotated[int, Range(1)] = 50
    patience: Annotated[int, Range(0)] = 0

    conditioning: bool = True
    window: Annotated[int, Range(8, 700)] = 128
    tempo: Annotated[float, Range(0, 1)] = 0.15
    warp: Annotated[float, Range(0, 1)] = 0.15

    center_scale: Annotated[float, Range(0)] = 1 / 16
    center_alpha: Annotated[float, Range(0, 1)] = 0.5

    domains: str = "auto"
    domain_weight: Annotated[float, Range(0)] = 0.5
    reversal: Literal["constant", "ramp"] = "constant"

    features: str = SPECTROGRAM  # Or a speech encoder, whose frames replace the autoencoder's.
    autoencoder: str = ""
    autoencoder_steps: Annotated[int, Range(0)] = 100
    activation: Literal["tanh", "relu", "identity"] = "tanh"
    dropout: Annotated[float, Range(0, 0.99)] = 0.5

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    cache_megabytes: Annotated[int, Range(0)] = 2048

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.autoencoder and self.features != SPECTROGRAM:
            raise InputError("features take the autoencoder's place: give only one of the two")
        if not set(self.attributes or ()) <= set(ATTRIBUTES):
            raise InputError(
                f"domains must be 'auto' or any of {', '.join(ATTRIBUTES)} joined by '+', "
                f"not {self.domains!r}"
            )

    @property
    def attributes(self) -> list[str] | None:
        """The domain attributes that the user named, if any."""
        return None if self.domains == "auto" else self.domains.split("+")


@dataclass(frozen=True)
class Variant:
    """Which parts of ADoGT a system has.

    Attributes:
        fusion: How the autoencoder's branch joins the supervised one; None leaves it out.
        domain_heads: Whether heads learn to tell the domains from the embedding.
        reversal: Whether the encoder works against those heads, or with them.
        center_loss: Whether each class's embeddings are drawn together.
        network: Builds a user's own, for a number of classes, to train in ADoGT's place.
    """

    fusion: Fusion | None = None
    domain_heads: bool = False
    reversal: bool = False
    center_loss: bool = False
    network: Callable[[int], Any] | None = None


VARIANTS = {
    "cnn": Variant(),
    "multitask": Variant(domain_heads=True),
    "dann": Variant(domain_heads=True, reversal=True),
    "dg": Variant(domain_heads=True, reversal=True, center_loss=True),
    "concatenate": Variant("concatenate"),
    "transformer_c": Variant("transformer_c"),
    "tgfm": Variant("tgfm"),
    "adogt": Variant("tgfm", domain_heads=True, reversal=True, center_loss=True),
}


def build_model(
    variant: Variant,
    settings: TrainingSettings,
    num_classes: int,
    head_sizes: Mapping[str, int],
    latent_width: int | None = None,
) -> ADoGT:
    """An untrained network of this variant."""
    if variant.network:
        return variant.network(num_classes)
    parts = variant.fusion, settings.activation, settings.dropout, latent_width
    return ADoGT(num_classes, head_sizes, *parts, random_autoencoder=settings.autoencoder_steps > 0)
