"""CUDA graphs on the CPU: operators and Triton launches are noted once, then run again blindly.

As on a card, recording changes nothing, a replay runs none of the caller's Python, numbers from
the host stay as they were recorded, and reading a tensor's value is an error.
"""

from contextlib import contextmanager, nullcontext
from importlib import import_module

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from fastser.ops import capture

WAITS = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        by_mask = any(t.dtype == torch.bool for t in tensors_in(args[1:]))
        indexes = operator is torch.ops.aten.index.Tensor and not by_mask
        if any(tag in operator.tags for tag in WAITS) and not indexes:
            raise RuntimeError(f"{operator} waits for the device")
        named = dict(zip((a.name for a in operator._schema.arguments), args, strict=False)) | kwargs
        written = [
            named.get(argument.name)
            for argument in operator._schema.arguments
            if (argument.alias_info and argument.alias_info.is_write) or "running" in argument.name
        ]
        self.keep(written)
        result = operator(*args, **kwargs)
        # Detached, since a graph holds memory but no part of autograd.
        self.calls.append((operator, *map(detached, (args, kwargs, result))))
        return result

    def keep(self, written):
        self.overwritten += [(t.data, t.detach().clone()) for t in tensors_in(written)]

    def undo(self):
        for tensor, before in reversed(self.overwritten):
            tensor.copy_(before)
        self.overwritten.clear()

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for call, args, kwargs, result in self.calls:
                if not getattr(call, "is_view", False):
                    fresh = call(*args, **kwargs)
                    for kept, new in zip(tensors_in(result), tensors_in(fresh), strict=True):
                        kept.data.copy_(new)

    def outline(self):
        """Each call's name and the shapes of its tensors."""
        return [(str(call), [t.shape for t in tensors_in(rest)]) for call, *rest in self.calls]


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def detached(tree):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.data, tree)


class Launch:
    def __init__(self, executor, run):
        self.executor, self.run = executor, run

    def __call__(self, *args, **kwargs):
        self.run(self.executor, *args, **kwargs)

    def __str__(self):
        return f"{self.executor.fn.__name__}{self.executor.grid}"


@contextmanager
def recording(tape, launches=True):
    """Note operators and Triton's launches on `tape`. Without `launches`, those are not run."""
    executor = pytest.importorskip("triton.runtime.interpreter").GridExecutor
    run = executor.__call__

    def note(self, *args, **kwargs):
        with _disable_current_modes():
            tape.keep(args)
            tape.calls.append((Launch(self, run), detached(args), kwargs, None))
            if launches:
                run(self, *args, **kwargs)

    import_module("torch._dynamo")  # Imported below, it would keep the false `is_cpu` for good.
    with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng(devices=[]), tape:
        patch.setattr(executor, "__call__", note)
        # Checks that cost nothing on the host are passed over on a card.
        patch.setattr(torch.Tensor, "is_cpu", False, raising=False)
        yield


class Recorder:
    """Stands in for `capture.Recorder`."""

    def __init__(self, device):
        self.aside = nullcontext

    @staticmethod
    def supports(device):
        return True

    def record(self, work):
        tape = Tape()
        try:
            with recording(tape):
                result = work()
        finally:
            tape.undo()
        return tape.replay, result


def emulate_graphs(monkeypatch):
    """Treat the CPU as a card: slots, graphs, and optimisers that keep their numbers in tensors."""
    monkeypatch.setenv("FASTSER_LAYOUT", "slots")
    monkeypatch.setattr(capture, "Recorder", Recorder)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # Its LSTM has hidden state.
    for optimiser in ("adam", "adadelta"):
        module = import_module(f"torch.optim.{optimiser}")
        monkeypatch.setattr(module, "_get_capturable_supported_devices", lambda **_: ["cpu"])
