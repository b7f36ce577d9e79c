"""One checkpoint: its tree, what it is made of, its health and each tensor's values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

from ...checkpoint import Checkpoint
from ...inspection import health, plot_tensor, stats
from ...inspection.health_check import severity_counts
from ...inspection.statistics import FIGURES
from ...naming.parts import classify
from ...render.tree import KIND_LABELS, amount, composition, dtype_counts
from ...render.units import shortened, size_text
from ..frontend.board import Board, Data
from ..state.outline import Outline, Row, searcher, split_by
from ..state.overrides import with_blocks_decoded
from .pane import Pane, Reading, button, form_of, number_text, picture, short_label

_METADATA_SHOWN = 100


class CheckpointPane(Pane):
    columns: Sequence[str] = ("", "Tensor", "Shape", "Size")

    def __init__(self, board: Board, checkpoint: Checkpoint, title: str) -> None:
        super().__init__(board)
        self.checkpoint, self.title, self.tree = checkpoint, title, True
        self._findings: dict[str, list[tuple[str, str, str]]] | None = None

    def replace(self, checkpoint: Checkpoint) -> None:
        """Show another checkpoint, and forget all that was read from this one."""
        self.checkpoint, self._findings = checkpoint, None
        self.layout, self.columns = type(self).layout, type(self).columns
        for cached in ("_kinds", "_overview"):
            vars(self).pop(cached, None)
        self.start_afresh("all")

    def decode_blocks(self) -> None:
        row, plain = self.current, with_blocks_decoded(self.checkpoint)
        if plain is not self.checkpoint:
            self.replace(plain)
            if row:
                self.single_out(row.names[0])

    @cached_property
    def _kinds(self) -> dict[str, str]:
        parts = classify(self.checkpoint)
        return {name: KIND_LABELS.get(part.kind, part.kind) for name, part in parts.items()}

    def make_outline(self) -> Outline:
        def signature(name: str) -> object:
            problems = tuple(problem for _, problem, _ in self._found(name))
            return self._kinds[name], self.checkpoint[name].dtype, problems

        return Outline(self.checkpoint, split_by(signature))

    def _found(self, name: str) -> list[tuple[str, str, str]]:
        return (self._findings or {}).get(name, [])

    def list_rows(self) -> list[Row]:
        def where(group: Row) -> bool:
            name = group.names[0]
            if self.filter == "findings":
                return bool(self._found(name))
            return self.filter in ("all", self._kinds[name])

        among = set(filter(searcher(self.query), self.checkpoint)) if self.query else None
        return self.outline.rows(where=where, among=among, tree=self.tree)

    def describe(self, row: Row) -> Data:
        tensors = [self.checkpoint[name] for name in row.names]
        size = {"text": size_text(amount(tensors).nbytes)}
        if row.module is not None:
            return {"cells": [{}, size]}
        found = self._found(row.names[0])
        return {
            "badge": found[0][0] if found else None if self._findings is None else "fine",
            "note": ", ".join(problem for _, problem, _ in found),
            "cells": [{"text": form_of(tensors)}, size],
        }

    def summary(self) -> Data:
        chips = [self.chip("all", "All", len(self.checkpoint))]
        for kind, count in Counter(self._kinds.values()).items():
            chips.append(self.chip(kind, kind[0].upper() + kind[1:], count))
        if self._findings is not None:
            chips.append(self.chip("findings", "Findings", len(self._findings)))
        return {"chips": chips}

    def tools(self) -> list[Data]:
        return [
            self.tree_tool(),
            button("Summary", "deselect", "", self.current is not None),
            button("Check health", "health", "h", self.checkpoint.has_values),
        ]

    def detail(self) -> Data:
        if (row := self.current) is None:
            return self._overview
        if row.module is not None:
            held = amount(self.checkpoint[name] for name in row.names)
            return {"title": row.label, "lines": [str(held)]}
        name = row.names[0]
        return {
            "title": name,
            "note": f"{form_of([self.checkpoint[name]])}, {self._kinds[name]}",
            "scope": f"first of {len(row.names):,}; unfold for the others" if row.folds else "",
            "lines": [f"{problem}: {detail}" for _, problem, detail in self._found(name)],
        }

    @cached_property
    def _overview(self) -> Data:
        checkpoint = self.checkpoint
        metadata = islice(checkpoint.metadata.items(), _METADATA_SHOWN)
        return {
            "title": checkpoint.label,
            "note": f"{checkpoint.format}, {checkpoint.framework} layouts",
            "lines": [f"{amount(checkpoint.values())}: {dtype_counts(checkpoint)}"],
            "facts": {
                "Made of": [[kind, str(held)] for kind, held in composition(checkpoint).items()],
                "Metadata": [[str(key), shortened(str(value), 300)] for key, value in metadata],
            },
        }

    def reading(self) -> Reading | None:
        row, checkpoint = self.current, self.checkpoint
        if row is None or row.module is not None:
            return None
        name = row.names[0]

        def read() -> Data:
            found = stats(checkpoint, [name]).iloc[0]
            if found["note"]:
                return {"text": found["note"]}
            return {
                "figures": [[key, number_text(found[key])] for key in FIGURES],
                "image": picture(plot_tensor(checkpoint, name)),
                "alt": f"Histogram and heat map of {name}",
            }

        return (id(checkpoint), name), read

    def on_health(self) -> None:
        self.board.jobs.start("Checking health", self._check_health)

    def _check_health(self) -> None:
        frame = health(self.checkpoint, progress=self.board.jobs.progress)
        findings: dict[str, list[tuple[str, str, str]]] = {}
        for name, *finding in frame[["name", "severity", "problem", "detail"]].to_numpy():
            findings.setdefault(name, []).append(tuple(finding))
        counts = Counter(frame["severity"])
        found = severity_counts(frame["severity"])
        with self.board.lock:
            self._findings, self.tree = findings, self.tree and not findings
            self.layout, self.columns = "checked", ("Health", *self.columns[1:])
            self.start_afresh("findings" if findings else "all")
            text = f"Health of {short_label(self.checkpoint)}: {found or 'nothing is wrong'}."
            self.board.say("error" if counts["error"] else "info" if counts else "done", text)
            self.board.publish()
