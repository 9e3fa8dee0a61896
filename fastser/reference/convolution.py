"""Convolutions over packed clips, each as if it were alone in a field of zeros.

The clips are laid out as one tall image with a few zero rows between them, so no device works on
padding. Rows are (time, frequency, channels), and every kernel is square with "same" padding.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from fastser.reference.ragged import first_rows, spread_rows, take_rows

Size = TypeVar("Size", int, Tensor, np.ndarray)


def conv_relu(
    rows: Tensor, lengths: Tensor, weight: Tensor, bias: Tensor, stride: int, pool: bool
) -> Tensor:
    """Convolution, ReLU and, with `pool`, a 2x2 max-pool."""
    reach = weight.shape[-1] // 2
    shrink = 2 * stride if pool else stride

    def layer(image: Tensor) -> Tensor:
        active = F.conv2d(image, weight, bias, stride, reach).relu_()
        return F.max_pool2d(active, 2) if pool else active

    slots = (lengths + reach + shrink - 1) // shrink
    output = _on_tall_image(layer, rows, lengths, slots * shrink)
    return take_rows(output, first_rows(slots), output_size(lengths, stride, pool))


def conv_transpose(
    rows: Tensor, lengths: Tensor, weight: Tensor, bias: Tensor, stride: int
) -> Tensor:
    """The mirror of a strided convolution. Each clip comes out `stride` times as long."""
    reach = weight.shape[-1] // 2

    def layer(image: Tensor) -> Tensor:
        return F.conv_transpose2d(image, weight, bias, stride, reach, (stride - 1, 0))

    slots = lengths + reach
    output = _on_tall_image(layer, rows, lengths, slots)
    return take_rows(output, first_rows(slots) * stride, lengths * stride)


def output_size(size: Size, stride: int, pool: bool) -> Size:
    """What `conv_relu` leaves of a length in time or in frequency."""
    convolved = size if stride == 1 else (size + (stride - 1)) // stride
    return convolved // 2 if pool else convolved


def _on_tall_image(
    layer: Callable[[Tensor], Tensor], rows: Tensor, lengths: Tensor, slots: Tensor
) -> Tensor:
    height = int(slots.sum())
    if rows.is_cuda:  # cuDNN plans anew for each shape that it meets, so let it meet few.
        height += -height % 2 ** max(height.bit_length() - 5, 0)
    image = spread_rows(rows, first_rows(slots), lengths, height)
    return layer(image.unsqueeze(0).permute(0, 3, 1, 2)).squeeze(0).permute(1, 2, 0)
