"""A batch of clips of different lengths, in two layouts. Row-wise layers need not know which."""

import os
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fastser.errors import InputError
from fastser.lengths import (
    checked_lengths,
    device_lengths,
    first_rows,
    is_traced,
    spread_rows,
    take_rows,
)


class Clips(NamedTuple):
    """`rows` (sum of lengths, ...) holds the clips end to end; `lengths` is int64 on the host.

    Nothing works on padding in this layout, which is the best on the CPU. `Slots` is the other.
    """

    rows: Tensor
    lengths: Tensor

    @classmethod
    def from_padded(cls, padded: Tensor, lengths: Tensor | Sequence[int] | None = None) -> "Clips":
        """From (clips, steps, ...). What lies past a clip's length is never read."""
        count, steps = padded.shape[:2]
        lengths = checked_lengths([steps] * count if lengths is None else lengths, count, steps)
        return Clips(padded, lengths).with_padded(padded)

    @classmethod
    def from_list(cls, clips: Sequence[Tensor]) -> "Clips":
        """From one (steps, ...) tensor per clip."""
        return Clips(torch.cat(list(clips)), torch.tensor([len(c) for c in clips], device="cpu"))

    @property
    def steps(self) -> int:
        """The length to which the clips are padded by default."""
        return int(self.lengths.max())

    def packed(self) -> "Clips":
        """The same clips end to end."""
        return self

    def slotted(self, steps: int | None = None) -> "Slots":
        """The same clips in slots of `steps` rows; by default as long as the longest."""
        lengths = self.lengths.to(self.rows.device, non_blocking=True)
        return Slots(self.padded(steps).flatten(0, 1), lengths)

    def padded(self, steps: int | None = None) -> Tensor:
        """(clips, steps, ...), zero past each clip's end; by default as long as the longest."""
        count, longest = len(self.lengths), self.steps
        if steps is not None and steps < longest:
            raise InputError(f"steps is {steps}, but the longest clip has {longest}")
        steps = steps or longest
        starts = torch.arange(count, device="cpu") * steps
        spread = spread_rows(self.rows, starts, self.lengths, count * steps)
        return spread.unflatten(0, (count, steps))

    def grid(self) -> Tensor:
        """`padded`, for a caller who will not read the padding."""
        return self.padded()

    def valid(self) -> Tensor:
        """(clips, steps): true within each clip."""
        within = torch.arange(self.steps, device=self.lengths.device) < self.lengths[:, None]
        return within.to(self.rows.device, non_blocking=True)

    def cleared(self) -> Self:
        """The same clips, with zeros in any rows that belong to none."""
        return self

    def split(self) -> tuple[Tensor, ...]:
        """Each clip's own rows."""
        rows, lengths = self.packed()
        return rows.split(lengths.tolist())

    def with_rows(self, rows: Tensor) -> Self:
        """The same clips after a step-by-step transformation."""
        return type(self)(rows, self.lengths)

    def with_lengths(self, lengths: Tensor) -> Self:
        """The layout in which `with_rows` or `with_padded` can place clips of other lengths."""
        return type(self)(self.rows, lengths)

    def with_padded(self, padded: Tensor) -> Self:
        """Clips of these lengths and in this layout, from (clips, steps, ...)."""
        starts = torch.arange(len(padded), device="cpu") * padded.shape[1]
        return self.with_rows(take_rows(padded.flatten(0, 1), starts, self.lengths))

    def to(self, device: torch.device | str) -> Self:
        return self.with_rows(_moved(self.rows, device))

    def cropped(self, lengths: Tensor, steps: int | None = None) -> Self:
        """The first `lengths` steps of each clip. Slots shrink to `steps`."""
        if (lengths > self.lengths).any():
            raise InputError("lengths must be no more than the clips' own")
        if self._is_single():
            return type(self)(self.rows[: int(lengths)], lengths)
        return type(self)(take_rows(self.rows, first_rows(self.lengths), lengths), lengths)

    def mean(self) -> Tensor:
        """(clips, ...): each clip's mean over time."""
        if self._is_single() and self.rows.dtype == torch.float32:
            return self.rows.mean(0, keepdim=True)
        counts = self.lengths.to(self.rows.device, non_blocking=True)
        precision = torch.promote_types(self.rows.dtype, torch.float32)  # float16 sums overflow.
        sums = self.padded().sum(1, dtype=precision)
        means = sums / counts.view(-1, *[1] * (self.rows.ndim - 1))
        return means.to(self.rows.dtype) if self.rows.is_floating_point() else means

    def repeat_per_step(self, values: Tensor) -> Tensor:
        """(clips, ...) to (rows, ...)."""
        clip_of_row = torch.repeat_interleave(self.lengths)
        return values.index_select(0, clip_of_row.to(values.device, non_blocking=True))

    def _is_single(self) -> bool:
        """Whether the rows are one clip, which needs no arithmetic on indices."""
        return type(self) is Clips and not is_traced() and self.lengths.tolist() == [len(self.rows)]


class Slots(Clips):
    """`rows` (clips * steps, ...) gives each clip a slot of equal size; `lengths` lies beside it.

    No shape depends on a length and nothing waits for the device, as CUDA graphs, `torch.compile`
    and export need. The rows past a clip's end may hold any finite values.
    """

    __slots__ = ()

    @classmethod
    def from_padded(cls, padded: Tensor, lengths: Tensor | Sequence[int] | None = None) -> "Slots":
        """From (clips, steps, ...). A length out of range on the device gives an empty clip."""
        lengths = full_lengths(padded) if lengths is None else device_lengths(lengths, padded)
        return Slots(padded.flatten(0, 1), lengths).cleared()

    @classmethod
    def from_list(cls, clips: Sequence[Tensor]) -> "Slots":
        return Clips.from_list(clips).slotted()

    @property
    def steps(self) -> int:
        return self.rows.shape[0] // self.lengths.shape[0]

    def packed(self) -> Clips:
        """The same clips end to end. This waits for the device."""
        lengths = checked_lengths(self.lengths, len(self.lengths), self.steps, least=0)
        return Clips(self.rows, lengths).with_padded(self.grid())

    def slotted(self, steps: int | None = None) -> "Slots":
        return self if steps is None or steps == self.steps else self.packed().slotted(steps)

    def padded(self, steps: int | None = None) -> Tensor:
        return self.slotted(steps).cleared().grid()

    def grid(self) -> Tensor:
        # Not `unflatten`, after which ONNX's exporter fixes the sizes.
        return self.rows.reshape(self.lengths.shape[0], self.steps, *self.rows.shape[1:])

    def cleared(self) -> Self:
        valid = self.valid().view(-1, *[1] * (self.rows.ndim - 1))
        return self.with_rows(self.rows.where(valid, 0))

    def with_padded(self, padded: Tensor) -> Self:
        return self.with_rows(padded.flatten(0, 1))

    def to(self, device: torch.device | str) -> Self:
        return type(self)(_moved(self.rows, device), _moved(self.lengths, device))

    def cropped(self, lengths: Tensor, steps: int | None = None) -> Self:
        return self.with_lengths(lengths).with_padded(self.grid()[:, :steps])

    def repeat_per_step(self, values: Tensor) -> Tensor:
        return values[:, None].expand(-1, self.steps, *values.shape[1:]).flatten(0, 1)


def full_lengths(padded: Tensor) -> Tensor:
    """The lengths of clips that fill (clips, steps, ...), on its device."""
    return padded.new_ones(padded.shape[0], dtype=torch.int64) * padded.shape[1]


def prefers_slots(device: torch.device) -> bool:
    """Slots suit a GPU and any graph. `FASTSER_LAYOUT` overrules the device."""
    if is_traced() or device.type == "meta":
        return True
    layout = os.environ.get("FASTSER_LAYOUT") or ("slots" if device.type == "cuda" else "packed")
    if layout not in ("slots", "packed"):
        raise InputError(f"FASTSER_LAYOUT must be slots or packed, not {layout!r}")
    return layout == "slots"


def _moved(tensor: Tensor, device: torch.device | str) -> Tensor:
    return tensor.to(device, non_blocking=torch.device(device).type == "cuda")
