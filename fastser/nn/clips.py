"""A batch of clips of different lengths, with no padding."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fastser.errors import InputError
from fastser.ops.lengths import checked_lengths
from fastser.reference import ragged


class Clips(NamedTuple):
    """`rows` (sum of lengths, ...) holds the clips end to end; `lengths` is int64 on the host."""

    rows: Tensor
    lengths: Tensor

    @classmethod
    def from_padded(cls, padded: Tensor, lengths: Tensor | Sequence[int] | None = None) -> Self:
        """From (clips, steps, ...). What lies past a clip's length is never read."""
        count, steps = padded.shape[:2]
        lengths = checked_lengths([steps] * count if lengths is None else lengths, count, steps)
        return cls(ragged.unpad(padded, lengths), lengths)

    @classmethod
    def from_list(cls, clips: Sequence[Tensor]) -> Self:
        """From one (steps, ...) tensor per clip."""
        return cls(torch.cat(list(clips)), torch.tensor([len(c) for c in clips], device="cpu"))

    def padded(self, steps: int | None = None) -> Tensor:
        """(clips, steps, ...), zero past each clip's end; by default as long as the longest."""
        longest = int(self.lengths.max())
        if steps is not None and steps < longest:
            raise InputError(f"steps is {steps}, but the longest clip has {longest}")
        return ragged.pad(self.rows, self.lengths, steps or longest)

    def split(self) -> tuple[Tensor, ...]:
        """A view of each clip."""
        return self.rows.split(self.lengths.tolist())

    def with_rows(self, rows: Tensor) -> "Clips":
        """The same clips after a step-by-step transformation."""
        return Clips(rows, self.lengths)

    def to(self, device: torch.device | str) -> "Clips":
        return self.with_rows(
            self.rows.to(device, non_blocking=torch.device(device).type == "cuda")
        )

    def cropped(self, lengths: Tensor) -> "Clips":
        """The first `lengths` steps of each clip."""
        if (lengths > self.lengths).any():
            raise InputError("lengths must be no more than the clips' own")
        return Clips(ragged.take_rows(self.rows, ragged.first_rows(self.lengths), lengths), lengths)

    def mean(self) -> Tensor:
        """(clips, ...): each clip's mean over time."""
        counts = self.lengths.to(self.rows.device, non_blocking=True)
        precision = torch.promote_types(self.rows.dtype, torch.float32)  # float16 sums overflow.
        sums = self.padded().sum(1, dtype=precision)
        means = sums / counts.view(-1, *[1] * (self.rows.ndim - 1))
        return means.to(self.rows.dtype) if self.rows.is_floating_point() else means

    def repeat_per_step(self, values: Tensor) -> Tensor:
        """(clips, ...) to (rows, ...)."""
        clip_of_row = torch.repeat_interleave(self.lengths)
        return values[clip_of_row.to(values.device, non_blocking=True)]
