"""Convolutions over clips, each as if it were alone in a field of zeros.

Rows are (time, frequency, channels), and every kernel is square with "same" padding. Slots are a
batch of images. Packed clips become one tall image with a few zero rows between them.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from fastser.clips import Clips, Slots
from fastser.lengths import first_rows, spread_rows, take_rows

Size = TypeVar("Size", int, Tensor, np.ndarray)
Layer = Callable[[Tensor], Tensor]


def conv_relu(clips: Clips, weight: Tensor, bias: Tensor, stride: int, pool: bool) -> Clips:
    """Convolution, ReLU and, with `pool`, a 2x2 max-pool."""
    reach = weight.shape[-1] // 2

    def layer(images: Tensor) -> Tensor:
        active = F.conv2d(images, weight, bias, stride, (reach, reach)).relu_()
        return F.max_pool2d(active, 2) if pool else active

    lengths = output_size(clips.lengths, stride, pool)
    if isinstance(clips, Slots):
        return _on_slots(layer, clips, lengths)
    shrink = 2 * stride if pool else stride
    heights = (clips.lengths + reach + shrink - 1) // shrink
    output = _on_tall_image(layer, clips, heights * shrink)
    return Clips(take_rows(output, first_rows(heights), lengths), lengths)


def conv_transpose(clips: Clips, weight: Tensor, bias: Tensor, stride: int) -> Clips:
    """The mirror of a strided convolution. Each clip comes out `stride` times as long."""
    reach = weight.shape[-1] // 2

    def layer(images: Tensor) -> Tensor:
        return F.conv_transpose2d(images, weight, None, stride, (reach, reach), (stride - 1, 0))

    lengths = clips.lengths * stride
    if isinstance(clips, Slots):
        spread: Clips = _on_slots(layer, clips, lengths)
    else:
        heights = clips.lengths + reach
        output = _on_tall_image(layer, clips, heights)
        spread = Clips(take_rows(output, first_rows(heights) * stride, lengths), lengths)
    # Given the bias too, oneDNN takes up to ten times as long.
    return spread.with_rows(spread.rows + bias.to(spread.rows.dtype))


def output_size(size: Size, stride: int, pool: bool) -> Size:
    """What `conv_relu` leaves of a length in time or in frequency."""
    convolved = size if stride == 1 else (size + (stride - 1)) // stride
    return convolved // 2 if pool else convolved


def _on_slots(layer: Layer, clips: Slots, lengths: Tensor) -> Slots:
    output = layer(clips.padded().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    return clips.with_lengths(lengths).with_padded(output)


def _on_tall_image(layer: Layer, clips: Clips, heights: Tensor) -> Tensor:
    height = int(heights.sum())
    if clips.rows.is_cuda:  # cuDNN plans anew for each shape that it meets, so let it meet few.
        height += -height % 2 ** max(height.bit_length() - 5, 0)
    image = spread_rows(clips.rows, first_rows(heights), clips.lengths, height)
    return layer(image.unsqueeze(0).permute(0, 3, 1, 2)).squeeze(0).permute(1, 2, 0)
