"""`torch.nn.LSTM`, with a fused recurrence on the CPU and with lengths."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from fastser.errors import InputError
from fastser.nn.clips import Clips
from fastser.ops.backends import requested_backend
from fastser.ops.dispatch import choose_backend
from fastser.ops.lstm import lstm_layer
from fastser.reference.ragged import first_rows, row_index

State = tuple[Tensor, Tensor]


class LSTM(nn.LSTM):
    """Takes `nn.LSTM`'s arguments, weights and inputs, and draws the same dropout masks.

    It also takes `Clips`, or a padded batch with `lengths`, whose output is zero past each length.
    On CUDA, with `proj_size`, and for a small batch without lengths, PyTorch does the work.
    """

    def forward(
        self, input: Any, hx: State | None = None, lengths: Tensor | Sequence[int] | None = None
    ) -> tuple[Any, State]:
        if lengths is not None:
            return self._run_padded(input, hx, lengths)
        if isinstance(input, Clips):
            return self._run_clips(input, hx)
        packed = isinstance(input, PackedSequence)
        data = input.data if packed else input
        uncovered = "complex input" if data.is_complex() else None
        uncovered = "proj_size" if self.proj_size else uncovered
        backend = choose_backend("LSTM", data.device, ("numba",), uncovered)
        # PyTorch also words the errors for shapes that no LSTM takes.
        if backend == "reference" or data.ndim not in (2, 3) or data.numel() == 0:
            return super().forward(input, hx)
        if packed:
            return self._run_packed(input, hx)
        if torch.is_autocast_enabled("cpu") and data.dtype != torch.float64:
            # PyTorch lowers a dense batch's states too, but raises on processors without the type.
            low = torch.get_autocast_dtype("cpu")
            return self._run_dense(input.to(low), hx and (hx[0].to(low), hx[1].to(low)))
        # With few rows, rearranging the weights for the kernel costs more than it saves.
        if requested_backend() == "auto" and data.shape[:-1].numel() < 256 + 2 * self.hidden_size:
            return super().forward(input, hx)
        return self._run_dense(input, hx)

    def _run_padded(
        self, padded: Tensor, hx: State | None, lengths: Tensor | Sequence[int]
    ) -> tuple[Tensor, State]:
        if not isinstance(padded, Tensor) or padded.ndim != 3:
            raise InputError("lengths go with a padded input of three dimensions")
        time = int(self.batch_first)
        clips, state = self._run_clips(Clips.from_padded(padded.movedim(time, 1), lengths), hx)
        return clips.padded(padded.shape[time]).movedim(1, time), state

    def _run_clips(self, clips: Clips, hx: State | None) -> tuple[Clips, State]:
        """Packs by one gather: `pack_padded_sequence` copies step by step, both ways."""
        rows, lengths = clips
        order = lengths.sort(descending=True).indices
        rank = order.argsort()
        batch_sizes = (lengths > torch.arange(int(lengths.max()), device="cpu")[:, None]).sum(1)
        steps = row_index(torch.zeros_like(lengths), lengths, lengths.device)
        places = first_rows(batch_sizes)[steps] + rank.repeat_interleave(lengths)
        places, order, rank = (t.to(rows.device, non_blocking=True) for t in (places, order, rank))
        data = torch.empty_like(rows).index_copy_(0, places, rows)
        output, state = self.forward(PackedSequence(data, batch_sizes, order, rank), hx)
        return clips.with_rows(output.data.index_select(0, places)), state

    def _run_dense(self, input: Tensor, hx: State | None) -> tuple[Tensor, State]:
        if input.ndim == 2:
            batched = None if hx is None else (hx[0].unsqueeze(1), hx[1].unsqueeze(1))
            output, state = self._run_dense(input.unsqueeze(int(not self.batch_first)), batched)
            return output.squeeze(int(not self.batch_first)), (state[0][:, 0], state[1][:, 0])
        by_step = input.movedim(int(self.batch_first), 0)
        steps, batch = by_step.shape[:2]
        batch_sizes = torch.full((steps,), batch, device="cpu")
        packed, state = self._run_packed(
            PackedSequence(by_step.flatten(0, 1), batch_sizes), hx, batch
        )
        return packed.data.unflatten(0, (steps, batch)).movedim(0, int(self.batch_first)), state

    def _run_packed(
        self, packed: PackedSequence, hx: State | None, batch: int | None = None
    ) -> tuple[PackedSequence, State]:
        data, batch_sizes, order, rank = packed
        directions = 1 + self.bidirectional
        shape = (self.num_layers * directions, batch or int(batch_sizes[0]), self.hidden_size)
        self._update_flat_weights()  # They may have been swapped, as by `functional_call`.
        self.check_input(data, batch_sizes)
        for index, given in enumerate(hx or ()):
            self.check_hidden_size(given, shape, f"Expected hidden[{index}] size {{}}, got {{}}")
        hidden, cell = self.permute_hidden(hx, order) if hx else (data.new_zeros(shape),) * 2
        flat: Any = self._flat_weights  # What PyTorch runs on; weight dropout may set only these.
        each = 4 if self.bias else 2
        weights = [flat[first : first + each] for first in range(0, len(flat), each)]
        states = []
        for layer in range(self.num_layers):
            if layer:
                data = F.dropout(data, self.dropout, self.training)
            own = slice(layer * directions, (layer + 1) * directions)
            data, *state = lstm_layer(data, batch_sizes, weights[own], hidden[own], cell[own])
            states.append(state)
        hidden, cell = (torch.cat(parts) for parts in zip(*states, strict=True))
        return PackedSequence(data, batch_sizes, order, rank), self.permute_hidden(
            (hidden, cell), rank
        )
