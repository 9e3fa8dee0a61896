"""Swaps the modules that fastser knows inside someone else's model."""

import logging
import warnings
from typing import NamedTuple, TypeVar

from torch import nn

from fastser.compat import layers
from fastser.compat.transforms import replacement_class
from fastser.errors import InputError
from fastser.nn import GRU, LSTM
from fastser.ops.product import has_faster_product

Model = TypeVar("Model", bound=nn.Module)

_logger = logging.getLogger("fastser")

_STOCK_LAYERS = (nn.Linear, nn.ReLU, *layers.CONVOLUTIONS, *layers.NORMS, *layers.POOLS)
_REPLACEMENTS: dict[type[nn.Module], type[nn.Module]] = {
    nn.LSTM: LSTM,
    nn.GRU: GRU,
    **{stock: getattr(layers, stock.__name__) for stock in _STOCK_LAYERS},
}
_FEWEST_WEIGHTS = 1 << 12  # A smaller `Linear` needs over 2000 rows to make a large product.


class Verdict(NamedTuple):
    """What became of one module of a kind that fastser knows."""

    path: str
    module: nn.Module
    swapped: bool
    reason: str | None = None  # Why not.

    def __str__(self) -> str:
        name = f"{self.path or 'the model'} ({type(self.module).__name__})"
        return f"swapped {name}" if self.swapped else f"left {name} alone: {self.reason}"


def optimize(model: Model) -> Model:
    """Put a model's layers and torchaudio's spectral transforms on fastser's kernels, in place.

    It takes `LSTM`, `GRU`, `Linear`, and convolution, batch norm, ReLU and pooling in one and two
    dimensions. Only each module's class changes. It stays the same object, with its Parameters,
    buffers, hooks and training mode, so optimisers and checkpoints go on working. It warns if it
    finds nothing to swap; `fastser.compat.explain` says what was swapped and what that gains.
    """
    verdicts = swap_modules(model)
    if not any(map(is_ours, model.modules())):
        found = "; ".join(map(str, verdicts[:3])) or "it holds no layer that fastser speeds up"
        warnings.warn(
            f"fastser.optimize swapped nothing in {type(model).__name__}: {found}. "
            "fastser.compat.explain(model, *inputs) shows where its time goes.",
            stacklevel=2,
        )
    return model


def swap_modules(model: nn.Module) -> list[Verdict]:
    """`optimize` without its warning. The "fastser" logger gets each verdict at level INFO."""
    require_module(model)
    verdicts = []
    for path, module in model.named_modules():
        stock = next((kind for kind in _REPLACEMENTS if isinstance(module, kind)), None)
        replacement = _REPLACEMENTS[stock] if stock else replacement_class(module)
        if replacement is None or isinstance(module, replacement):
            continue
        reason = _obstacle(module, stock)
        if reason is None:
            module.__class__ = replacement
        verdicts.append(Verdict(path, module, reason is None, reason))
    for path, module in model.named_modules():
        plain = type(module) is nn.Sequential and "forward" not in vars(module)
        if plain and any(len(group) > 1 for group in layers.fused_groups(module)):
            module.__class__ = layers.Sequential
            verdicts.append(Verdict(path, module, True))
    for verdict in verdicts:
        _logger.info("%s", verdict)
    return verdicts


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")


def is_ours(module: nn.Module) -> bool:
    return type(module).__module__.startswith(("fastser.compat.", "fastser.nn."))


def _obstacle(module: nn.Module, stock: type[nn.Module] | None) -> str | None:
    if "forward" in vars(module):
        return "its forward method was replaced"
    if stock and type(module) is not stock:
        return "it is a subclass"
    if isinstance(module, nn.LSTM) and module.proj_size:
        return "it has a proj_size"
    if isinstance(module, layers.CONVOLUTIONS):
        return layers.convolution_obstacle(module)
    if isinstance(module, layers.POOLS):
        return layers.pool_obstacle(module)
    if isinstance(module, nn.Linear):
        if not has_faster_product():
            return "PyTorch's product is the fastest on this processor"
        if module.in_features * module.out_features < _FEWEST_WEIGHTS:
            return "it is too small to gain"
    return None
