"""What a run showed of each target tensor, for the colours of the overview."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from ...frameworks.protocol import Slot
from ...render.overview import Outcome
from ...verification import Result


def outcomes(
    result: Result, targets: Iterable[str], slots: Mapping[str, Slot]
) -> dict[str, Outcome]:
    """A tensor has the error of the output of its layer, or of the nearest module above."""
    errors: dict[str, tuple[bool, float]] = {}
    for row in result.rows:
        if row.value.startswith("output"):
            seen = row.verdict == "differs", row.error
            errors[row.target] = max(errors.get(row.target, seen), seen)
    blamed = {name for found in result.divergences for name in found.entries}
    faulty = {found.target for found in result.divergences if not found.entries} - {""}
    found = {}
    for name in targets:
        owners = slots[name].owners if name in slots else ()
        paths = [_compared_above(path, errors) for path in owners or (name,)]
        differs, error = max(errors.get(path, (False, math.nan)) for path in paths)
        if name in blamed or not faulty.isdisjoint(paths):
            state = "diverges here"
        elif differs:
            state = "differs" if any(paths) else "not shown by the run"
        elif name in result.unexercised or math.isnan(error) or not (result.ok or any(paths)):
            state = "not shown by the run"
        else:  # layers are paired through the mapping, so only a whole run proves a tensor
            state = "agrees" if result.ok else "its layer agrees"
        found[name] = state, math.nan if state == "not shown by the run" else error
    return found


def _compared_above(path: str, compared: Mapping[str, object]) -> str:
    while path and path not in compared:
        path = path[: max(path.rfind("."), path.rfind("/"), 0)]
    return path
