"""The errors that fastser raises on purpose."""

from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A file or an argument cannot be used. The message names it."""


class BackendError(RuntimeError):
    """A back end or an optional package was asked for and cannot run here."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise BackendError(
            f"{module} cannot be imported ({error}). "
            f'Install it from the fastser checkout with: pip install ".[{extra}]"'
        ) from error
