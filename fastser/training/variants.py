"""The paper's systems, each a configuration of the one model."""

from collections.abc import Mapping
from dataclasses import dataclass

from fastser.models.adogt import ADoGT, Fusion
from fastser.training.settings import TrainingSettings


@dataclass(frozen=True)
class Variant:
    """Which parts of ADoGT a system has.

    Attributes:
        fusion: How the autoencoder's branch joins the supervised one; None leaves it out.
        domain_heads: Whether heads learn to tell the domains from the embedding.
        reversal: Whether the encoder works against those heads, or with them.
        center_loss: Whether each class's embeddings are drawn together.
    """

    fusion: Fusion | None = None
    domain_heads: bool = False
    reversal: bool = False
    center_loss: bool = False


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
    variant: Variant, settings: TrainingSettings, num_classes: int, head_sizes: Mapping[str, int]
) -> ADoGT:
    """An untrained network of this variant."""
    return ADoGT(num_classes, head_sizes, variant.fusion, settings.activation, settings.dropout)
