"""Find each layer's role from its name and its siblings: is_q, is_down, norm_2, in_decoder."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...description import Document
from ...ops.fitting import squeezed
from .. import settings, vocabulary, words
from ..layer import Layer
from ..words import Path


def assign_roles(layers: Sequence[Layer]) -> None:
    children: dict[Path, list[Layer]] = {}
    for layer in layers:
        if len(layer.main.shape) > 1:
            children.setdefault(layer.path[:-1], []).append(layer)
    # Repeated blocks share the answer, which keeps a model with thousands of experts quick.
    known: dict[object, set[str]] = {}
    for siblings in children.values():
        for layer in siblings:
            key = (layer.templates, layer.own_numbers, layer.main.shape, len(siblings))
            if key not in known:
                is_flat = len(siblings) > settings.MOST_SIBLINGS
                known[key] = _kernel_roles(layer, [layer] if is_flat else siblings)
            layer.add_roles(known[key])
    for layer in layers:
        if layer.has("decoder", "encoder") and layer.indices:
            layer.add_roles(["in_decoder" if layer.has("decoder") else "in_encoder"])
        if layer.own_concepts == {"cls"} and len(layer.main.shape) > 2:
            layer.add_roles(["clstoken"])
    _number_norms(layers)


def name_cross_attention(layers: Sequence[Layer], others: Sequence[Layer]) -> None:
    """Where only the other side speaks of cross attention, that is a block's second attention."""
    if any(x.has("cross") for x in others) and not any(x.has("cross") for x in layers):
        for layer in layers:
            if any(
                words.concepts(s) == ("attention",) and words.numbers(s) == (2,) for s in layer.path
            ):
                layer.add_roles(["cross"])


def assign_late_roles(layers: Sequence[Layer], modules: Document) -> None:
    """Roles that need the layers' kinds: a kernel's for its scale, `deconv` and `mlm`."""
    for layer in layers:
        if layer.host:
            layer.add_roles(layer.host.roles)
        elif layer.kind == "conv" and _is_transposed(layer, modules.get(layer.label, {})):
            layer.add_roles(["deconv"])
    alone = [layer for layer in layers if not layer.indices]
    tokens = {x.shape[0] for x in alone if x.kind == "table" and not x.has(*vocabulary.NOT_TOKENS)}
    for last in alone:
        if last.kind != "table" and not tokens.isdisjoint(last.shape[:1]):
            module = last.path if last.kind == "vector" else last.path[:-1]
            head = [layer for layer in layers if layer.path[: len(module)] == module]
            is_head = not any(x.indices or (x.kind == "table" and x is not last) for x in head)
            if is_head and any(x.kind == "dense" and x.shape[0] not in tokens for x in head):
                for layer in head:
                    layer.add_roles(["mlm"])


def _is_transposed(conv: Layer, module: Document) -> bool:
    """A live model says so. Otherwise the bias shows that the outputs are on the second axis."""
    bias = conv.tensors.get("bias")
    is_shown = (
        bias is not None and conv.shape[0] != conv.shape[1] == bias.size and conv.shape[0] > 1
    )
    return is_shown or "Transpose" in module.get("kind", "")


def _kernel_roles(layer: Layer, siblings: Sequence[Layer]) -> set[str]:
    own = layer.own_concepts
    if own <= vocabulary.PLAIN_KERNEL and len(layer.path) > 1 and len(siblings) == 1:
        own = own | set(words.concepts(layer.path[-2]))  # `query.linear`, `intermediate.dense`
    if "norm" in own or len(squeezed(layer.main.shape)) > 4:
        return set()
    if layer.has("recurrent") and (gate := re.fullmatch(vocabulary.GATE_KERNEL, layer.own_name)):
        return {f"{gate[1]}h", f"gate_{gate[2]}"}
    named = own & {"q", "k", "v"}
    attends = layer.has("attention") or any(s.own_concepts & {"q", "qkv"} for s in siblings)
    if len(named) == 1:
        return {f"is_{min(named)}"}
    is_named_qkv = layer.own_name in vocabulary.QKV_NAMES
    if "qkv" in own or (attends and (is_named_qkv or own == {"inward", "proj"})):
        return {"is_qkv"}
    if layer.has("ffn", "expert") or own & {"up", "down"} or not attends:
        return _feed_forward_roles(layer, own, siblings)
    numbered = [s for s in siblings if s.own_name == layer.own_name and s.own_numbers]
    if len(numbered) in (3, 4):
        return {vocabulary.NUMBERED_ATTENTION[_place(layer, numbered)]}
    if own & vocabulary.OUTPUT_PROJECTION and not own & vocabulary.OTHER_PROJECTION:
        return {"is_o"}
    return set()


def _feed_forward_roles(layer: Layer, own: frozenset[str], siblings: Sequence[Layer]) -> set[str]:
    if "proj" in layer.own_name.split("_") and len(layer.main.shape) == 4 and layer.indices:
        return set() if layer.has("patch", "embed") else {"shortcut"}
    if "head" in own and len(layer.indices) == 0:
        return {"is_head"}
    if len(squeezed(layer.main.shape)) != 2 and not layer.has("expert"):
        return set()
    twins = [s for s in siblings if s.main.size == layer.main.size]
    numbered = [s for s in twins if s.own_name == layer.own_name and s.own_numbers]
    if "router" in own or ("gate" in own and len(twins) == 1 and layer.has("ffn")):
        return {"is_router"}
    roles = vocabulary.NUMBERED_FEED_FORWARD.get(layer.own_name)
    if roles and len(numbered) == len(roles):
        by_role = {roles[_place(sibling, numbered)]: sibling.main.shape for sibling in numbered}
        if by_role.get("is_gate") == by_role.get("is_up"):
            return {roles[_place(layer, numbered)]}
    if "up" in own and len(numbered) == 2 and len(twins) == 3:
        return {vocabulary.NUMBERED_UP[_place(layer, numbered)]}
    if len(named := own & vocabulary.FEED_FORWARD_PARTS) == 1:
        return {f"is_{min(named)}"}
    if layer.has("ffn") and "outward" in own:
        return {"is_down"}
    return set()


def _place(layer: Layer, numbered: Sequence[Layer]) -> int:
    return sum(other.own_numbers < layer.own_numbers for other in numbered)


def _number_norms(layers: Sequence[Layer]) -> None:
    """Give a block's norms the roles norm_1, norm_2, ... in the order in which they run."""
    norms = [
        layer
        for layer in layers
        if len(layer.main.shape) == 1 and "mean" not in layer.tensors
        if layer.has("norm") or len(layer.tensors) == 2
        if not layer.own_concepts & vocabulary.HEAD_NORM
    ]
    below: dict[tuple[Path, int], list[Layer]] = {}
    for norm in norms:
        for depth in range(1, len(norm.path)):
            below.setdefault((norm.path[:depth], norm.main.size), []).append(norm)
    for norm in norms:
        for depth in reversed(range(1, len(norm.path))):
            block = below[norm.path[:depth], norm.main.size]
            is_repeated = any(map(words.numbers, norm.path[:depth]))
            if len(block) > 1 and is_repeated and len(block) <= settings.MOST_BLOCK_NORMS:
                norm.add_roles(_ordinal(norm, block, depth))
            if len(block) > 1:
                break


def _ordinal(norm: Layer, block: list[Layer], depth: int) -> set[str]:
    stages = {other: _stage(other.path[depth:]) for other in block}
    unnamed = [other for other in block if stages[other] is None]
    numbers = {o: [n for s in o.path[depth:] for n in words.numbers(s)] for o in unnamed}
    keys: dict[Layer, tuple[float, ...]] = {o: (s,) for o, s in stages.items() if s is not None}
    if len(unnamed) == len(block) and len({other.templates[depth:] for other in block}) == 1:
        keys = {other: tuple(numbers[other]) for other in block}
    elif len(unnamed) == 2 and all(numbers.values()):
        first, second = sorted(unnamed, key=numbers.__getitem__)
        keys[first] = (vocabulary.NORM_STAGES["attention"],)
        keys[second] = (vocabulary.NORM_STAGES["ffn"],)
    if len(set(keys.values())) != len(block):
        return set()
    place = 1 + sum(key < keys[norm] for key in keys.values())
    return {f"norm_{place}", *(("numbered_norm",) if norm in unnamed else ())}


def _stage(path: Path) -> float | None:
    """When in a transformer block a norm of this name runs."""
    found = {concept for segment in path for concept in words.concepts(segment)}
    shift = -0.5 if found & vocabulary.BEFORE else 0.5 if found & vocabulary.AFTER else 0
    for concept, stage in vocabulary.NORM_STAGES.items():
        if concept in found:
            return stage + shift
    if shift < 0:
        return vocabulary.FIRST_NORM_STAGE
    return vocabulary.LAST_NORM_STAGE if shift or "final" in found else None
