"""The Mapping class. Every edit returns a new mapping and leaves the old one as it was."""

from __future__ import annotations

import copy
import os
from collections import abc
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from operator import is_not
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from .. import exports
from ..checkpoint import Checkpoint
from ..entries import Candidate, Contents, Derived, Entry
from ..entries.derived import beside, renamed
from ..errors import CheckpointError, MappingError, nearest
from ..naming.families import Family, families, family_of
from ..naming.keras_names import renumbered
from ..naming.parts import classify
from ..naming.patterns import matching
from ..opening import open_argument
from ..ops import OpError, Ops, OpsLike, describe, parse_ops
from ..ops.fitting import fits, plain_fits
from ..render.mapping_view import mapping_html, warning_lines
from ..tensor import Tensor
from . import edits
from .averages import following_average
from .checking import entry_problems
from .edits import Reach
from .inversion import inverted
from .questions import Choice, Question, answered, open_questions
from .siblings import repeat, with_ops_of

if TYPE_CHECKING:
    import pandas as pd

Siblings = bool | Sequence[str]
DROPPED = "dropped by hand"
_ON_PURPOSE = (DROPPED, "left out by include or exclude", "a plain model does not need it")
NO_ADVICE = (
    "Only a proposed mapping has candidates and questions. "
    "Use ci.propose(source, target, start=mapping)."
)


class Advisor(Protocol):
    """What the matcher leaves with a mapping, to answer later questions about the same pair."""

    def candidates(self, entry: Entry) -> list[Candidate]: ...

    def ops_for(self, entry: Entry, sources: tuple[str, ...]) -> Ops | None: ...

    def choice(self, entry: Entry) -> Choice | None: ...


class Mapping(Contents):
    """For each target tensor, in target order, where its values come from."""

    made_for: Checkpoint | None = None

    def __init__(
        self, entries: Iterable[Entry], *, advisor: Advisor | None = None, **contents: Any
    ) -> None:
        super().__init__(entries, **contents)
        self._advisor = advisor
        # The checkpoint that it was proposed for or last given, with its values. Not saved.
        given = contents.get("source_tensors")
        self.made_for = given if isinstance(given, Checkpoint) and given.format != "live" else None
        self._index = _FamilyIndex(self._places, self._sources)

    # Reading

    def __repr__(self) -> str:
        counts = ", ".join(f"{n:,} {status}" for status, n in self.counts().items() if n)
        line = f"<Mapping of {len(self):,} targets: {counts}; {len(self.unused):,} sources unused>"
        return "\n".join([*warning_lines(self), line])

    def __eq__(self, other: object) -> bool:
        is_derived_alike = not isinstance(other, Mapping) or self.derived == other.derived
        return is_derived_alike and super().__eq__(other)

    def _repr_html_(self) -> str:
        return mapping_html(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_advisor": None, "made_for": None}

    def siblings(self, target: str) -> list[str]:
        """The same tensor in every repeated block, this one included."""
        return list(self._index.targets[family_of(self[target].target)])

    def candidates(self, target: str) -> list[Candidate]:
        """Ways to fill a target, best first, each with its ops and evidence."""
        entry = self[target]
        return self._need_advisor().candidates(entry)

    def questions(self) -> list[Question]:
        """The open doubts that have a list of answers, each once. `answer` settles one."""
        return open_questions(self._entries, self._need_advisor().choice)

    @property
    def to_be_dropped(self) -> dict[str, str]:
        """The learned tensors among `unused`, until they are taken or `drop` accepts their loss."""
        learned, used = self._index.learned, self._used()
        return {
            name: why
            for name, why in self.unused.items()
            if name in learned and learned[name] not in used and not why.startswith(_ON_PURPOSE)
        }

    @property
    def dropped(self) -> frozenset[str]:
        return frozenset(name for name, why in self._reasons.items() if why == DROPPED)

    def _need_advisor(self) -> Advisor:
        if self._advisor is None:
            raise MappingError(NO_ADVICE)
        return self._advisor

    def changes(self, earlier: MappingLike) -> list[str]:
        """The targets whose sources, ops, derivation or status differ from an earlier mapping's."""
        earlier = as_mapping(earlier, "earlier")
        is_redefined = self._derived is not earlier._derived and self._derived != earlier._derived
        suspects = self._entries if is_redefined else self._replaced(earlier)
        return [
            name
            for name, new in ((entry.target, entry) for entry in suspects)
            if not (old := earlier.get(name))
            or old.decision != new.decision
            or (is_redefined and self.derivation(new.sources) != earlier.derivation(new.sources))
        ]

    def differing(self, other: Mapping) -> list[str]:
        """As `changes`, for a mapping of the same targets, but every field of an entry counts."""
        if self._derived is not other._derived and self._derived != other._derived:
            return [name for name in self if not self.is_like(other, name)]
        return [entry.target for entry in self._replaced(other) if entry != other[entry.target]]

    def _replaced(self, other: Mapping) -> Iterable[Entry]:
        """Our entries, without those that the other shares as an edit of the same mapping."""
        if len(self) != len(other):
            return self._entries
        return compress(self._entries, map(is_not, self._entries, other._entries))

    def is_like(self, other: Mapping, target: str) -> bool:
        return self[target] == other[target] and self.has_values_of(other, target)

    def has_values_of(self, other: Mapping, target: str) -> bool:
        """Whether both mappings write the same values for a target."""
        ours, theirs = self[target], other[target]
        return (ours.recipe, ours.dtype) == (theirs.recipe, theirs.dtype) and (
            self.derivation(ours.sources) == other.derivation(theirs.sources)
        )

    def writes_like(self, other: Mapping) -> bool:
        """The same for every target. A status changes no value."""
        return self is other or all(self.has_values_of(other, n) for n in self.differing(other))

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        rows = [
            (e.target, e.shape, e.dtype, ", ".join(e.sources), describe(e.ops), e.status, e.why)
            for e in self._entries
        ]
        columns = ["target", "shape", "dtype", "sources", "ops", "status", "why"]
        return pd.DataFrame(rows, columns=columns)

    # Checking

    def problems(self, source: Any) -> list[str]:
        """Every entry that cannot be made from this source, and why."""
        source = open_argument("source", source)
        derived, entries = entry_problems(self.with_names_of(source), source)
        found = self._adapter_problems(source)
        found += [f"{self._derived[name].place}: {problem}" for name, problem in derived.items()]
        for target, problem in entries.items():
            line = f"line {self[target].line}, " if self[target].line else ""
            found.append(f"{line}{target}: {problem}")
        return found

    def _adapter_problems(self, source: Checkpoint) -> list[str]:
        if source.adapter or not self.source_adapter:
            return []
        return [
            f"It was made for a source with the adapter {self.source_adapter!r}, which would be "
            "lost. Open the source with adapter= (--adapter). If the source has it merged "
            'already, clear the mapping\'s "source_adapter".'
        ]

    def check(self, source: Any) -> None:
        """Raise a MappingError that lists all problems, if there is one."""
        source = open_argument("source", source)
        problems = self.problems(source)
        if not problems:
            return
        headline = f"The mapping does not fit {source.label}"
        if len(problems) > max(1, sum(e.is_filled for e in self._entries) // 2):
            headline += "; it seems to be made for another checkpoint"
        raise MappingError(f"{headline}:", problems)

    # Editing

    def with_entries(self, entries: Iterable[Entry]) -> Mapping:
        """Replace entries, matched by their target."""
        edited = self.with_advisor(self._advisor)
        replaced = list(self._entries)
        for entry in entries:
            replaced[self._places[self[entry.target].target]] = entry
        edited._entries = tuple(replaced)
        return edited

    def with_reasons(self, reasons: abc.Mapping[str, str]) -> Mapping:
        """Replace the reasons why these sources are unused."""
        edited = self.with_advisor(self._advisor)
        edited._reasons = {**self._reasons, **reasons}
        return edited

    def with_dropped(self, sources: Iterable[str]) -> Mapping:
        return self.with_reasons(dict.fromkeys(sources, DROPPED))

    @property
    def advisor(self) -> Advisor | None:
        return self._advisor

    def with_advisor(self, advisor: Advisor | None) -> Mapping:
        edited = copy.copy(self)
        edited._advisor, edited.made_for = advisor, self.made_for
        return edited

    def with_entries_of(self, other: Contents, targets: Iterable[str]) -> Mapping:
        """Take entries from another mapping of the pair, with the derived tensors that they need.

        One that a remaining entry needs in another form gets a new name.
        """
        entries = {name: other[name] for name in targets}
        needed = other.derivation(name for e in entries.values() for name in e.sources)
        if all(self._derived.get(one.name) == one for one in needed):
            return self.with_entries(entries.values())
        remaining = (name for e in self.entries if e.target not in entries for name in e.sources)
        added = beside({one.name: one for one in self.derivation(remaining)}, needed)
        return self.with_derived(added.values()).with_entries(
            replace(entry, sources=renamed(entry.sources, added)) for entry in entries.values()
        )

    def with_source(self, source: Any) -> Mapping:
        """The same entries, knowing every tensor of the source, so that edits are checked."""
        source = open_argument("source", source)
        if problems := self._adapter_problems(source):
            raise MappingError(f"The mapping does not fit {source.label}:", problems)
        advisor = self._advisor if source == self.stored_tensors else None
        current = self.with_names_of(source)
        return current._rebuilt(source, current._derived.values(), source.framework, advisor)

    def with_names_of(self, source: Checkpoint) -> Mapping:
        """Sources get the names that they have in this form of the same Keras model.

        An earlier release named some otherwise, and each build numbers the layers anew.
        """
        if source.framework != "keras":
            return self
        stored, former = self.stored_tensors, source.former_names
        names = renumbered(stored, source) or {
            name: former[name] for name in (*stored, *self._used()) if name in former
        }
        if not names:
            return self

        def moved(sources: Iterable[str]) -> tuple[str, ...]:
            return tuple(names.get(name, name) for name in sources)

        edited = self.with_entries(replace(e, sources=moved(e.sources)) for e in self.entries)
        edited._reasons = {names.get(name, name): why for name, why in self._reasons.items()}
        tensors = {
            new: replace(stored[old], name=new)
            for old, new in zip(stored, moved(stored), strict=True)
        }
        derived = (replace(one, sources=moved(one.sources)) for one in self._derived.values())
        return edited._rebuilt(tensors, derived, self.source_framework, None)

    def derive(self, name: str, sources: str | Sequence[str], ops: OpsLike) -> Mapping:
        """Name a tensor that is computed from others, for entries to take like any source.

        If the name is derived already, it is redefined, and the entries that take it follow.
        """
        if name in self._sources and name not in self._derived:
            raise MappingError(f"{name!r} is a stored tensor. Name it otherwise, as {name}:mine.")
        try:
            names = (sources,) if isinstance(sources, str) else tuple(sources)
            derived = Derived(name, names, parse_ops(ops))
            if self._sources:
                derived.described(self._sources, suggest=True)
        except OpError as error:
            raise MappingError(f"{name}: {error}.") from None
        return self.with_derived([derived])

    def with_derived(self, derived: Iterable[Derived]) -> Mapping:
        """Add derived tensors, or replace those of the same name."""
        merged = self._derived | {one.name: one for one in derived}
        stored = self.made_for or self.stored_tensors
        return self._rebuilt(stored, merged.values(), self.source_framework, self._advisor)

    def _rebuilt(
        self,
        stored: abc.Mapping[str, Tensor],
        derived: Iterable[Derived],
        source_framework: str,
        advisor: Advisor | None,
    ) -> Mapping:
        return Mapping(
            self.entries,
            source_tensors=stored,
            derived=derived,
            reasons=self._reasons,
            source_framework=source_framework,
            target_framework=self.target_framework,
            source_adapter=self.source_adapter,
            loading_advice=self.loading_advice,
            advisor=advisor,
        )

    def set_source(
        self,
        target: str,
        sources: str | Sequence[str],
        ops: OpsLike | None = None,
        *,
        siblings: bool = False,
        overwrite: bool = False,
    ) -> Mapping:
        """Fill a target from a source, or from several, and confirm it.

        Without `ops`, they are worked out from the shapes and the two frameworks' layouts.
        With `siblings`, every repeated block gets the same edit. One that was confirmed or kept
        otherwise gets it only with `overwrite`.
        """
        return self._applied(self.plan_source(target, sources, ops, siblings), overwrite)

    def set_ops(
        self, target: str, ops: OpsLike, *, siblings: bool = False, overwrite: bool = False
    ) -> Mapping:
        """Change a target's ops, and confirm it. Siblings keep their own sources."""
        return self._applied(self.plan_ops(target, ops, siblings), overwrite)

    def confirm(self, *targets: str, siblings: bool = False) -> Mapping:
        """Settle entries as they stand. A pattern passes over those without a source."""
        for target in targets:
            if target in self and self[target].status == "unmapped":
                raise MappingError(f"{target} has no source to confirm. Set one, or keep it.")
        chosen = self._chosen(targets, siblings)
        return self.with_entries(e.confirmed("user", e.why) for e in chosen if e.is_filled)

    def keep(self, *targets: str, siblings: bool = False, overwrite: bool = False) -> Mapping:
        """Leave targets without a source on purpose. Takes names, or patterns such as `head.*`."""
        return self._applied(self.plan_keep(targets, siblings), overwrite)

    def rename(
        self, source_pattern: str, target_pattern: str, *, overwrite: bool = False
    ) -> Mapping:
        """Fill targets by pattern: `rename("layers.{i}.attn.*", "h.{i}.self_attn.*")`.

        Confirmed and kept targets are passed over, unless `overwrite` is set.
        """
        return self._applied(self.plan_rename(source_pattern, target_pattern), overwrite)

    def answer(self, question: Question | str, answer: str) -> Mapping:
        """Give one of a question's answers to all its targets. Takes a question or its topic."""
        topic = question if isinstance(question, str) else question.topic
        asked = {each.topic: each for each in self.questions()}
        if topic not in asked:
            raise MappingError(f"No open question has the topic {topic!r}. See questions().")
        if answer not in (answers := asked[topic].answers):
            raise MappingError(f"{answer!r} is not one of the answers: {list(answers)}.")
        entries = map(self.__getitem__, asked[topic].targets)
        made = list(answered(entries, topic, answer, self._need_advisor().choice))
        return self.with_entries(
            [*(e for one in made for e in following_average(self, one)), *made]
        )

    def drop(self, *sources: str) -> Mapping:
        """Leave source tensors unused on purpose. Takes names or patterns."""
        unused, names = self.unused, []
        for source in sources:
            if not (found := [source] if source in unused else matching(unused, source)):
                raise MappingError(f"No unused source is {source!r}.{nearest(source, unused)}")
            names += found
        return self.with_dropped(names)

    # What an edit of several entries would do, for a preview. `siblings` can name some of them.

    def plan_source(
        self, target: str, sources: str | Sequence[str], ops: OpsLike | None, siblings: Siblings
    ) -> Reach:
        edited = self._with_recipe(target, sources, ops)
        if siblings and not self._sources:
            raise MappingError(
                "Editing siblings needs the source: use mapping.with_source(source)."
            )
        made = self.repeated(edited) if siblings else [edited]
        reach = edits.to_siblings(self[target], self._reached(target, siblings), made)
        own = {entry.target for entry in reach.entries}
        reach.entries += [e for e in following_average(self, edited) if e.target not in own]
        return reach

    def plan_ops(self, target: str, ops: OpsLike, siblings: Siblings) -> Reach:
        edited = self._with_recipe(target, self[target].sources, ops)
        reached = self._reached(target, siblings)
        others = (entry for entry in reached if entry.target != target)
        made = [new for entry in others for new in with_ops_of(edited, entry, self._sources)]
        return edits.to_siblings(self[target], reached, [edited, *made])

    def plan_keep(self, targets: Sequence[str], siblings: bool) -> Reach:
        named, reach = {e.target: e for e in self._chosen(targets, False)}, Reach()
        is_meant = any(entry.status == "confirmed" for entry in named.values())
        for entry in self._chosen(targets, True) if siblings else named.values():
            is_spared = entry.status == "confirmed" and not is_meant
            (reach.spared if is_spared else reach.entries).append(
                entry.kept("user", "Kept by hand.")
            )
        return reach

    def plan_rename(self, source_pattern: str, target_pattern: str) -> Reach:
        return edits.by_pattern(self, source_pattern, target_pattern, self._ops_for)

    def _applied(self, reach: Reach, overwrite: bool) -> Mapping:
        reach = reach.overwriting() if overwrite else reach
        reach.warn(stacklevel=4)
        return self.with_entries(reach.entries)

    def _with_recipe(self, target: str, sources: str | Sequence[str], ops: OpsLike | None) -> Entry:
        entry = self[target]
        names = (sources,) if isinstance(sources, str) else tuple(sources)
        try:
            chosen = self._ops_for(entry, names) if ops is None else parse_ops(ops)
        except OpError as error:
            raise MappingError(f"{target}: {error}.") from None
        edited = replace(entry, sources=names, ops=chosen).confirmed("user")
        if self._sources and (problem := edited.problem(self._sources)):
            raise MappingError(f"{target}: {problem}")
        return edited

    def _reached(self, target: str, siblings: Siblings) -> list[Entry]:
        names = self.siblings(target) if siblings is True else [target, *(siblings or ())]
        return [self[name] for name in names]

    def invert(self) -> Mapping:
        """The way back. What cannot be restored is `unmapped`, and its `why` says what was lost."""
        entries = self.entries
        if not self._sources.keys() >= set(self._used()):
            raise MappingError("Inverting needs the source: use mapping.with_source(source).")
        source = Checkpoint(self.stored_tensors.values(), label="its source")
        source.adapter = self.source_adapter
        self.check(source)
        return Mapping(
            inverted(self),
            source_tensors={e.target: Tensor(e.target, e.shape, e.dtype) for e in entries},
            source_framework=self.target_framework,
            target_framework=self.source_framework,
        )

    def _chosen(self, targets: Sequence[str], siblings: bool) -> list[Entry]:
        if not targets:
            raise MappingError('Name the targets, or give a pattern; "*" means all of them.')
        names: list[str] = []
        for target in targets:
            matched = [target] if target in self else matching(self, target)
            names += matched or [self[target].target]
        if siblings:
            kinds = dict.fromkeys(map(family_of, names))
            names = [name for kind in kinds for name in self._index.targets[kind]]
        return self.entries_of(names)

    def repeated(self, example: Entry) -> Iterator[Entry]:
        """An entry's answer in each repeated block that it fits, its own included."""
        others = self.entries_of(self.siblings(example.target))
        return repeat(example, others, self._sources, self._index.sources)

    def _ops_for(self, entry: Entry, names: tuple[str, ...]) -> Ops:
        if not names:
            raise MappingError(f"{entry.target}: name a source, or keep the target.")
        if not self._sources:
            return entry.ops
        for name in names:
            if name not in self._sources:
                hint = nearest(name, self._sources)
                raise MappingError(f"{entry.target}: the source has no {name!r}.{hint}")
        shapes = [self._sources[name].shape for name in names]
        was = [self._sources[name].shape for name in entry.sources if name in self._sources]
        if was == shapes and fits(shapes, entry.ops, entry.shape):
            return entry.ops
        advised = self._advisor.ops_for(entry, names) if self._advisor else None
        ways = plain_fits(shapes, entry.shape) if advised is None else [advised]
        if not ways:
            given = ", ".join(str(list(shape)) for shape in shapes)
            raise MappingError(
                f"{entry.target}: no transpose or join turns {given} into {list(entry.shape)}. "
                "Give ops, such as a slice or a resize."
            )
        return ways[0]

    # The file

    def dumps(self) -> str:
        return exports.dumps(self, ".json")

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the mapping file, or by suffix a `.csv` table, `.html` report or `.py` script."""
        return exports.export(self, path)

    @classmethod
    def loads(cls, text: str, label: str = "The mapping") -> Mapping:
        return cls(**exports.parse(text, label))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Mapping:
        """Read a mapping file, or a table that `save` wrote."""
        return cls(**exports.read(path))


MappingLike = Mapping | str | os.PathLike[str]


def as_mapping(given: object, argument: str = "mapping") -> Mapping:
    """A mapping, or the one saved at a path."""
    if isinstance(given, str | os.PathLike):
        return Mapping.load(given)
    if not isinstance(given, Mapping):
        raise CheckpointError(
            f"{argument} must be a Mapping or the path of one, not a {type(given).__name__}. "
            "ci.propose(source, target) makes one."
        )
    return given


class _FamilyIndex:
    """Names by family and by kind, worked out once and shared by all edits of a mapping."""

    def __init__(self, targets: Iterable[str], sources: dict[str, Tensor]) -> None:
        self._targets, self._sources = targets, sources

    @cached_property
    def targets(self) -> dict[Family, list[str]]:
        return families(self._targets)

    @cached_property
    def sources(self) -> dict[Family, list[str]]:
        return families(self._sources)

    @cached_property
    def learned(self) -> dict[str, str | None]:
        """Each with its moving average, which can stand for it."""
        parts = classify(self._sources)
        averages = {part.owner: name for name, part in parts.items() if part.kind == "ema"}
        return {
            name: averages.get(name)
            for name, tensor in self._sources.items()
            if tensor.size and parts[name].kind in ("weights", "adapter")
        }
