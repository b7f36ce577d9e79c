"""A tied head is not in the base's file, and an adapter can part it from the embedding."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ...description import Document
from ...tensor import Tensor

HEAD = "lm_head.weight"

_EMBEDDING = re.compile(
    r"(.*\.)?(embed_tokens|embed_in|wte|shared|embeddings|(word|tok|token)_embeddings?)\.weight"
)
_HEAD = re.compile(r"(.*\.)?(lm_head(\.decoder)?|embed_out|proj_out|predictions\.decoder)\.weight")
_LANGUAGE_TASKS = (None, "CAUSAL_LM", "SEQ_2_SEQ_LM")


def is_vocabulary(name: str) -> bool:
    return bool(_EMBEDDING.fullmatch(name) or _HEAD.fullmatch(name))


def tied_embedding(base: Mapping[str, Tensor], config: Document) -> str | None:
    """The embedding that also serves as the head. Transformers ties them unless it says not."""
    found = [name for name in base if _EMBEDDING.fullmatch(name)]
    is_tied = config.get("tie_word_embeddings", head_in(base) is None)
    return found[0] if is_tied and len({base[name].shape for name in found}) == 1 else None


def head_in(tensors: Mapping[str, Tensor]) -> str | None:
    return next((name for name in tensors if _HEAD.fullmatch(name)), None)


def predicts_tokens(config: Document, adapter_config: Document) -> bool:
    task = adapter_config.get("task_type")
    classes = f"{config.get('architectures')} {adapter_config.get('auto_mapping')}"
    return task in _LANGUAGE_TASKS and bool(task or re.search("LM|Generation", classes))
