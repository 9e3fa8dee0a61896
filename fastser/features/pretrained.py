"""Pretrained weights, by hub name or folder. transformers is imported only to load them."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from fastser.errors import BackendError, InputError, require
from fastser.progress import console

_MODEL_FILES = (".json", ".safetensors", ".bin")


class PretrainedModel:
    """A model's configuration and identity, which are all that a warm feature cache needs.

    Args:
        name: A folder, or a name on the hub with an optional revision: "owner/model@revision".

    Attributes:
        identity: The hub's commit, or a digest of the folder's files.
        source: A name that finds these same weights later, and from any working folder.
    """

    def __init__(self, name: str) -> None:
        try:
            if Path(name).is_dir():
                folder = Path(name).resolve()
                self.config = _read_config(folder / "config.json")
                self.identity, self.source = _digest(folder), str(folder)
                self.address = {"pretrained_model_name_or_path": self.source}
            else:
                hub = require("huggingface_hub", "pretrained")
                model, _, revision = name.partition("@")
                file = Path(hub.hf_hub_download(model, "config.json", revision=revision or None))
                self.config = _read_config(file)
                self.identity, self.source = file.parent.name, f"{model}@{file.parent.name}"
                self.address = {"pretrained_model_name_or_path": model, "revision": self.identity}
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"{name}: is neither a model's folder nor a model on the Hugging Face hub that "
                f"can be reached ({error})"
            ) from error

    def load(self, model_class: Any, device: str, **options: Any) -> Any:
        """Build a frozen float32 model. Weights that it has no place for are never read."""
        try:
            with _quiet_transformers():
                model, report = model_class.from_pretrained(
                    **self.address, dtype=torch.float32, output_loading_info=True, **options
                )
        except Exception as error:  # Each file format and the hub raise their own kinds.
            raise BackendError(f"{self.source}: its weights cannot be loaded ({error})") from error
        if missing := set(report["missing_keys"]) - {"masked_spec_embed"}:  # Only training masks.
            raise BackendError(f"{self.source}: lacks weights, such as {min(missing)}")
        return model.to(device).eval().requires_grad_(False)


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """It would list every weight that is left out on purpose, and draw bars into log files."""
    logging = require("transformers", "pretrained").logging
    with ExitStack() as restore:
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled() and not console.is_terminal:
            restore.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


def _read_config(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes()))


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(file for file in folder.iterdir() if file.suffix in _MODEL_FILES):
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()
