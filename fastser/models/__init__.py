"""Networks, written once on the ops."""

from fastser.models.adogt import ADoGT, ADoGTOutput
from fastser.models.autoencoder import Autoencoder
from fastser.models.images import MIN_FRAMES

__all__ = ["MIN_FRAMES", "ADoGT", "ADoGTOutput", "Autoencoder"]
