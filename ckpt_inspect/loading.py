"""Put a source's values into a live model: by exact name, and all or nothing."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .checkpoint import Checkpoint
from .computing import recipe_of
from .computing.casting import Losses
from .conversion.plan import applied
from .dtypes import Array
from .errors import PROBLEMS_SHOWN, MappingError, nearest
from .frameworks import MODEL_LOCK, target_adapter_for
from .mapping import Entry, Mapping, MappingLike, as_mapping
from .mapping.checking import entry_problems
from .opening import open_argument
from .render.units import printable
from .tensor import Tensor


@dataclass(frozen=True, repr=False)
class Loaded:
    """What became of every tensor of the model, and of the source."""

    loaded: list[str]
    kept: list[str]
    unused: dict[str, str]
    let_through: list[str] = field(default_factory=list)
    losses: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        lines = [f"Warning: {printable(warning)}" for warning in self.warnings]
        lines += [
            f"Loaded {len(self.loaded):,} tensors; {len(self.kept):,} keep the model's own values; "
            f"{len(self.unused):,} of the source are unused."
        ]
        details = {
            "let through though open": self.let_through,
            "rounded": [f"{name} ({loss})" for name, loss in self.losses.items()],
        }
        for title, names in details.items():
            if names:
                more = ", ..." if len(names) > 5 else ""
                lines.append(f"{len(names):,} {title}: {', '.join(names[:5])}{more}")
        return "\n".join(lines)


def load_into(
    model: Any,
    source: Any,
    mapping: MappingLike,
    *,
    accept_review: bool = False,
    allow_unmapped: bool = False,
) -> Loaded:
    """Fill a live model from anything that `ci.open` takes. On any error, it is unchanged.

    Every tensor of the model needs an entry, and every entry a tensor of exactly that name.
    """
    loader = Loader(model, open_argument("source", source))
    mapping = as_mapping(mapping).with_source(loader.source)
    problems = loader.problems(mapping)
    problems |= dict.fromkeys(loader.missing(mapping), "the mapping has no entry for it.")
    waivers = {"review": "accept_review", "unmapped": "allow_unmapped"}
    waived = {"review": accept_review, "unmapped": allow_unmapped}
    open_entries = [entry for entry in mapping.entries if entry.status in waivers]
    for entry in open_entries:
        if not waived[entry.status]:
            way_out = f"Settle it, or pass {waivers[entry.status]}=True."
            problems.setdefault(entry.target, f"its status is {entry.status}. {way_out}")
    if problems:
        raise loader.refusal(problems)
    mapping.check(loader.source)
    losses = Losses()
    filled = [loader.slots[entry.target].tensor for entry in mapping.entries if entry.is_filled]
    with MODEL_LOCK, loader.adapter.keeping_memory(filled), ExitStack() as undo:
        loader.write(mapping.entries, mapping, undo, losses)
        undo.pop_all()
    return Loaded(
        [entry.target for entry in mapping.entries if entry.is_filled],
        [entry.target for entry in mapping.entries if not entry.is_filled],
        mapping.unused,
        [entry.target for entry in open_entries],
        {name: str(loss) for name, loss in losses.items()},
        mapping.warnings,
    )


class Loader:
    """Writes entries into one model, in a way that can be undone.

    With `borrow`, the model may share the source's memory. Use it only if the writes are undone.
    """

    def __init__(self, model: Any, source: Checkpoint, *, borrow: bool = False) -> None:
        self._borrow = borrow
        self.source = source
        self.adapter = target_adapter_for(model)
        self.slots = self.adapter.slots
        self._names: dict[int, list[str]] = {}
        for name, slot in self.slots.items():
            self._names.setdefault(id(slot.tensor), []).append(name)

    def tied(self, name: str) -> list[str]:
        """Every name of one tensor."""
        return self._names[id(self.slots[name].tensor)]

    def lacks_memory(self, name: str) -> bool:
        slot = self.slots.get(name)
        return slot is not None and not (slot.owners and slot.has_values)

    def missing(self, mapping: Mapping) -> list[str]:
        return [name for name in self.slots if not any(n in mapping for n in self.tied(name))]

    def problems(self, mapping: Mapping) -> dict[str, str]:
        """Why an entry cannot be written, by target."""
        found: dict[str, str] = {}
        broken, unmade = entry_problems(mapping, self.source)
        for name, entry in mapping.items():
            suggest = len(found) < PROBLEMS_SHOWN
            if name not in self.slots:
                hint = nearest(name, self.slots) if suggest else ""
                found[name] = f"the model has no tensor of this name.{hint}"
            elif (shape := self.slots[name].shape) != entry.shape:
                found[name] = f"the entry is {list(entry.shape)}, but the model has {list(shape)}."
            elif failed := [one for one in mapping.derivation(entry.sources) if one.name in broken]:
                found[name] = f"{failed[-1].name} cannot be computed: {broken[failed[-1].name]}"
            elif name in unmade:
                found[name] = unmade[name]
            elif not self.slots[name].has_values:
                found[name] = "the model has no memory for it. Build the model on a real device."
            elif self.lacks_memory(name) and entry.is_filled:
                found[name] = (
                    "it is no parameter or buffer, as in a quantised layer, so it cannot be "
                    "replaced. Keep it, or load the model before it is quantised."
                )
        for names in self._names.values():
            filled = [mapping[n] for n in names if n in mapping and n not in found]
            filled = [entry for entry in filled if entry.is_filled]
            for entry in filled[1:]:
                if not self._same(filled[0], entry, mapping):
                    clash = f"the model ties {filled[0].target} to {entry.target}, but the mapping "
                    found[entry.target] = f"{clash}gives them different values. Keep one of them."
        return found

    def refusal(self, problems: dict[str, str]) -> MappingError:
        lines = [f"{name}: {problem}" for name, problem in problems.items()]
        return MappingError(
            f"{self.source.label} cannot be loaded into {self.adapter.label}:", lines
        )

    def write(
        self,
        entries: Iterable[Entry],
        mapping: Mapping,
        undo: ExitStack,
        losses: Losses | None = None,
    ) -> None:
        """Tensor by tensor, with the mapping's derived sources. Closing `undo` takes it back."""
        by_tensor = {id(self.slots[e.target].tensor): e for e in entries if e.is_filled}
        for entry in by_tensor.values():
            tensor, values = self.slots[entry.target].tensor, self.values(entry, mapping, losses)
            undo.callback(self.adapter.replace(tensor, values, borrow=self._borrow))

    def values(self, entry: Entry, mapping: Mapping, losses: Losses | None = None) -> Array:
        """In the model's dtype, which can differ from the one that the mapping was made for."""
        entry = replace(entry, dtype=self.slots[entry.target].dtype)
        stored = map(self.source.__getitem__, mapping.stored_sources(entry.sources))
        alone = Mapping([entry], derived=mapping.derivation(entry.sources))
        tensor = applied(Checkpoint(stored, label=self.source.label), alone, None, False)
        return _computed(tensor[entry.target], Losses() if losses is None else losses)

    def _same(self, one: Entry, other: Entry, mapping: Mapping) -> bool:
        if one.recipe == other.recipe:
            return True
        return bool(np.array_equal(self.values(one, mapping), self.values(other, mapping)))


def _computed(tensor: Tensor, losses: Losses) -> Array:
    if recipe := recipe_of(tensor):
        return recipe.whole([_computed(source, losses) for source in recipe.sources], losses)
    return tensor.read()
