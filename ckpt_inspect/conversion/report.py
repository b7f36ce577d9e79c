"""The report of a conversion: what happened to every target and every source tensor."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..computing.casting import Loss
from ..errors import PROBLEMS_SHOWN
from ..mapping import OPEN_STATUSES, Mapping
from ..ops import describe
from ..render.mapping_view import warning_lines, warnings_html

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SHOWN = 500


@dataclass(frozen=True, repr=False)
class Report:
    """Each target is in `written` or `left_out`. Each source that none takes is in `unused`.

    `path` is the file to open: the output, the index of its shards, or the folder of its ranks.
    """

    path: Path
    files: tuple[Path, ...]
    nbytes: int
    seconds: float
    mapping: Mapping
    written: tuple[str, ...]
    left_out: dict[str, str]
    losses: dict[str, Loss]
    metadata: dict[str, Any]
    notes: tuple[str, ...]

    @property
    def unused(self) -> dict[str, str]:
        return self.mapping.unused

    @property
    def let_through(self) -> dict[str, str]:
        """The targets that would have been refused without an override, and why."""
        entries = self.mapping.entries
        found = {e.target: f"{e.status}. {e.why}" for e in entries if e.status in OPEN_STATUSES}
        for name, loss in self.losses.items():
            if loss.overflowed:
                found[name] = f"{found.get(name, '')} {loss.overflowed:,} values overflowed."
        return {name: why.strip() for name, why in found.items()}

    def to_frame(self) -> pd.DataFrame:
        """A row for each target, then one for each unused source."""
        import pandas as pd

        rows: list[tuple[Any, ...]] = []
        for e in self.mapping.entries:
            loss = self.losses.get(e.target, Loss())
            outcome = "left out" if e.target in self.left_out else "written"
            made = (e.target, ", ".join(e.sources), e.shape, e.dtype, describe(e.ops), e.status)
            why = self.left_out.get(e.target, e.why)
            rows.append((*made, outcome, loss.changed, loss.largest_error, why))
        for name, why in self.unused.items():
            tensor = self.mapping.source_tensors[name]
            rows.append(("", name, tensor.shape, tensor.dtype, "", "", "unused", 0, 0.0, why))
        columns = ["target", "sources", "shape", "dtype", "ops", "status", "outcome"]
        return pd.DataFrame(rows, columns=[*columns, "changed", "largest_error", "why"])

    def __repr__(self) -> str:
        from ..render.units import printable

        lines = [*warning_lines(self.mapping), *self._summary()]
        for title, rows, in_full in self._sections():
            shown = list(rows.items())[: None if in_full else PROBLEMS_SHOWN // 2]
            lines += [f"{title} ({len(rows):,}):", *(f"  {name}: {why}" for name, why in shown)]
            if len(rows) > len(shown):
                lines.append(f"  ... and {len(rows) - len(shown):,} more")
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        from ..render.markup import section, table, text, view

        headline, *rest = map(text, self._summary())
        blocks = [f"<div><b>{headline}</b></div>", *(f"<div>{line}</div>" for line in rest)]
        for title, rows, in_full in self._sections():
            shown = list(rows.items())[:_ROWS_SHOWN]
            cells = [(text(name, "ci-name"), text(why)) for name, why in shown]
            body = table(("Tensor", "Detail"), cells, len(rows) - len(shown))
            blocks.append(section(f"{title} ({len(rows):,})", body, opened=in_full))
        return view(warnings_html(self.mapping), *blocks)

    def _summary(self) -> list[str]:
        from ..render.units import plural, size_text

        kept = sum(self.mapping[name].status == "keep" for name in self.written)
        targets = f"{len(self.written):,} written" + (f" ({kept:,} kept)" if kept else "")
        unused, sources = len(self.unused), len(self.mapping.stored_tensors)
        lines = [
            f"Wrote {plural(len(self.written), 'tensor')} to {self.path}: "
            f"{size_text(self.nbytes)} in {self.seconds:.1f} s.",
            f"Targets: {targets}, {len(self.left_out):,} left out. "
            f"Sources: {sources - unused:,} used, {unused:,} unused.",
        ]
        if self.metadata:
            lines.append(f"Plain values: {some_of(list(self.metadata))}.")
        return [*lines, *self.notes]

    def _sections(self) -> list[tuple[str, dict[str, str], bool]]:
        """The title and rows of each section, and whether it is shown in full."""
        worst_first = sorted(self.losses.items(), key=lambda item: -item[1].largest_error)
        casts = {name: f"as {self.mapping[name].dtype}, {loss}" for name, loss in worst_first}
        sections = [
            ("Let through by an override", self.let_through, True),
            ("Left out", self.left_out, False),
            ("Lost precision in a cast", casts, False),
            ("Unused sources", self.unused, False),
        ]
        return [section for section in sections if section[1]]


def some_of(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if names[8:] else "")
