"""The entry editor: a draft of one entry's sources and ops, until it is applied."""

from __future__ import annotations

import heapq
import itertools
from collections import abc
from collections.abc import Sequence
from dataclasses import replace

from ...dtypes import Shape
from ...errors import CheckpointError
from ...mapping import Candidate, Entry
from ...mapping.mapping import Siblings
from ...naming.families import split_indices
from ...ops import Choice, Ops, describe, result_shape
from ...ops.menus import menus
from ...render.mapping_view import formulas
from ...tensor import Tensor
from ..frontend.board import Data
from ..state.ops_text import read_ops, write_ops
from ..state.outline import searcher
from ..state.session import Plan, Session
from .mapping_rows import joined
from .pane import form_of
from .preview import Preview

OPTIONS_SHOWN = 30
_PREVIEWED = 1000  # targets of one row; the preview is made again on each key
_serials = itertools.count()


class Draft:
    def __init__(self, entry: Entry, session: Session) -> None:
        self.entry, self._session = entry, session
        self.sources, self.query = entry.sources, ""
        self.candidates: list[Candidate] | None = None
        self.options: list[Candidate] = []
        self._serial = next(_serials)
        self._is_composed = False
        self._preview: tuple[object, Preview] | None = None
        self._menus: tuple[object, dict[str, list[Choice]]] = None, {}
        self._searched: tuple[object, list[Candidate]] = None, []
        self._write(entry.ops)

    @property
    def _source(self) -> abc.Mapping[str, Tensor]:
        """The stored and the derived tensors."""
        return self._session.choosable.source_tensors

    @property
    def is_changed(self) -> bool:
        try:
            return (self.sources, self.ops()) != self.entry.recipe
        except CheckpointError:
            return True

    def set_sources(self, sources: tuple[str, ...]) -> None:
        """Take other sources, with the ops that the mapping works out for them, if it can."""
        self.sources, target = sources, self.entry.target
        try:
            self._write(self._session.choosable.set_source(target, sources)[target].ops)
        except CheckpointError:
            self._write(())

    def add_sources(self, names: tuple[str, ...]) -> None:
        """The first one starts a new list, unless the old list was edited."""
        kept = self.sources if self._is_composed or self.sources != self.entry.sources else ()
        self._is_composed = True
        self.set_sources(tuple(dict.fromkeys((*kept, *names))))

    def take(self, option: Candidate) -> None:
        self.set_sources(option.sources)
        if not self.query:  # a search result has no ops
            self._write(option.ops)

    def follow(self, entry: Entry) -> None:
        """The entry has changed. What was typed stays."""
        if not self.is_changed:
            self.sources, self._is_composed = entry.sources, False
            self._write(entry.ops)
        self.entry, self.candidates = entry, None

    def plan(self, siblings: Siblings) -> Plan:
        """When only the ops change, siblings keep their own sources."""
        target, sources, ops = self.entry.target, self.sources, self.ops()
        if sources == self.entry.sources:
            return lambda mapping: mapping.plan_ops(target, ops, siblings)
        return lambda mapping: mapping.plan_source(target, sources, ops, siblings)

    def choose(self, menu: str, label: str) -> None:
        ops = next(each.ops for each in self._current_menus()[menu] if each.label == label)
        self.sources = () if ops and ops[0].takes == "none" else self.sources
        self._write(ops)

    def ops(self) -> Ops:
        return read_ops(self.text)

    def describe(self, others: Sequence[str]) -> Data:
        """`others` are the further targets of its row."""
        candidates, mapping = self.candidates, self._session.choosable
        if not all(name in mapping.source_tensors for name in self.sources):  # undone meanwhile
            self.set_sources(self.entry.sources)
        if self.query and self._searched[0] != (key := (self.query, len(self._source))):
            self._searched = key, self._found()
        options = self._searched[1] if self.query else (candidates or [])[:OPTIONS_SHOWN]
        self.options = [o for o in options if all(name in self._source for name in o.sources)]
        problem, result = self._outcome()
        return {
            "key": self._serial,
            "query": self.query,
            "preview": self._reach(others) if others and self.is_changed and not problem else None,
            "text_key": self._text_serial,
            "lines": self.text.split("\n"),
            "sources": [{"name": n, "form": form_of([self._source[n]])} for n in self.sources],
            "formulas": formulas(mapping, self.sources),
            "result": result,
            "problem": problem,
            "changed": self.is_changed,
            "menus": {
                m: [each.label for each in offered] for m, offered in self._current_menus().items()
            },
            "searching": bool(self.query),
            "waiting": candidates is None,
            "options": [self._option(option) for option in self.options],
        }

    def _reach(self, others: Sequence[str]) -> Data:
        key = self.sources, self.text, others
        if self._preview is None or self._preview[0] != key:
            self._preview = key, Preview("", self.plan(others[:_PREVIEWED]), overwrite=True)
        reach = self._preview[1].describe(self._session.choosable)
        return reach | {"more": reach["more"] + len(others[_PREVIEWED:])}

    def _write(self, ops: Ops) -> None:
        self.text, self._text_serial = write_ops(ops), next(_serials)

    def _current_menus(self) -> dict[str, list[Choice]]:
        """Rebuilt only when the sources or the ops change, not on each scroll or redraw."""
        try:
            ops = self.ops()
        except CheckpointError:
            ops = ()
        if self._menus[0] != (recipe := (self.sources, ops)):
            self._menus = recipe, menus(self._shapes(), ops, self.entry.shape)
        return self._menus[1]

    def _shapes(self) -> list[Shape]:
        return [self._source[name].shape for name in self.sources]

    def _outcome(self) -> tuple[str, str]:
        """Why the draft cannot be applied, and the shape that it gives; either can be empty."""
        try:
            ops = self.ops()
            shape = result_shape(self._shapes(), ops)
        except CheckpointError as error:
            return str(error), ""
        drafted = replace(self.entry, sources=self.sources, ops=ops).confirmed("user")
        return drafted.problem(self._source) or "", str(list(shape))

    def _found(self) -> list[Candidate]:
        """Sources that match the search: of the target's block, then of its size, then unused."""
        entry, source, is_used = self.entry, self._source, self._session.choosable.is_used
        block = split_indices(entry.sources[0] if entry.sources else entry.target)[1]

        def rank(name: str) -> tuple[object, ...]:
            indices = split_indices(name)[1]
            distance = [abs(a - b) for a, b in zip(indices, block, strict=False)]
            is_elsewhere = any(distance) or bool(indices) != bool(block)
            is_misfit = source[name].size != entry.size
            return name != self.query, is_elsewhere, is_misfit, distance, is_used(name)

        best = heapq.nsmallest(OPTIONS_SHOWN, filter(searcher(self.query), source), key=rank)
        return [Candidate((name,)) for name in best]

    def _option(self, option: Candidate) -> Data:
        # A search result has no ops yet, so only its sources are compared.
        entry, mapping = self.entry, self._session.choosable
        current = option.sources == entry.sources if self.query else option.recipe == entry.recipe
        return {
            "name": joined(option.sources) if option.sources else "no source",
            "form": form_of(self._source[n] for n in option.sources) if option.sources else "",
            "ops": describe(option.ops),
            "why": option.why or "; ".join(formulas(mapping, option.sources)),
            "score": None if self.query else round(float(option.score), 2),
            "current": current,
            "taken": any(mapping.is_used(n) and n not in entry.sources for n in option.sources),
        }
