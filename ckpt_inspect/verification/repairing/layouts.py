"""Strategies that reorder values within one axis. They try every row of `ops.layouts.LAYOUTS`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, combinations

from ...mapping import Entry
from ...ops import Op
from ...ops.fitting import shape_after
from ...ops.kinds.permutations import Reorder
from ...ops.layouts import LAYOUTS, Hints, Layout, Permutation, layout_of
from .alternatives import Alternative, Draft, Suspect, filled, names, what_was_wrong
from .groups import Group, Slices, output_groups, unpermuted

Choice = Sequence[Group | Slices]  # what one permutation is tried on
FEW_LAYERS = 2  # with more suspects, only whole layers and usual orders are tried, to save time
FUSED_SUBGROUPS = 6  # the most subgroups of one fused layer to try


def undone(draft: Draft, *layers: Suspect) -> Iterator[Alternative]:
    """Drop a permutation that the mapping applies."""
    groups = [
        Group(entries, group.axis)
        for group in output_groups(layers)
        if (entries := tuple(e for e in group.entries if unpermuted(e) != e.ops))
    ]
    for chosen in chain(
        *(combinations(groups, count) for count in (1, 2, 3)),
        ([part] for group in groups for part in group.subgroups()),
    ):
        dropped = [entry for group in chosen for entry in group.entries]
        _, name = next(_permutations(draft, dropped[0]))
        edits = tuple(filled(entry, entry.sources, unpermuted(entry)) for entry in dropped)
        yield Alternative(f"The {name} applied to {names(edits)} does not belong there.", edits)


def bias_like_weight(draft: Draft, layer: Suspect) -> Iterator[Alternative]:
    """Permute a bias as its layer's weight is permuted. Give it a source if it has none."""
    weights = (entry for entry in layer.entries if len(entry.shape) > 1)
    for op, name in (found for weight in weights for found in _permutations(draft, weight)):
        for bias in (entry for entry in layer.entries if len(entry.shape) == 1):
            if bias.sources:
                new = filled(bias, bias.sources, (*unpermuted(bias), op.on_axis(1, 0)))
                yield Alternative(f"{bias.target} lacks the {name} that its weight has.", (new,))
                continue
            for source in draft.unused_near(layer):
                new = filled(bias, [source], [op.on_axis(1, 0)])
                yield Alternative(what_was_wrong(bias, new), (new,))


def _permutations(draft: Draft, entry: Entry) -> Iterator[tuple[Op, str]]:
    """Each permutation among an entry's ops, with the name of its layout."""
    for at, op in enumerate(entry.ops):
        if op.permuted_axis is not None:
            layout = layout_of(op, shape_after(draft.shapes(entry), entry.ops[: at + 1]))
            yield op, layout.name if layout else "permutation"


def input_orders(draft: Draft, layer: Suspect) -> Iterator[Alternative]:
    """For a layer that gets the right values in another order, as after a flatten."""
    for group in (group for group in output_groups([layer]) if group.rank > 1):
        inputs = Group((group.weight,), 1 if group.axis == 0 else -2)
        for layout in (layout for layout in LAYOUTS if layout.acts_on == "inputs"):
            for way in layout.permutations(inputs.length, draft.hints.channels):
                yield _permuted(layout, way, [inputs])


def fused_orders(draft: Draft, *layers: Suspect) -> Iterator[Alternative]:
    """Permutations of a fused tensor that need no head size. They are few, so they come early."""
    groups = [group for group in output_groups(layers) if group.rank > 1]
    for layout in (layout for layout in LAYOUTS if layout.is_fused):
        for choice in _choices(draft, layout, groups):
            for way in (way for way in _ways(layout, choice, None) if not way.size):
                yield _permuted(layout, way, choice)


def head_orders(draft: Draft, *layers: Suspect) -> Iterator[Alternative]:
    """Permutations of outputs that depend on a head size, the likeliest size first."""
    groups = output_groups(layers)
    for layout in (layout for layout in LAYOUTS if layout.acts_on == "outputs"):
        plain = [g for g in groups if len(g.entries) <= 2 and (g.rank == 2 or layout.in_kernels)]
        choices = _choices(draft, layout, groups if layout.is_fused else plain)
        trials: dict[str, list[tuple[Permutation, Choice]]] = {}
        for choice in choices:
            for way in (way for way in _ways(layout, choice, draft.hints.heads) if way.size):
                trials.setdefault(way.label, []).append((way, choice))
        for way, choice in chain(*trials.values()):
            yield _permuted(layout, way, choice)
            norms = [group for group in groups if group.weight.shape == (way.size,)]
            if norms and layout.is_paired:  # a norm on each head of q and k moves with them
                yield _permuted(layout, way, [*choice, *norms])


def output_orders(draft: Draft, *layers: Suspect) -> Iterator[Alternative]:
    """All other permutations of outputs, such as gate orders."""
    groups = [group for group in output_groups(layers) if group.rank > 1]
    layouts = [layout for layout in LAYOUTS if layout.acts_on == "outputs"]
    is_recurrent = any(layer.is_recurrent for layer in layers)
    if is_recurrent:  # where a gate order is also a swap of parts, call it a gate order
        layouts.sort(key=lambda layout: layout.is_paired)
    # A recurrent cell may be two layers, for its input and its state, whose gates move together.
    cell = [pair for pair in combinations(groups, 2) if pair[0].length == pair[1].length][:1]
    for layout in layouts:
        choices = [*cell, *_choices(draft, layout, groups)]
        hints: Hints = draft.hints.heads
        if len(groups) > FEW_LAYERS and not (is_recurrent or layout.is_paired or layout.is_fused):
            choices, hints = [[group] for group in groups], None
        for choice in choices:
            for way in (way for way in _ways(layout, choice, hints) if not way.size):
                yield _permuted(layout, way, choice)


def _choices(draft: Draft, layout: Layout, groups: Sequence[Group]) -> list[Choice]:
    """The sets of tensors that can have this layout."""
    if layout.is_fused:
        fused: list[Choice] = [
            [part]
            for group in groups
            for part in group.subgroups()[:FUSED_SUBGROUPS]
            if part.length > min(group.weight.shape)
        ]
        split = [slices for group in groups if (slices := Slices(draft, group)).length]
        return [*fused, split] if split else fused
    pairs = combinations(groups, 2) if layout.is_paired else ()
    return [*pairs, *([part] for group in groups for part in group.subgroups())]


def _ways(layout: Layout, choice: Choice, hints: Hints) -> list[Permutation]:
    """The layout's permutations that fit every member of the choice."""
    first, *others = (
        {way.label: way for way in layout.permutations(length, hints)}
        for length in dict.fromkeys(member.length for member in choice)
    )
    return [way for label, way in first.items() if all(label in ways for ways in others)]


def _permuted(layout: Layout, way: Permutation, choice: Choice) -> Alternative:
    edits = tuple(entry for member in choice for entry in member.permuted(way))
    fault = f"is missing or wrong: apply {way.label!r}"
    if not way.size and isinstance(op := way.op((choice[0].length,), 0), Reorder):
        order = list(op["order"])
        fault = f"differs: its {len(order)} blocks are swapped, and must go in the order {order}"
    return Alternative(f"The {layout.name} of {names(edits)} {fault}.", edits)
