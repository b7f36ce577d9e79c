"""What `verify` and `compare_traces` return."""

from __future__ import annotations

from collections import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...mapping import Mapping
from ...render.units import plural
from ..explaining.divergence import Divergence, named
from .table import Compared, grouped

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Result:
    """`ok` and the table are about the mapping as it was given.

    `divergences` holds each fault in order. `mapping` has the repairs that were found, and
    `repaired` is that mapping if the port passes with it. `tested` says which weights the target
    ran with, and `unexercised` has the tensors that a passing run did not depend on, with why.
    """

    def __init__(
        self,
        rows: Sequence[Compared],
        divergences: Sequence[Divergence],
        notes: Sequence[str],
        mapping: Mapping | None = None,
        given: Mapping | None = None,
        passes: bool = False,
        *,
        tested: str = "",
        unexercised: abc.Mapping[str, str] | None = None,
    ) -> None:
        self.tested, self.unexercised = tested, dict(unexercised or {})
        self.rows = tuple(rows)
        self.divergences = tuple(divergences)
        self.notes = tuple(notes)
        self.ok = not divergences
        self.first_divergence = divergences[0] if divergences else None
        self.mapping = mapping
        self.repaired = mapping if passes else None
        self.changes = tuple(
            name
            for name, new in (mapping or {}).items()
            if given and given[name].recipe != new.recipe
        )

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [self._verdict()]
        for divergence, others in grouped(self.divergences):
            lines.append(f"  {named(divergence.target)}: {divergence.cause}")
            lines += [f"    {line}" for line in (divergence.location, others) if line]
        return "\n".join(filter(None, [*lines, *self._remarks()]))

    def _remarks(self) -> list[str]:
        return [self._outcome(), self.tested, *self.notes]

    def _repr_html_(self) -> str:
        from .display import result_html  # imports matplotlib

        changed = [self.mapping[name] for name in self.changes] if self.mapping else []
        return result_html(self._verdict(), self._remarks(), self.divergences, changed, self.rows)

    @property
    def output_error(self) -> float:
        """The largest error among the models' outputs; NaN if the target did not finish."""
        return max((row.error for row in self.rows if not row.target), default=float("nan"))

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.rows, columns=Compared._fields)

    def plot(self) -> Figure:
        """Error by depth, against the tolerance."""
        from .display import error_plot

        return error_plot(self.rows, self.first_divergence)

    def _verdict(self) -> str:
        if self.first_divergence:
            return f"The port diverges at {named(self.first_divergence.target)}."
        layers = len({row.target for row in self.rows if row.target})
        return (
            f"The port agrees: {plural(layers, 'layer')} compared, "
            f"outputs within {self.output_error:.1e} of their scale."
        )

    def _outcome(self) -> str:
        count = f"{len(self.changes):,} {'entry' if len(self.changes) == 1 else 'entries'}"
        if self.ok:
            return ""
        if self.repaired is not None and not self.changes:
            return "The port passes with result.repaired, which changes no entry."
        if self.repaired is not None:
            return f"result.repaired changes {count}, and the port passes with it."
        if self.changes:
            return f"result.mapping mends {count}, but faults remain."
        return ""
