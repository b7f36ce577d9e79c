"""Meta's `consolidated.NN.pth`: one torch file for each tensor-parallel rank, and `params.json`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...checkpoint import Checkpoint
from ...errors import CheckpointError
from ...tensor import Tensor
from .. import limits, registry
from ..distributed.tensor_ranks import COPIES, Cut, Slices, as_copies, by_name, joined
from ..input_folder import InputFolder

_RANK = re.compile(r"consolidated\.([0-9]{2,6})(\.pth|\.pt|\.safetensors)")
_PARAMS = "params.json"
_CUTS = (
    (r"(.*\.)?(wq|wk|wv|w1|w3)\.(weight|bias)", Cut(0)),
    (r"(.*\.)?(wo|w2)\.weight", Cut(1)),
    (r"output\.weight", Cut(0, is_padded=True)),
    (r"(.*\.)?((attention_|ffn_|)norm\.weight|rope\.freqs|(wo|w2)\.bias)", COPIES),
)


def recognises(folder: InputFolder) -> bool:
    return _has_several(folder) or (_PARAMS in folder.names and bool(folder.matching(_RANK)))


def _has_several(folder: InputFolder) -> bool:
    return any(int(match[1]) for match in folder.matching(_RANK))


def piece(folder: InputFolder, name: str, opened: Checkpoint) -> str | None:
    if not _RANK.fullmatch(name):
        return None
    count = _rank_count(opened, _params(folder)) or 1
    if count == 1 and not _has_several(folder):
        return None
    return (
        f"{name} holds one rank's slices of a model that was cut among several. "
        f"Open the folder {folder.label}, with every consolidated.NN file in it."
    )


def instead(folder: InputFolder, name: str) -> Checkpoint | None:
    return read(folder) if name == _PARAMS and recognises(folder) else None


def read(folder: InputFolder) -> Checkpoint:
    found = folder.matching(_RANK)
    width, suffix = len(found[0][1]), found[0][2]

    def opened(rank: int) -> tuple[str, Checkpoint]:
        name = f"consolidated.{rank:0{width}}{suffix}"
        return name, registry.read(folder.file(name))

    params, (first_name, first) = _params(folder), opened(0)
    count, present = _rank_count(first, params), 1 + int(found[-1][1])
    limits.SHARDS.check(max(count or 0, present), folder.label)
    if count and present > count:
        raise CheckpointError(
            f"{found[-1][0]} in {folder.label} is one too many: {first_name} is one of {count}. "
            "Check that all files come from one model."
        )
    if (count or present) == 1:
        return first
    ranks = {first_name: first} | dict(map(opened, range(1, count or present)))
    held = by_name({file: dict(rank) for file, rank in ranks.items()}, folder)
    slices = [_slices(tensors, list(ranks), first, params) for tensors in held.values()]
    tensors = joined(slices, folder, is_counted=bool(count))
    return folder.checkpoint(tensors, "Meta consolidated", "torch", first.metadata)


def _params(folder: InputFolder) -> dict[str, Any]:
    params = folder.file(_PARAMS).json if _PARAMS in folder.names else None
    return params if isinstance(params, dict) else {}


def _named(tensors: Mapping[str, Tensor], ending: str) -> Tensor | None:
    return next((t for name, t in tensors.items() if name.endswith(ending) and t.size), None)


def _head_size(params: dict[str, Any]) -> int | None:
    if "dim" in params and "n_heads" in params:
        return int(params.get("head_dim") or params["dim"] // params["n_heads"])
    return None


def _rank_count(rank: Mapping[str, Tensor], params: dict[str, Any]) -> int | None:
    """From the share of the attention heads that this rank holds."""
    queries = _named(rank, "attention.wq.weight")
    if queries is None or len(queries.shape) != 2:
        return None
    head_size = _head_size(params)
    # Without params.json, the heads are taken to add up to the model's width, as in every Llama.
    rows = head_size * int(params["n_heads"]) if head_size else queries.shape[1]
    count, rest = divmod(rows, queries.shape[0])
    return None if rest else count


def _slices(
    tensors: list[Tensor], files: list[str], rank: Mapping[str, Tensor], params: dict[str, Any]
) -> Slices:
    first = tensors[0]
    cut = next((cut for pattern, cut in _CUTS if re.fullmatch(pattern, first.name)), None)
    norm = _named(rank, "norm.weight")
    width = norm.size if norm else params.get("dim")
    if first.name == "tok_embeddings.weight" and width:  # cut by columns before Llama 3
        cut = Cut(0 if first.shape[-1] == width else 1, is_padded=True)
    if re.search(r"\.w[kv]\.\w+$", first.name) and (head_size := _head_size(params)):
        # With more ranks than key heads, neighbouring ranks hold the same head.
        heads = params.get("n_kv_heads") or params["n_heads"]
        copies = first.shape[0] * len(tensors) // (heads * head_size)
        if copies > 1:
            starts = range(0, len(tensors), copies)
            tensors = [
                as_copies(tensors[i : i + copies], files[i : i + copies], "the ranks")
                for i in starts
            ]
            files = files[::copies]
    return Slices(tensors, files, cut)
