"""Pretrained weights, by hub name or folder. transformers is imported only to load them."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch

from fastser.errors import BackendError, InputError, require

_MODEL_FILES = (".json", ".safetensors", ".bin")


class Checkpoint:
    """A model's configuration and identity, which are all that a warm feature cache needs.

    Attributes:
        identity: The hub's commit, or a digest of the folder's files.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._revision = None
        try:
            if Path(name).is_dir():
                file = Path(name, "config.json")
                self.config: dict[str, Any] = dict(json.loads(file.read_bytes()))
                self.identity = _digest(Path(name))
            else:
                hub = require("huggingface_hub", "pretrained")
                file = Path(hub.hf_hub_download(name, "config.json"))
                self.config = dict(json.loads(file.read_bytes()))
                self.identity = self._revision = file.parent.name
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"{name}: is neither a model's folder nor a model on the Hugging Face hub that "
                f"can be reached ({error})"
            ) from error

    def load(self, model_class: Any, device: str, **options: Any) -> Any:
        """Build a frozen float32 model. Weights that it has no place for are never read."""
        logging = require("transformers", "pretrained").logging
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # It would list every weight that is left out on purpose.
        try:
            model, report = model_class.from_pretrained(
                self.name,
                revision=self._revision,
                dtype=torch.float32,
                output_loading_info=True,
                **options,
            )
        except Exception as error:  # Each file format and the hub raise their own kinds.
            raise BackendError(f"{self.name}: its weights cannot be loaded ({error})") from error
        finally:
            logging.set_verbosity(verbosity)
        if missing := set(report["missing_keys"]) - {"masked_spec_embed"}:  # Only training masks.
            raise BackendError(f"{self.name}: lacks weights, such as {min(missing)}")
        return model.to(device).eval().requires_grad_(False)


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(file for file in folder.iterdir() if file.suffix in _MODEL_FILES):
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()
