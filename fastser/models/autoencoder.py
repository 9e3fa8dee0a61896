"""ADoGT's convolutional autoencoder, which learns from speech without labels."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastser.models.images import FRAMES_PER_STEP, as_images
from fastser.nn import Clips, ConvReLU, ConvTranspose

# Channels in, channels out and stride of each 3x3 layer of the encoder.
LAYERS = ((1, 16, 2), (16, 32, 2), (32, 32, 2), (32, 64, 1), (64, 32, 1))
LATENT_WIDTH = 17 * 32

# Three taps along one axis. At a stride of 2, the first two filters are Haar's wavelet.
_SUM, _DIFFERENCE, _SAME = (0, 0.5**0.5, 0.5**0.5), (0, 0.5**0.5, -(0.5**0.5)), (0, 1, 0)
_BOTH = (_SUM, _DIFFERENCE)
# Each layer's filters in time and in frequency.
_WAVELETS = [([_SUM], [_SUM])] + 2 * [(_BOTH, _BOTH)] + 2 * [([_SAME], [_SAME])]


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *(ConvReLU(before, after, 3, stride) for before, after, stride in LAYERS)
        )
        self.decoder = nn.ModuleList(
            ConvTranspose(after, before, 3, stride) for before, after, stride in reversed(LAYERS)
        )

    @torch.no_grad()
    def set_to_wavelets(self) -> Self:
        """Take weights that need no training, and that training can still improve.

        The encoder becomes a Haar transform that keeps the mean of every two frames by two bins,
        and the decoder its inverse. To pass the ReLUs, each coefficient takes two channels: its
        positive and its negative part. Channels to spare stay random, and feed only each other.
        """
        signs, coefficients = torch.tensor([[1.0, -1.0], [-1.0, 1.0]]), 1
        layers: Any = zip(self.encoder, reversed(self.decoder), _WAVELETS, strict=True)
        for depth, (layer, mirror, axes) in enumerate(layers):
            filters = torch.einsum("at,bf->abtf", *map(torch.tensor, axes)).flatten(0, 1).float()
            copies = torch.kron(torch.eye(coefficients), signs if depth else signs[:, :1].clone())
            weight = torch.einsum("oi,ktf->koitf", copies, filters).flatten(0, 1)
            after, before = weight.shape[:2]
            layer.weight[:after], mirror.weight[:, :before] = 0, 0
            layer.weight[:after, :before] = mirror.weight[:after, :before] = weight
            layer.bias[:after], mirror.bias[:before] = 0, 0
            coefficients *= len(filters)
        return self

    def forward(self, images: Clips) -> Clips:
        """The reconstruction of standardised images (frames, 129, 1)."""
        hidden = self.encoder(images)
        for depth, layer in enumerate(self.decoder):
            hidden = layer(hidden.with_rows(hidden.rows.relu()) if depth else hidden)
        return hidden.cropped(images.lengths, images.steps)

    def latent(self, images: Clips) -> Clips:
        """(frames // 8, 544): the bottleneck, step for step with the supervised encoder."""
        lengths, steps = images.lengths // FRAMES_PER_STEP, images.steps // FRAMES_PER_STEP
        code = self.encoder(images).cropped(lengths, steps)
        return code.with_rows(code.rows.flatten(1))

    def loss(self, spec: Tensor | Clips, frames: Tensor | None = None) -> Tensor:
        """The mean squared error of reconstructing log spectrograms, over their valid frames."""
        images = as_images(spec, frames)
        filled = images.lengths.sum() / images.rows.shape[0]
        return F.mse_loss(self(images).cleared().rows, images.rows) / filled
