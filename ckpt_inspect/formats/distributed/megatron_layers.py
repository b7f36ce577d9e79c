"""How Megatron cuts each kind of layer, and how it numbers layers and experts on each rank."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...tensor import Tensor
from .tensor_ranks import COPIES, Cut

Tensors = dict[str, Tensor]
LAYER = re.compile(r"(.*?\blayers\.)([0-9]{1,9})(\..*)")
EXPERT = re.compile(r"(.*\.local_experts\.|.*\.experts\.linear_fc[12]\.[a-z]+)([0-9]{1,9})(.*)")

_PART = re.compile(r"(.*?)([^.]*)\.(weight|bias)([0-9]*)")
_FIRST_OF_MLP = {"linear_fc1": "linear_fc2", "dense_h_to_4h": "dense_4h_to_h"}
_BY_HEADS = (
    *("linear_qkv", "query_key_value", "linear_q", "linear_kv", "query", "key_value"),
    *("linear_q_proj", "linear_q_up_proj", "linear_kv_up_proj"),
)
_BLOCKS = {"query_key_value": 3, "key_value": 2}
_VOCABULARY = ("word_embeddings", "word_embeddings_for_head", "output_layer")
_COPIED = re.compile(
    r".*(\.layer_norm_(weight|bias)|\.router\.\w+|\.(position|tokentype)_embeddings\.weight"
    r"|\.(input|post_attention|post_inter_attention|pre_mlp|final)_(layer)?norm\.(weight|bias))"
)


def cut_of_layer(name: str, rank: Tensors, saved: Mapping[str, Any]) -> Cut | None:
    """`rank` is one rank's tensors, and `saved` its plain values."""
    if _COPIED.fullmatch(name):
        return COPIES
    if not (match := _PART.fullmatch(name)):
        return None
    owner, layer, kind, expert = match.groups()
    in_attention = owner.endswith("attention.")
    if layer in _VOCABULARY:
        return Cut(0, is_padded=True)
    if layer in (*_FIRST_OF_MLP.values(), "linear_proj") or (layer == "dense" and in_attention):
        return Cut(1) if kind == "weight" else COPIES
    if layer in _BY_HEADS and in_attention:
        # The first format kept q, k and v in blocks, and had no version. Later ones go by head.
        is_first = not saved.get("checkpoint_version") and not owner.endswith("self_attention.")
        return Cut(0, (1,) * (_BLOCKS.get(layer, 1) if is_first else 1))
    if layer in _FIRST_OF_MLP:
        # In a gated MLP each rank holds its share of the gate, then its share of the other half.
        second = rank.get(f"{owner}{_FIRST_OF_MLP[layer]}.weight{expert}")
        if second is not None and second.size:
            halves, rest = divmod(rank[name].shape[0], second.shape[-1])
            return Cut(0, (1,) * halves) if halves in (1, 2) and not rest else None
        if "args.swiglu" in saved:
            return Cut(0, (1, 1) if saved["args.swiglu"] else (1,))
    return None


def numbered_on(parts: Sequence[Tensors], pattern: re.Pattern[str]) -> list[Tensors]:
    """Each part counts its layers or experts from 0. Here they go on from the part before."""
    counts: dict[str, int] = {}
    renumbered = []
    for part in parts:
        matches = {name: match for name in part if (match := pattern.fullmatch(name))}
        numbers: dict[str, list[int]] = {}
        for match in matches.values():
            numbers.setdefault(match[1], []).append(int(match[2]))
        shifts = {key: 0 if min(found) else counts.get(key, 0) for key, found in numbers.items()}
        counts |= {key: shifts[key] + max(found) + 1 for key, found in numbers.items()}
        names = {n: f"{m[1]}{int(m[2]) + shifts[m[1]]}{m[3]}" for n, m in matches.items()}
        tensors = (replace(tensor, name=names.get(name, name)) for name, tensor in part.items())
        renumbered.append({tensor.name: tensor for tensor in tensors})
    return renumbered
