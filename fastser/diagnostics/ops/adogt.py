"""A whole ADoGT training step against stock PyTorch: forward, backward and Adadelta."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastser.compat import graphed
from fastser.diagnostics.contest import OURS, Call, Contest, replayed
from fastser.diagnostics.equivalence import Case
from fastser.diagnostics.stock import StockADoGT
from fastser.diagnostics.workloads import emodb_frames
from fastser.models import ADoGT, ADoGTOutput
from fastser.ops.adadelta import FusedAdadelta

# Whose step is one CUDA graph; None is the CPU. "passes" is `fastser.graphed` in one's own loop.
Graphs = Literal[None, "none", "passes", "ours", "all"]

_GRAPHS = {
    None: "",
    "none": ", without a graph",
    "passes": ", through fastser.graphed",
    "ours": ", in a graph",
    "all": ", against stock in a graph",
}


def training_step(
    model: nn.Module, forward: Callable[[], ADoGTOutput], bf16: bool, in_graph: bool = False
) -> Call:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if (in_graph or weights[0].is_cpu) and isinstance(model, ADoGT):
        optimiser: torch.optim.Optimizer = FusedAdadelta(weights, capturable=in_graph)
    else:
        optimiser = torch.optim.Adadelta(weights, capturable=in_graph)

    def step() -> None:
        with torch.autocast(weights[0].device.type, torch.bfloat16, bf16, cache_enabled=False):
            out = forward()
            labels = torch.arange(len(out.logits), device=out.logits.device) % 2
            heads = (out.logits, *out.domain_logits.values())
            loss = torch.stack([F.cross_entropy(logits, labels) for logits in heads]).sum()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return replayed(step) if in_graph else step


def _entrants(
    lengths: Callable[[], Tensor], bf16: bool, graphs: Graphs, device: str
) -> dict[str, Call]:
    torch.manual_seed(0)
    frames = lengths()
    time = torch.arange(700 if frames.max() > 128 else 128)
    spec = (torch.randn(len(frames), len(time), 129) * (time < frames[:, None])[..., None]).to(
        device
    )
    on_device = frames.to(device)
    model = ADoGT(2, {"language": 2, "elicitation": 2}).to(device)
    eager = StockADoGT.like(model).to(device)
    channels_last = deepcopy(eager).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    compiled = deepcopy(channels_last)
    compiled.fuse = torch.compile(compiled.fuse, dynamic=False)
    if graphs == "passes":
        graphed(model, spec, on_device)

    ours = training_step(model, partial(model, spec, on_device), bf16, graphs in ("ours", "all"))
    # Compiling makes cuDNN free its dropout state, so it must come before any peer's capture.
    peers = {"torch.compile": compiled, "channels_last": channels_last}
    if graphs == "all":
        return {OURS: ours} | {
            f"{name}, unpacked (inexact)": training_step(
                peer, partial(peer.unpacked, spec, on_device), bf16, in_graph=True
            )
            for name, peer in peers.items()
        }
    return {OURS: ours} | {
        name: training_step(peer, partial(peer, spec, frames), bf16)
        for name, peer in ({"eager": eager} | peers).items()
    }


def _contest(
    batch: int,
    target: float | None,
    frames: int | None = None,
    bf16: bool = False,
    graphs: Graphs = None,
) -> Contest:
    clips = f"{batch} clips of " + (f"{frames} frames" if frames else "EmoDB's lengths")
    name = f"ADoGT training step, {clips}{', bf16 autocast' * bf16}{_GRAPHS[graphs]}"
    lengths = partial(torch.full, (batch,), frames) if frames else partial(emodb_frames, batch)
    on_cpu = graphs is None
    entrants, device = partial(_entrants, lengths, bf16, graphs), "cpu" if on_cpu else "cuda"
    # A graph's memory is taken when it is captured, so a replay's peak would read as nothing.
    return Contest(name, entrants, device, target, memory=on_cpu)


CASES: list[Case] = []  # Its ops have theirs, and tests/models compares the whole.
CONTESTS = [
    _contest(128, target=10),
    _contest(128, target=1, frames=700),
    _contest(8, target=1),
    _contest(8, target=1, bf16=True),
    _contest(128, target=15, bf16=True, graphs="ours"),
    _contest(128, target=4, bf16=True, graphs="all"),
    _contest(128, target=None, bf16=True, graphs="passes"),
    _contest(128, target=None, bf16=True, graphs="none"),
    _contest(128, target=None, graphs="ours"),
    _contest(48, target=None, frames=128, bf16=True, graphs="all"),
]
