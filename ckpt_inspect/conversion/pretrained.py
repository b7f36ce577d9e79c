"""What a folder needs so that Hugging Face's `from_pretrained` loads it."""

from __future__ import annotations

import copy
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..checkpoint import Checkpoint
from ..encodings.quantisation import CONFIG_KEYS
from ..encodings.schemes.unknown_quantisation import may_be_codes
from ..errors import CheckpointError
from ..formats import registry
from ..formats.input_file import Folder
from ..mapping import Mapping
from ..storage import ByteSource, read_bytes
from ..tensor import Tensor

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
_FILE_SUFFIX = re.compile(r"\.[A-Za-z][A-Za-z0-9]*")  # unlike the end of Qwen2.5-0.5B
_OWN_CLASS = re.compile(
    r"(\w+)\.\w+"
)  # module.Class; with org/name-- it lies in another repository
_RELATIVE_IMPORT = re.compile(rb"(?m)^\s*from\s+\.(\w+)\s+import")
_MODEL_DTYPES = ("float16", "bfloat16", "float32", "float64")


def may_be_folder(out: Any) -> bool:
    if not isinstance(out, str | os.PathLike) or not str(out) or "://" in str(out):
        return False
    is_file = str(out).lower().endswith(tuple(registry.writers()))
    is_folder = str(out).endswith(("/", os.sep)) or os.path.isdir(out)  # noqa: PTH112
    return not is_file and (is_folder or not _FILE_SUFFIX.fullmatch(Path(out).suffix))


def weights_file(out: Any, source: Checkpoint, mapping: Mapping, target: Checkpoint | None) -> Path:
    """The file to write in the folder `out`."""
    folder = Path(out).expanduser()
    described = source if target is None else target
    config = described.description.document(CONFIG)
    is_adapter = not config and described.description.document(ADAPTER_CONFIG)
    keeps_names = all(
        e.target in source and source[e.target].shape == e.shape for e in mapping.entries
    )
    if (config or is_adapter) and (target is not None or keeps_names):
        library = "adapter_" if is_adapter else "diffusion_pytorch_" * ("_class_name" in config)
        return folder / f"{library}model.safetensors"
    cause = described.description.unreadable.get(CONFIG) or (
        f"{described.label} has no {CONFIG}."
        if not config
        else f"the {CONFIG} of {source.label} does not describe the mapped tensors."
    )
    raise CheckpointError(
        f"Cannot tell what to write from the name {out}. End it in one of "
        f"{', '.join(registry.writers())}. For a folder, give a Hugging Face model as the target: "
        f"{cause}"
    )


def config_for(model: Checkpoint, written: Sequence[Tensor]) -> tuple[dict[str, Any], list[str]]:
    """The model's configuration, and the keys in it that the written weights made untrue."""
    config, changed = copy.deepcopy(dict(model.description.document(CONFIG))), []
    if not any(may_be_codes(t.name, t) or ".quant_state." in t.name for t in written):
        sections = (s for s in (config, config.get("text_config")) if isinstance(s, dict))
        for section in sections:
            for key in filter(section.get, CONFIG_KEYS):
                del section[key]
                changed.append(key)
    sizes = Counter[str]()
    for tensor in written:
        sizes[tensor.dtype] += tensor.size
    # Transformers 5 casts the weights to this.
    if (dtype := max(sizes, key=sizes.__getitem__, default="")) in _MODEL_DTYPES:
        stale = [key for key in ("dtype", "torch_dtype") if config.get(key) not in (None, dtype)]
        config |= dict.fromkeys(stale, dtype)
        changed += stale
    if config and model.format == "live" and not config.get("architectures"):
        config["architectures"] = [model.label]
    return config, changed


def custom_code(model: Checkpoint, folder: Folder) -> dict[str, ByteSource]:
    """The modules that `auto_map` names for `trust_remote_code`, and those that they import."""
    modules, found = list[str](), dict[str, ByteSource]()
    for name in (CONFIG, "tokenizer_config.json", "preprocessor_config.json"):
        classes = model.description.document(name).get("auto_map")
        for named in classes.values() if isinstance(classes, dict) else ():
            texts = map(str, named if isinstance(named, list) else [named])
            modules += [own[1] for own in map(_OWN_CLASS.fullmatch, texts) if own]
    while modules:
        if (name := f"{modules.pop()}.py") not in found and (file := folder.file(name)) is not None:
            found[name], code = file, read_bytes(file, 0, file.size)
            modules += [module.decode() for module in _RELATIVE_IMPORT.findall(code)]
    return found
