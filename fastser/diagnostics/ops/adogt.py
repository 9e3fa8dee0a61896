"""A whole ADoGT training step against stock PyTorch: forward, backward and Adadelta."""

from copy import deepcopy
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastser.diagnostics.contest import OURS, Call, Contest
from fastser.diagnostics.equivalence import Case
from fastser.diagnostics.stock import StockADoGT
from fastser.diagnostics.workloads import emodb_frames
from fastser.models import ADoGT


def training_step(model: nn.Module, spec: Tensor, frames: Tensor, bf16: bool = False) -> Call:
    optimiser = torch.optim.Adadelta([p for p in model.parameters() if p.requires_grad])
    labels = torch.arange(len(spec), device=spec.device) % 2

    def step() -> None:
        with torch.autocast(spec.device.type, torch.bfloat16, enabled=bf16):
            out = model(spec, frames)
            heads = (out.logits, *out.domain_logits.values())
            loss = torch.stack([F.cross_entropy(logits, labels) for logits in heads]).sum()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def _entrants(batch: int, full: bool, bf16: bool, device: str) -> dict[str, Call]:
    torch.manual_seed(0)
    frames = torch.full((batch,), 700) if full else emodb_frames(batch)
    spec = torch.randn(batch, 700, 129) * (torch.arange(700) < frames[:, None]).unsqueeze(2)
    model = ADoGT(2, {"language": 2, "elicitation": 2}).to(device)
    eager = StockADoGT.like(model).to(device)
    channels_last = deepcopy(eager).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    compiled = deepcopy(channels_last)
    compiled.fuse = torch.compile(compiled.fuse, dynamic=False)
    models = {
        OURS: model,
        "eager": eager,
        "channels_last": channels_last,
        "torch.compile": compiled,
    }
    return {
        name: training_step(each, spec.to(device), frames, bf16) for name, each in models.items()
    }


def _contest(
    clips: str,
    batch: int,
    target: float,
    full: bool = False,
    bf16: bool = False,
    device: str = "cpu",
) -> Contest:
    name = f"ADoGT training step, {batch} {clips}" + (", bf16 autocast" if bf16 else "")
    passes = 1 if batch > 32 and device == "cpu" else 3  # A stock step takes seconds there.
    entrants = partial(_entrants, batch, full, bf16)
    return Contest(name, entrants, device, target, memory=True, passes=passes)


_EMODB = "clips of EmoDB's lengths"

CASES: list[Case] = []  # Its ops have theirs, and tests/models compares the whole.
CONTESTS = [
    _contest(_EMODB, 128, target=4),
    _contest("clips of 700 frames", 128, target=1, full=True),
    _contest(_EMODB, 8, target=1),
    _contest(_EMODB, 8, target=1, bf16=True),
    _contest(_EMODB, 128, target=2, device="cuda"),
    _contest(_EMODB, 128, target=2, bf16=True, device="cuda"),
]
