"""What `port` returns."""

from __future__ import annotations

from pathlib import Path

from ...dtypes import is_float
from ...mapping import Mapping
from ...render.units import plural
from .notes import some
from .result import Result


class PortResult(Result):
    """`ok` says that the written file was loaded by the target's framework, run, and agrees.

    `path` is None if no file was left. `unexercised` has the tensors that `ok` does not vouch for.
    """

    mapping: Mapping

    def __init__(
        self, result: Result, out: Path | None, is_written: bool, framework: str, is_late: bool
    ) -> None:
        assert result.mapping is not None
        entries, unexercised = result.mapping.entries, dict(result.unexercised)
        notes = list(result.notes)
        if lacking := [entry.target for entry in entries if entry.status == "unmapped"]:
            unexercised |= dict.fromkeys(lacking, "no source was found for them")
            notes.append(f"No source was found for {some(lacking)}.")
        stored = result.mapping.source_tensors
        if unused := [n for n in result.mapping.unused if is_float(stored[n].dtype)]:
            notes.append(f"Not taken from the source: {some(unused)}.")
        if is_late:
            notes.append("The search ran out of time. Raise solve_seconds.")
        super().__init__(result.rows, result.divergences, notes, result.mapping, None, result.ok)
        self.unexercised, self.path = unexercised, out if is_written else None
        self._out, self._framework = out, framework

    def _verdict(self) -> str:
        if self.ok and self.unexercised:
            count = plural(len(self.unexercised), "tensor")
            return f"{super()._verdict()} The run did not exercise {count}."
        return super()._verdict()

    def _outcome(self) -> str:
        counts = self.mapping.counts()
        filled = len(self.mapping) - counts["keep"]
        proven = f"result.mapping: {counts['confirmed']:,} of {filled:,} entries confirmed."
        if self.ok:
            done = f"Wrote {self.path}" if self.path else "Wrote a temporary file"
            return f"{done}, loaded it with {self._framework}'s own loader, and ran it. {proven}"
        if self.path:
            return f"Wrote {self.path} as asked, though it does not agree. {proven}"
        hint = "; allow_mismatch=True writes it anyway" if self._out else ""
        return f"Nothing was written{hint}. {proven}"

    def _repr_html_(self) -> str:
        from .display import result_html  # imports matplotlib

        return result_html(
            self._verdict(),
            self._remarks(),
            self.divergences,
            [entry for entry in self.mapping.entries if entry.is_filled],
            self.rows,
            entries_title="Mapping",
        )
