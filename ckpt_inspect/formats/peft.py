"""The files that peft saves, which are easily taken for the model, or overlooked beside it."""

from __future__ import annotations

import re

from ..checkpoint import Checkpoint
from .input_file import Folder

_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_SAVED_FACTOR = re.compile(r"base_model\..*\.lora_(A\.weight|embedding_A)")


def adapter_file(folder: Folder) -> str | None:
    return next((name for name in _FILES if folder.file(name) is not None), None)


def remark(checkpoint: Checkpoint, beside: Folder | None) -> str:
    """What to say of a checkpoint that is an adapter, or that has one beside it."""
    is_named = any(path.name in _FILES for path in checkpoint.files)
    if is_named or _SAVED_FACTOR.fullmatch(next(iter(checkpoint), "")):
        config = checkpoint.description.document("adapter_config.json")
        method = f" ({config['peft_type']})" if config.get("peft_type") else ""
        base = config.get("base_model_name_or_path") or "its base model"
        return f"only a PEFT adapter{method}: open {base} with adapter= to merge it"
    if beside is not None and adapter_file(beside):
        return "without the adapter that lies beside it: adapter= merges that"
    return ""
