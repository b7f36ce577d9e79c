"""The entry editor: a draft of one entry's sources and ops, until it is applied."""

from __future__ import annotations

import heapq
import itertools
from collections import abc
from dataclasses import replace

from ...dtypes import Shape
from ...errors import CheckpointError
from ...mapping import Candidate, Entry
from ...ops import Choice, Ops, describe, result_shape
from ...ops.menus import menus
from ...render.mapping_view import formulas
from ...tensor import Tensor
from ..frontend.board import Data
from ..state.ops_text import read_ops, write_ops
from ..state.outline import searcher
from ..state.session import Session
from .mapping_rows import joined
from .pane import form_of

OPTIONS_SHOWN = 30
_serials = itertools.count()


class Draft:
    def __init__(self, entry: Entry, session: Session) -> None:
        self.entry, self._session = entry, session
        self.sources, self.query = entry.sources, ""
        self.candidates: list[Candidate] | None = None
        self.options: list[Candidate] = []
        self._serial = next(_serials)
        self._menus: tuple[object, dict[str, list[Choice]]] = None, {}
        self._write(entry.ops)

    @property
    def _source(self) -> abc.Mapping[str, Tensor]:
        """The stored and the derived tensors."""
        return self._session.choosable.source_tensors

    @property
    def is_changed(self) -> bool:
        return self.sources != self.entry.sources or self.text.strip() != write_ops(self.entry.ops)

    def set_sources(self, sources: tuple[str, ...]) -> None:
        """Take other sources, with the ops that the mapping works out for them, if it can."""
        self.sources, target = sources, self.entry.target
        try:
            self._write(self._session.choosable.set_source(target, sources)[target].ops)
        except CheckpointError:
            self._write(())

    def choose(self, menu: str, label: str) -> None:
        ops = next(each.ops for each in self._current_menus()[menu] if each.label == label)
        self.sources = () if ops and ops[0].takes == "none" else self.sources
        self._write(ops)

    def ops(self) -> Ops:
        return read_ops(self.text)

    def describe(self, unused: dict[str, str]) -> Data:
        candidates, mapping = self.candidates, self._session.choosable
        if not all(name in mapping.source_tensors for name in self.sources):  # undone meanwhile
            self.set_sources(self.entry.sources)
        free = unused.keys() | (mapping.all_derived.keys() - mapping.derived.keys())
        self.options = self._found(free) if self.query else (candidates or [])[:OPTIONS_SHOWN]
        problem, result = self._outcome()
        return {
            "key": self._serial,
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
            "options": [self._option(option, free) for option in self.options],
        }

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

    def _found(self, unused: set[str]) -> list[Candidate]:
        """Sources that match the search: those of the target's size first, then unused ones."""
        size, source = self.entry.size, self._source
        best = heapq.nsmallest(
            OPTIONS_SHOWN,
            filter(searcher(self.query), source),
            key=lambda name: (source[name].size != size, name not in unused),
        )
        return [Candidate((name,)) for name in best]

    def _option(self, option: Candidate, unused: set[str]) -> Data:
        # A search result has no ops yet, so only its sources are compared.
        entry = self.entry
        current = option.sources == entry.sources if self.query else option.recipe == entry.recipe
        return {
            "name": joined(option.sources) if option.sources else "no source",
            "form": form_of(self._source[n] for n in option.sources) if option.sources else "",
            "ops": describe(option.ops),
            "why": option.why or "; ".join(formulas(self._session.choosable, option.sources)),
            "score": None if self.query else round(float(option.score), 2),
            "current": current,
            "taken": any(n not in unused and n not in entry.sources for n in option.sources),
        }
