"""`torch.nn.LSTM`'s and `torch.nn.GRU`'s weights, on a fused recurrence and with lengths."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from fastser.clips import Clips, Slots, prefers_slots
from fastser.errors import InputError
from fastser.lengths import is_traced
from fastser.ops.dispatch import product_dtype
from fastser.ops.lstm import Stack, lstm, lstm_backend, rows_of
from fastser.ops.recurrence import State, Weights
from fastser.ops.torch_internals import recurrent_weights


class _Recurrent(nn.RNNBase):
    """What `LSTM` and `GRU` share. Here a state is a tuple for both."""

    def _run(
        self, input: Any, hx: State | None, lengths: Tensor | Sequence[int] | None
    ) -> tuple[Any, State]:
        if lengths is not None:
            return self._run_padded(input, hx, lengths)
        rows, stack = rows_of(input), self._stack()
        by_clip = isinstance(input, Tensor) and self.batch_first and rows.ndim == 3
        backend = lstm_backend(rows.transpose(0, 1) if by_clip else input, hx, stack)
        # PyTorch also words the errors for shapes that no such layer takes.
        stock = backend == "reference" or rows.ndim not in (2, 3) or rows.numel() == 0
        if stock and not isinstance(input, Clips):
            return self._run_stock(input, hx)
        if isinstance(input, Tensor):
            return self._run_dense(input, hx, stack, backend)
        packed = isinstance(input, PackedSequence)
        self._check(rows, hx, int(input.batch_sizes[0]) if packed else input.lengths.shape[0])
        return lstm(input, hx, stack, backend)

    def _run_stock(self, input: Any, hx: Any) -> tuple[Any, State]:
        raise NotImplementedError

    def _stack(self) -> Stack:
        flat = recurrent_weights(self)
        each = len(flat) // (self.num_layers * (1 + self.bidirectional))
        return _stack_of(self, [flat[first : first + each] for first in range(0, len(flat), each)])

    def _run_padded(
        self, padded: Tensor, hx: State | None, lengths: Tensor | Sequence[int]
    ) -> tuple[Tensor, State]:
        if not isinstance(padded, Tensor) or padded.ndim != 3:
            raise InputError("lengths go with a padded input of three dimensions")
        on_card = isinstance(lengths, Tensor) and lengths.is_cuda and not is_traced()
        if on_card and not torch.cuda.is_current_stream_capturing():
            lengths = torch.as_tensor(lengths).cpu()  # Where they are checked.
        time, layout = int(self.batch_first), Slots if prefers_slots(padded.device) else Clips
        clips, state = self._run(layout.from_padded(padded.movedim(time, 1), lengths), hx, None)
        return clips.padded(padded.shape[time]).movedim(1, time), state

    def _run_dense(
        self, input: Tensor, hx: State | None, stack: Stack, backend: str
    ) -> tuple[Tensor, State]:
        time = int(self.batch_first)
        if input.ndim == 2:
            batched = hx and tuple(part.unsqueeze(1) for part in hx)
            output, state = self._run_dense(input.unsqueeze(1 - time), batched, stack, backend)
            return output.squeeze(1 - time), tuple(part[:, 0] for part in state)
        low = product_dtype(input)
        if low != input.dtype and self.mode == "LSTM":  # PyTorch lowers its dense states too.
            input, hx = input.to(low), hx and tuple(part.to(low) for part in hx)
        self._check(input[0], hx, input.shape[1 - time])
        output, state = lstm(input.movedim(time, 0), hx, stack, backend)
        return output.movedim(0, time), state

    def _check(self, rows: Tensor, hx: State | None, batch: int) -> None:
        """Raise PyTorch's own errors. Any batch sizes tell it that `rows` has two dimensions."""
        self.check_input(rows, torch.empty(0))
        sizes = self.proj_size or self.hidden_size, self.hidden_size
        for index, given in enumerate(hx or ()):
            shape = (self.num_layers * (1 + self.bidirectional), batch, sizes[index])
            self.check_hidden_size(given, shape, f"Expected hidden[{index}] size {{}}, got {{}}")


class LSTM(_Recurrent, nn.LSTM):
    """Takes `nn.LSTM`'s arguments, weights and inputs, and on the CPU draws the same dropout masks.

    It also takes `Clips`, or a padded batch with `lengths`, whose output is zero past each length.
    Where no kernel covers the input, or none would be faster, PyTorch does the work.
    """

    def forward(
        self, input: Any, hx: State | None = None, lengths: Tensor | Sequence[int] | None = None
    ) -> tuple[Any, Any]:
        if hx is not None and len(hx) != 2:
            raise InputError(f"hx must be a hidden state and a cell; got {len(hx)} parts")
        return self._run(input, None if hx is None else tuple(hx), lengths)

    def _run_stock(self, input: Any, hx: Any) -> tuple[Any, State]:
        return nn.LSTM.forward(self, input, hx)


class GRU(_Recurrent, nn.GRU):
    """To `nn.GRU` what `LSTM` is to `nn.LSTM`. Its kernel is for the CPU alone."""

    def forward(
        self, input: Any, hx: Tensor | None = None, lengths: Tensor | Sequence[int] | None = None
    ) -> tuple[Any, Tensor]:
        output, state = self._run(input, None if hx is None else (hx,), lengths)
        return output, state[0]

    def _run_stock(self, input: Any, hx: Any) -> tuple[Any, State]:
        output, hidden = nn.GRU.forward(self, input, hx and hx[0])
        return output, (hidden,)


class BiLSTM(nn.RNNBase):
    """A bidirectional `nn.LSTM`'s weights over `Clips`, for models that must compile whole.

    `torch.compile` breaks its graph at any subclass of `nn.LSTM`, whatever that does.
    """

    def __init__(self, width: int, size: int, layers: int, dropout: float) -> None:
        super().__init__("LSTM", width, size, layers, dropout=dropout, bidirectional=True)

    def forward(self, clips: Clips) -> Clips:
        stack = _stack_of(self, self.all_weights)
        output: Clips = lstm(clips, None, stack, lstm_backend(clips, None, stack))[0]
        return output


def _stack_of(module: nn.RNNBase, weights: Weights) -> Stack:
    dropout = module.dropout if module.training else 0.0
    return Stack(weights, module.hidden_size, 1 + module.bidirectional, dropout, module.mode)
