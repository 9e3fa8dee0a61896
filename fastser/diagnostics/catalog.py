"""Every op's cases and contests."""

from importlib import import_module

from fastser.diagnostics.contest import Contest
from fastser.diagnostics.equivalence import Case

_MODULES = [
    import_module(f"fastser.diagnostics.ops.{op}")
    for op in [
        "spectrogram",
        "center_loss",
        "gated_fusion",
        "standardisation",
        "convolution",
        "attention",
        "lstm",
        "layers",
        "training",
        "mutcl",
        "adogt",
    ]
]

CASES: list[Case] = [case for module in _MODULES for case in module.CASES]
CONTESTS: list[Contest] = [contest for module in _MODULES for contest in module.CONTESTS]
