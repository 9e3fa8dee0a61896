"""Swaps the modules that fastser knows inside someone else's model."""

import logging
from typing import TypeVar

from torch import nn

from fastser.compat.transforms import replacement_class
from fastser.errors import InputError
from fastser.nn import LSTM

Model = TypeVar("Model", bound=nn.Module)

_logger = logging.getLogger("fastser")


def optimize(model: Model) -> Model:
    """Put `nn.LSTM` and torchaudio's spectral transforms on fastser's kernels, in place.

    Only each module's class changes. It stays the same object, with its Parameters, buffers, hooks
    and training mode, so optimisers and checkpoints go on working. The "fastser" logger reports
    at level INFO what was swapped, and what was left alone and why.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for path, module in model.named_modules():
        replacement = LSTM if isinstance(module, nn.LSTM) else replacement_class(module)
        if replacement is None or isinstance(module, replacement):
            continue
        name = f"{path or 'the model'} ({type(module).__name__})"
        if obstacle := _obstacle(module):
            _logger.info("left %s alone: %s", name, obstacle)
        else:
            module.__class__ = replacement
            _logger.info("swapped %s", name)
    return model


def _obstacle(module: nn.Module) -> str | None:
    if "forward" in vars(module):
        return "its forward method was replaced"
    if isinstance(module, nn.LSTM):
        if type(module) is not nn.LSTM:
            return "it is a subclass"
        if module.proj_size:
            return "it has a proj_size"
    return None
