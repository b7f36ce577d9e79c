"""Parse both checkpoints into sides: their layers, with roles and canonical shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...checkpoint import Checkpoint
from ...description import LAYER_NAMES
from ...formats.gguf_conventions import norms_as_named_before
from ...naming.frameworks import guess_framework
from ...naming.parts import classify
from .. import settings
from ..layer import Layer, Side
from . import canonical, nameless
from .fusions import cut_fused_layers
from .grouping import group
from .recurrent import cut_cells, link_twins
from .roles import assign_late_roles, assign_roles, name_cross_attention
from .scanned_blocks import unroll_scanned
from .series import align_series, believe_numbers


def read_sides(
    target: Checkpoint,
    source: Checkpoint,
    aliases: Mapping[str, str],
    order: tuple[Sequence[str], Sequence[str]] | None,
    plain_names: Mapping[str, str],
) -> tuple[Side, Side]:
    """A source tensor goes by the name that the user's `aliases` give it, or by its plain name."""
    parts = [classify(target), classify(source)]
    both_adapt = all(any(p.kind == "adapter" for p in side.values()) for side in parts)
    matched = ("weights", "adapter") if both_adapt else ("weights",)
    sides = []
    renamed: tuple[Mapping[str, str], ...] = ({}, {**plain_names, **aliases})
    pairs = ((target, source), (source, target))
    for (checkpoint, opposite), found, names in zip(pairs, parts, renamed, strict=True):
        tensors = [t for t in checkpoint.values() if found[t.name].kind in matched]
        by_file = checkpoint.description.known(LAYER_NAMES)
        if checkpoint.framework == "gguf":
            by_file = norms_as_named_before(checkpoint, opposite)
        given = ((names.get(tensor.name, tensor.name), tensor) for tensor in tensors)
        layers = group((by_file.get(name, name), tensor) for name, tensor in given)
        sides.append(Side(checkpoint, found, checkpoint.framework, layers))
    cut_cells(sides[1], sides[0])
    for side, other, run in zip(
        sides, sides[::-1], order[::-1] if order else ((), ()), strict=True
    ):
        if canonical.usual_inputs_first(side) is None:
            side.framework = _guessed_framework(side.layers)
        if nameless.is_nameless(side.layers, other.layers):
            side.layers = nameless.regroup(side.layers, side.framework, other.layers)
        if run:
            _put_in_run_order(side, run)
        elif len(side.layers) <= settings.MOST_LAYERS:
            believe_numbers(side.layers)
    align_series(sides[1].layers, sides[0].layers, renumber=not aliases)
    unroll_scanned(sides[0], sides[1])
    for side, other in zip(sides, sides[::-1], strict=True):
        name_cross_attention(side.layers, other.layers)
    for side in sides:
        assign_roles(side.layers)
        canonical.canonicalize(side)
        assign_late_roles(side.layers, side.checkpoint.description.known("modules"))
        link_twins(side.layers)
    canonical.reconcile_stacks(sides[1], sides[0])
    cut_fused_layers(sides[1], sides[0])
    return sides[0], sides[1]


def _guessed_framework(layers: Sequence[Layer]) -> str:
    """A layer's `leaf` also counts: it names a kernel that Keras stores by position."""
    names = (n for x in layers for n in (x.leaf, *(t.name for t in x.tensors.values())))
    return guess_framework(names, for_layouts=True) or "unknown"


def _put_in_run_order(side: Side, run: Sequence[str]) -> None:
    """`run` names tensors or modules. A layer that did not run stays after the one before it."""
    step = {name: index for index, name in reversed(list(enumerate(run)))}
    last = -1.0
    for layer in side.layers:
        names = [n for t in layer.tensors.values() for n in (t.name, t.name.rpartition(".")[0])]
        last = layer.position = min(
            (step[name] for name in names if name in step), default=last + 1e-6
        )
    side.layers.sort(key=lambda layer: layer.position)
    side.was_run = True
