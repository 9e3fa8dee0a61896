"""The cases of the LSTM and the GRU, and their contests against PyTorch's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils.rnn import pack_sequence

from fastser.clips import Slots
from fastser.diagnostics.contest import FLOOR, OURS, Call, Contest
from fastser.diagnostics.equivalence import Case
from fastser.diagnostics.workloads import emodb_frames
from fastser.nn import GRU, LSTM
from fastser.ops.product import linear


def case(
    lengths: list[int], width: int, size: int, slots: bool = False, kind: Any = LSTM, **options: Any
) -> Case:
    def build(device: str) -> nn.RNNBase:
        return kind(width, size, device=device, **options)

    def inputs() -> list[Tensor]:
        layers = build("cpu")
        padded = torch.randn(max(lengths), len(lengths), width)
        state = torch.randn(2, layers.num_layers * (1 + layers.bidirectional), len(lengths), size)
        leaves = padded.requires_grad_(), state.requires_grad_(), *layers.parameters()
        return [torch.tensor(lengths), *leaves]

    def run(on_device: Tensor, padded: Tensor, state: Tensor, *weights: Tensor) -> list[Tensor]:
        layers = build("meta")
        call = partial(
            functional_call, layers, dict(zip(layers.state_dict(), weights, strict=True))
        )
        first = state.unbind() if kind is LSTM else state[0]
        if slots:
            (output, _), last = call(
                (Slots(padded.transpose(0, 1).flatten(0, 1), on_device), first)
            )
        else:
            output, last = call((padded, first, lengths) if len(padded) > 1 else (padded,))
        return [output, *last]

    name = f"{width} to {size}, {options}{', in slots' * slots}{', one step' * (max(lengths) == 1)}"
    on_card = kind is LSTM and max(lengths) > 1
    return Case(kind.__name__, name, inputs, run, backends=("numba", "triton")[: 1 + on_card])


def _train(lstm: nn.RNNBase, batch: Any, rows: Tensor) -> None:
    output = lstm(batch)[0].data if isinstance(batch, tuple) else lstm(batch)[0]
    torch.autograd.grad(output, [rows, *lstm.parameters()], torch.ones_like(output))


def _products(rows: int, gates: int) -> Call:
    """Each weight meets the rows three times: forward, and for either gradient."""
    pairs = [
        (torch.randn(rows, width + 128), torch.randn(gates, width + 128)) for width in (512, 256)
    ]
    return lambda: [linear(x, weight).shape for x, weight in pairs * 3]


def _entrants(
    lengths: Callable[[], Tensor],
    packed: bool,
    device: str,
    name: str = "LSTM",
    dtype: torch.dtype = torch.float32,
) -> dict[str, Call]:
    kinds = (LSTM, nn.LSTM) if name == "LSTM" else (GRU, nn.GRU)
    place: dict[str, Any] = {"device": device, "dtype": dtype}
    ours, stock = (kind(512, 128, 2, dropout=0.5, bidirectional=True, **place) for kind in kinds)
    clips = [torch.randn(length, 512, **place) for length in lengths().tolist()]
    batch = pack_sequence(clips, enforce_sorted=False) if packed else torch.stack(clips, dim=1)
    rows = (batch if isinstance(batch, Tensor) else batch.data).requires_grad_()
    entrants: dict[str, Call] = {
        OURS: partial(_train, ours, batch, rows),
        f"nn.{name}": partial(_train, stock, batch, rows),
    }
    if device == "cpu":
        gates = 2 * len(stock.all_weights[0][0])
        entrants[f"{FLOOR} (products)"] = _products(sum(map(len, clips)), gates)
    return entrants


def _on_a_card(packed: bool, dtype: torch.dtype) -> Contest:
    clips = "128 packed clips of EmoDB's lengths" if packed else "32 clips of 400 steps, not packed"
    lengths = (lambda: emodb_frames(128) // 8) if packed else partial(torch.full, (32,), 400)
    name = f"BiLSTM, forward and backward, {clips}, {str(dtype).removeprefix('torch.')}"
    return Contest(name, partial(_entrants, lengths, packed, dtype=dtype), "cuda")


CASES = [
    case([4, 1, 3], width=24, size=128, slots=True, bidirectional=True),
    case([9, 1, 4, 9, 2, 7, 3, 5, 6], width=24, size=32, num_layers=2, bidirectional=True),
    case([3, 6], width=5, size=13, bias=False),
    case([1] * 5, width=5, size=19, bias=False),
    case([1] * 256, width=5, size=19, num_layers=2, bidirectional=True),
    case([9, 1, 4, 9, 2, 7], width=24, size=40, kind=GRU, num_layers=2, bidirectional=True),
    case([4, 1, 3], width=5, size=13, slots=True, kind=GRU, bias=False),
    case([1] * 5, width=5, size=19, kind=GRU),
]
CONTESTS = [
    Contest(
        "BiLSTM, forward and backward, 128 packed clips of EmoDB's lengths",
        partial(_entrants, lambda: emodb_frames(128) // 8, True),
        speedup_target=2,
    ),
    Contest(
        "BiLSTM, forward and backward, 32 clips of 87 steps, not packed",
        partial(_entrants, lambda: torch.full((32,), 87), False),
    ),
    Contest(
        "BiGRU, forward and backward, 32 clips of 87 steps, not packed",
        partial(_entrants, lambda: torch.full((32,), 87), False, name="GRU"),
    ),
    _on_a_card(True, torch.float32),
    _on_a_card(True, torch.float16),
    _on_a_card(False, torch.float16),
]
