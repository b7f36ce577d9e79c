"""Extract the inference weights from a training checkpoint, without a target."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, Literal

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..mapping import Entry, Mapping
from ..naming.parts import Part, classify
from ..opening import open_argument

_FIRST_PART = re.compile(r"[^./]*[./]")
# Keys under which a training script saves the whole model. What lies beside them is not part of it.
_CONTAINER = re.compile(r"(?:model_|net_|network_)?(?:state_dict|state)[./]|model_weights[./]")
_WRAPPER = re.compile(r"(?:module|network|_network|_backbone|ema|model_ema|ema_model)[./]")
# Also the name of a real layer in many models, so a wrapper only in a training checkpoint.
_LIKELY_WRAPPER = re.compile(r"(?:model|net)[./]")
_INNER_WRAPPER = re.compile(r"(?<![^.])_(?:orig_mod|\w+_wrapped_module)\.")
_AVERAGE = re.compile(r"(?:\w+_)?ema(?:_\w+)?[./]")
_DROPPED = {"optimizer": "optimizer state", "training": "training state", "ema": "moving average"}


def extract(
    source: Any, part: Literal["model", "ema"] | None = None, *, prefix: str | None = None
) -> Mapping:
    """A mapping for `convert` that drops training state and wrappers such as `network.`.

    `part` must be given when the file holds a moving average beside the weights. `prefix` takes
    one sub-network, such as `"generator."`, and is removed from its names; `""` keeps `model.`.
    """
    if not isinstance(prefix, str | None):
        raise CheckpointError(f"prefix takes the start of a name, not {type(prefix).__name__}.")
    checkpoint = open_argument("source", source)
    parts = _with_unpaired_averages(classify(checkpoint))
    reasons = {name: _DROPPED[p.kind] for name, p in parts.items() if p.kind in _DROPPED}
    names = [name for name in checkpoint if name not in reasons]
    if prefix:
        # One of several averages can be asked for by its prefix.
        averages = [name for name, p in parts.items() if p.kind == "ema"]
        targets = _below(prefix, names, averages, checkpoint.label)
    else:
        targets = {name: name for name in names}
    in_training = prefix is None and (bool(reasons) or _has_progress(checkpoint))
    targets = _unwrapped(targets, checkpoint, in_training)
    if not targets:
        raise CheckpointError(f"{checkpoint.label} holds no weights, only training state.")
    reasons |= {name: "outside the chosen network" for name in names if name not in targets}
    sources = _chosen_copies(targets, parts, part, checkpoint.label)
    entries = []
    for name, target in targets.items():
        tensor, why = checkpoint[sources.get(name, name)], "Taken as it is."
        if name in sources:
            why, reasons[name] = "The moving average.", "its moving average was taken"
        elif sources:
            why = "It has no moving average, so the model's own value is taken."
        entries.append(Entry(target, tensor.shape, tensor.dtype, (tensor.name,), (), "sure", why))
    return Mapping(
        entries,
        source_tensors=checkpoint,
        reasons=reasons,
        source_framework=checkpoint.framework,
        target_framework=checkpoint.framework,
    )


def _with_unpaired_averages(parts: dict[str, Part]) -> dict[str, Part]:
    """Also classify as EMA what is kept as a list, such as `ema.shadow_params.0`."""
    weights = [name for name, part in parts.items() if part.kind == "weights"]
    averages = [name for name in weights if _AVERAGE.match(name)]
    return parts | dict.fromkeys(averages if averages != weights else (), Part("ema"))


def _has_progress(checkpoint: Checkpoint) -> bool:
    return any(re.search("epoch|step|iter", key) for key in checkpoint.metadata)


def _below(prefix: str, names: list[str], averages: list[str], label: str) -> dict[str, str]:
    """Each name under the prefix, with what follows it. Wrappers can come before the prefix."""
    ending = "" if prefix.endswith((".", "/", "_")) else "[./]"
    for before in ("", r"(?:[^./]*[./])+?"):
        pattern = re.compile(f"({before}{re.escape(prefix)}{ending})(.+)", re.DOTALL)
        for pool in (names, averages):
            found = [match for match in map(pattern.match, pool) if match]
            places = sorted({match[1] for match in found})
            if len(places) == 1:
                return {match[0]: match[2] for match in found}
            if places:
                listed = ", ".join(map(repr, places[:5]))
                raise CheckpointError(
                    f"{label} has {prefix!r} in several places: {listed}. Pick one."
                )
    depth = 1 if len({name.split(".")[0] for name in names}) > 1 else 2
    known = Counter(".".join(name.split(".")[:depth]) for name in names)
    listed = ", ".join(repr(name) for name, _ in known.most_common(8))
    raise CheckpointError(f"{label} has no weights under {prefix!r}. It has {listed}.")


def _unwrapped(targets: dict[str, str], source: Checkpoint, in_training: bool) -> dict[str, str]:
    targets = {name: _INNER_WRAPPER.sub("", target) for name, target in targets.items()}
    while True:
        heads = {name: m[0] if (m := _FIRST_PART.match(t)) else "" for name, t in targets.items()}
        # Ignore top-level scalars, such as the best accuracy.
        needed = {head for name, head in heads.items() if head or source[name].size > 1}
        containers = {head for head in needed if _CONTAINER.fullmatch(head)}
        if len(containers or needed) != 1:
            return targets
        (head,) = containers or needed
        if in_training and _LIKELY_WRAPPER.fullmatch(head):
            in_training = False  # a second `model.` is the model's own
        elif not (containers or _WRAPPER.fullmatch(head)):
            return targets
        targets = {name: t[len(head) :] for name, t in targets.items() if heads[name] == head}


def _chosen_copies(
    targets: dict[str, str], parts: dict[str, Part], part: str | None, label: str
) -> dict[str, str]:
    """The name of the EMA tensor to take for each weight; empty unless `part` is `ema`."""
    if part not in (None, "model", "ema"):
        raise CheckpointError(f"part is 'model' or 'ema', not {part!r}. A sub-network is a prefix.")
    pairs = [(p.owner, name) for name, p in parts.items() if p.kind == "ema" and p.owner in targets]
    loose = [n for n, p in parts.items() if p == Part("ema") and n not in targets]
    if part is None and (pairs or loose):
        example = pairs[0][1] if pairs else loose[0]
        raise CheckpointError(
            f"{label} holds weights and their moving average ({example}, ...), which is often "
            "the more accurate. Choose the part: 'ema' or 'model'."
        )
    if part != "ema":
        return {}
    if loose:
        raise CheckpointError(
            f"{label}: no weight is named like the average {loose[0]}. "
            "Take the average by its prefix, or map it with propose."
        )
    if not pairs and not all(_AVERAGE.search(name) for name in targets):
        raise CheckpointError(f"{label} holds no moving average of these weights.")
    averages: dict[str, str] = {}
    for owner, name in pairs:
        if averages.setdefault(str(owner), name) != name:
            raise CheckpointError(
                f"{label} holds several averages: {averages[str(owner)]} and {name}. "
                "Take one by its prefix."
            )
    return averages
