"""Entries for target weights without a partner: tied copies, loose biases and new heads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ...dtypes import Shape
from ...entries import Candidate, Doubt, Entry
from ...ops import Op
from ...ops.fitting import plain_fits, squeezed
from ...tensor import Tensor
from .. import settings, vocabulary, words
from ..assign.similarity import fit_of
from ..layer import KERNELS, Layer, Pair, Side
from .entries import entry_for
from .layer_ops import from_canonical, way_between


def overlap(one: Layer, other: Layer) -> float:
    """How alike two paths are, from 0 to 1."""
    ours, theirs = ({*x.concepts, *x.roles, *enumerate(x.numbers)} for x in (one, other))
    return len(ours & theirs) / max(len(ours | theirs), 1)


class UnpairedTargets:
    def __init__(
        self,
        target: Side,
        source: Side,
        pairs: list[Pair],
        entries: Mapping[str, Entry],
        excluded: Iterable[Tensor],
    ) -> None:
        self._excluded = {tensor.size for tensor in excluded}
        self._target, self._source, self._entries = target, source, entries
        self._partner = {pair.target.origin: pair.source.origin for pair in pairs}
        used = {name for entry in entries.values() for name in entry.sources}
        origins = list(dict.fromkeys(x.origin for x in source.layers if x.is_as_stored))
        self._spare = [x for x in origins if x.main.name not in used]
        self._loose = [
            (x, x.tensors["bias"])
            for x in origins
            if "bias" in x.tensors and x.tensors["bias"].name not in used
        ]
        self._origins = origins
        self._namesakes: dict[object, Layer | None] = {}
        tables = [
            pair for pair in pairs if _is_token_table(pair.target) or _is_token_table(pair.source)
        ]
        self._vocabularies = [pair for pair in tables if pair.target.main.name in entries]

    def fill(self) -> Iterator[Entry]:
        layers = dict.fromkeys(layer.origin for layer in self._target.layers)
        for layer in layers:
            for param, tensor in layer.tensors.items():
                if tensor.name not in self._entries:
                    yield (
                        self._last_left(layer, param, tensor)
                        or self._tied(layer, param, tensor)
                        or self._shared(layer, param, tensor)
                        or self._loose_bias(layer, param, tensor)
                        or self._same_elements(layer, tensor)
                        or self._empty(layer, param, tensor)
                    )

    def _last_left(self, layer: Layer, param: str, tensor: Tensor) -> Entry | None:
        """One layer of a size is left on each side, and neither is made for another task."""
        if layer in self._partner or len(self._spare) > settings.MOST_UNPAIRED:
            return None
        fitting = [other for other in self._spare if fit_of(layer, other)]
        empty = (x for x in self._target.layers if x.origin not in self._partner)
        if len(fitting) != 1 or sum(x.shape_class == layer.shape_class for x in empty) != 1:
            return None
        if any(x.has("pooler", *vocabulary.TASK_BOUND) for x in (layer, *fitting)):
            return None
        if any(x.path == layer.path for x in self._spare):  # it has another size there
            return None
        way = way_between([Pair(layer, fitting[0])], param)
        why = f"Nothing but {fitting[0].label} is left that fits it."
        return entry_for(tensor, way, "", Doubt("pairing", why)) if way else None

    def _tied(self, layer: Layer, param: str, tensor: Tensor) -> Entry | None:
        if (
            param != "weight"
            or layer in self._partner
            or not (layer.has(*vocabulary.MAY_BE_TIED) or not layer.indices)
        ):
            return None
        tables = [p for p in self._vocabularies if p.target.shape_class == layer.shape_class]
        if not tables or layer.has("position", "segment") or layer.shape[0] == layer.shape[-1]:
            return None
        tie = max(tables, key=lambda pair: overlap(layer, pair.target))
        table = tie.source.main
        ways = plain_fits([table.shape], tensor.shape)
        if not ways:
            return None
        why = f"The source has no copy of its own, so it is tied to {table.name}."
        other_head = any(x.kind == "dense" and x.has("head") for x in self._spare)
        doubt = (
            f"{why} But the source has another head."
            if other_head and layer.kind != "table"
            else ""
        )
        bias = layer.tensors.get("bias")
        if bias and not self._with_bias_of(bias.shape):
            doubt = f"It may be tied to {table.name}, but the source lacks its bias."
        if (
            tie.doubt
            or tensor.size in self._excluded
            or any(x.shape_class == layer.shape_class for x in self._spare)
        ):
            doubt = f"It may be tied to {table.name}, but another source fits too."
        return entry_for(tensor, Candidate((table.name,), ways[0]), why, Doubt("source", doubt))

    def _shared(self, layer: Layer, param: str, tensor: Tensor) -> Entry | None:
        """A layer that the source stores once, and the target in each block or under two names."""
        if layer in self._partner or len(self._partner) > settings.MOST_LAYERS:
            return None
        for other, source in self._partner.items():
            if other.main.shape != layer.main.shape or other.tensors.keys() - source.tensors.keys():
                continue
            if fit_of(layer, source) and (
                self._is_repeat(layer, other, source) or self._is_alias(layer, other)
            ):
                way = way_between([Pair(layer, source)], param)
                why = (
                    f"The source has this layer only once, so it may be shared with {other.label}."
                )
                return entry_for(tensor, way, "", Doubt("source", why)) if way else None
        return None

    def _is_repeat(self, layer: Layer, other: Layer, source: Layer) -> bool:
        """A block that has no partner at all is rather one more than the source has."""
        if (
            "mean" in layer.tensors
            or layer.family != other.family
            or sum(x.family == source.family for x in self._origins) > 1
        ):
            return False
        return not source.indices or any(
            x.indices == layer.indices and x.path[0] == layer.path[0]
            for x, partner in self._partner.items()
            if partner.indices[:1] != source.indices[:1]
        )

    def _is_alias(self, layer: Layer, other: Layer) -> bool:
        """One path is the other inside a module that is in use, or wraps the other's tensors."""
        short, long = sorted((layer.path, other.path), key=len)
        if short and long[:-1] == short:
            return layer.kind in KERNELS
        start = next((at for at, (a, b) in enumerate(zip(short, long, strict=False)) if a != b), 0)
        home = long[: start + len(long) - len(short)]
        return (
            start < len(short) < len(long)
            and long[len(home) :] == short[start:]
            and not words.numbers(home[-1])
            and not set(words.concepts(short[start])) <= vocabulary.GENERIC | vocabulary.LOOSE
            and any(x.path[: len(home)] == home and x is not other for x in self._partner)
        )

    def _with_bias_of(self, shape: Shape) -> list[Layer]:
        return [
            x for x in self._origins if "bias" in x.tensors and x.tensors["bias"].shape == shape
        ]

    def _loose_bias(self, layer: Layer, param: str, tensor: Tensor) -> Entry | None:
        """A bias that one side keeps in its layer and the other beside it."""
        if param != "bias":
            return None
        tables = [pair.target.shape for pair in self._vocabularies]
        is_for_words = any(tensor.size == shape[0] > shape[-1] for shape in tables)
        if is_for_words and not layer.indices and (found := self._with_bias_of(tensor.shape)):
            bias = max(found, key=lambda x: overlap(layer, x)).tensors["bias"]
            return entry_for(tensor, Candidate((bias.name,)), "It is the bias of the vocabulary.")
        alone = len(layer.tensors) == 1
        fitting = [
            (overlap(layer, other), index)
            for index, (other, bias) in enumerate(self._loose[: settings.MOST_UNPAIRED])
            if bias.size == tensor.size and (alone or len(other.tensors) == 1)
        ]
        alike, index = max(fitting, key=lambda item: item[0], default=(0, 0))
        if alike < settings.LOOSE_BIAS_OVERLAP:
            return None
        _, bias = self._loose.pop(index)
        ops = () if bias.shape == tensor.shape else (Op("reshape", shape=tensor.shape),)
        why = "The bias has this name and size, and stands apart from its kernel."
        doubt = Doubt("source", "" if alike == 1 else why)
        return entry_for(tensor, Candidate((bias.name,), ops), why, doubt)

    def _same_elements(self, layer: Layer, tensor: Tensor) -> Entry | None:
        """An embedding of a similar name, with padding rows or in a shape that no layout gives."""
        if layer in self._partner or len(self._spare) > settings.MOST_UNPAIRED:
            return None
        ranked = sorted(self._spare, key=lambda other: -overlap(layer, other))
        for other in ranked[: settings.RESHAPE_TRIES]:
            if not (layer.concepts & other.concepts & vocabulary.RESHAPED_EMBEDDING):
                continue
            ops = _reshaping_ops(layer, other)
            param = layer.param_of(tensor.name)
            theirs = other.tensors.get(param)
            if (
                ops is not None
                and theirs
                and (tensor is layer.main or theirs.shape == tensor.shape)
            ):
                way = Candidate((theirs.name,), ops if tensor is layer.main else ())
                if tensor is list(layer.tensors.values())[-1]:
                    self._spare.remove(other)
                why = "The names agree, but the shapes differ in a way that only the code explains."
                return entry_for(tensor, way, "", Doubt("layout", why))
        return None

    def _empty(self, layer: Layer, param: str, tensor: Tensor) -> Entry:
        entry = Entry(tensor.name, tensor.shape, tensor.dtype)
        if partner := self._partner.get(layer):
            if param in partner.tensors:
                return replace(entry, why=f"{partner.label} is its layer, but no ops make it fit.")
            lack = f"{partner.label} has no {param}"
            return replace(entry, why=f"{lack}. A fill that changes nothing is on offer.")
        if layer.family not in self._namesakes or len(self._spare) < settings.MOST_UNPAIRED:
            self._namesakes[layer.family] = self._namesake(layer)
        other = self._namesakes[layer.family]
        if other and layer.kind in KERNELS and self._is_head(layer, other):
            sizes = f"it has {layer.shape[0]:,} outputs, and {other.label} has {other.shape[0]:,}"
            if self._is_classifier(layer, other):
                return entry.kept("rule", f"A new head: {sizes}.")
            return replace(entry, why=f"If it is a new head, keep it: {sizes}.")
        if other and overlap(layer, other) > settings.SAME_NAME_OVERLAP:
            return replace(entry, why=f"{other.label} has its name but another size.")
        return replace(entry, why="No source layer that is left fits it.")

    def _namesake(self, layer: Layer) -> Layer | None:
        """The unused source layer that is most likely this layer at another size."""
        alike = [
            other
            for other in self._spare[: settings.MOST_UNPAIRED]
            if _differs_in_outputs(layer, other)
            or (other.kind == layer.kind and other.path[-1:] == layer.path[-1:])
        ]
        return max(alike, key=lambda other: overlap(layer, other), default=None)

    def _is_classifier(self, layer: Layer, other: Layer) -> bool:
        """Whether both are named as classifiers, and no unused layer holds as many values."""
        is_named = all(
            "head" in x.own_concepts
            or (x.own_concepts <= vocabulary.PLAIN_HEAD and x.has("head"))
            or (x.own_concepts <= vocabulary.PLAIN_HEAD - {"proj"} and x.kind == "dense")
            for x in (layer, other)
        )
        return is_named and not any(x.main.size == layer.main.size for x in self._spare)

    def _is_head(self, layer: Layer, other: Layer) -> bool:
        """Whether both are heads: no layer takes their outputs, and these are not tokens."""
        if any(
            x.kind == "table" and x.shape[0] == layer.shape[0] >= settings.SMALLEST_VOCABULARY
            for x in self._target.layers
        ):
            return False
        return all(
            own.has("head")
            or not any(
                x.kind in KERNELS and x.shape[1] == own.shape[0] > settings.MOST_IMAGE_CHANNELS
                for x in side.layers
            )
            for own, side in ((layer, self._target), (other, self._source))
        )


def _is_token_table(layer: Layer) -> bool:
    return layer.kind == "table" and not layer.has(*vocabulary.NOT_TOKENS)


def _differs_in_outputs(layer: Layer, other: Layer) -> bool:
    if layer.kind == "vector" or other.kind == "vector" or not layer.shape or not other.shape:
        return False
    return (
        squeezed(layer.shape[1:]) == squeezed(other.shape[1:]) and layer.shape[0] != other.shape[0]
    )


def _reshaping_ops(layer: Layer, other: Layer) -> tuple[Op, ...] | None:
    have, want, padding = other.main.shape, layer.main.shape, vocabulary.POSITION_PADDING
    if len(have) == len(want) == 2 and have == (want[0] + padding, want[1]):
        return (Op("slice", axis=0, start=padding, stop=have[0]),)
    if other.main.size != layer.main.size:
        return None
    if {layer.kind, other.kind} == KERNELS and layer.shape[0] == other.shape[0]:
        return (Op("transpose", axes=other.axes), *from_canonical(layer))
    return (Op("reshape", shape=want),)
