"""Find the line of the target's code that makes a differing call."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from ..recording.calls import Call, Point
from ..recording.trace import Trace

# By words of a cause, what the line that it is about is likely to hold, the likeliest first.
_CLUES = {
    "activation": (r"gelu|relu|silu|swish|sigmoid|tanh|\belu|softplus|mish|\bact",),
    "attention scale": (r"sqrt|\*\* ?-?0?\.5", r"scal", r"softmax|attention|attend"),
    "rotary": (r"base|theta|freq", r"rope|rot"),
    "mask": (r"causal|tri[lu]|mask", r"softmax|attention|attend"),
    "head": (r"repeat|tile|expand|broadcast", r"head"),
    "pool": (r"pool|mean",),
    "padding": (r"pad", r"pool"),
    "residual": (r" \+=? ",),
    "scaling": (r" [*/]=? ",),
}


class Location(NamedTuple):
    file: str = ""
    line: int = 0
    built_at: int = 0


def module_location(call: Call) -> Location:
    """Where the module is called, and where the same file last assigned it before that."""
    if (site := call.site) is None:
        return Location()
    file = site.code.co_filename
    name = next((part for part in call.path.split(".")[::-1] if not part.isdigit()), "")
    assignment = re.compile(rf"\.{re.escape(name)}\b(, *\w+\.\w+)* *=[^=]")
    earlier = range(site.line - 1, 0, -1) if name else ()
    built_at = next((n for n in earlier if assignment.search(_code_at(file, n))), 0)
    return Location(file, site.line, built_at)


def location_before(trace: Trace, point: Point, cause: str) -> Location:
    """For code between layers: the line that fits the cause, or else the last that ran."""
    lines = list(_lines_before(trace, point))
    clues = [clue for word, clues in _CLUES.items() if word in cause for clue in clues]
    for clue in clues:
        for file, line in lines:
            if re.search(clue, _code_at(file, line), re.IGNORECASE):
                return Location(file, line)
    return Location(*lines[0]) if lines else Location()


def _lines_before(trace: Trace, point: Point) -> Iterator[tuple[str, int]]:
    """The lines that can have run since the last layer ended, the latest first."""
    ended = (p.call for p in trace.points[: trace.positions[point]][::-1] if p.side == "output")
    holders = {path for name in trace.weights for path in trace.users(name)}
    last = next((call for call in ended if call.path in holders and not call.children), None)
    stops = {c.site.code: c.site.line for c in point.call.lineage() if c.site}
    starts = {c.site.code: c.site.line for c in last.lineage() if c.site} if last else {}
    shared = set(point.call.lineage()) & set(last.lineage() if last else ())
    entered = [c.site.code for c in point.call.lineage() if c.site and c not in shared]
    left = [c.site.code for c in (last.lineage() if last else ()) if c.site and c not in shared]
    for code in entered:
        is_between = code is entered[-1] and code in left[-1:] and starts[code] <= stops[code]
        first = starts[code] if is_between else code.co_firstlineno + 1
        # A statement of several lines is reported at its first, and its arguments come after.
        yield from _span(code, min(first, stops[code]), _statement_end(code, stops[code]))
    for code in left[::-1]:
        if not (code is left[-1] and code in entered[-1:]):
            yield from _span(code, starts[code], max(n or 0 for _, _, n in code.co_lines()))


def _span(code: CodeType, first: int, last: int) -> Iterator[tuple[str, int]]:
    return ((code.co_filename, line) for line in range(last, first - 1, -1))


def _statement_end(code: CodeType, line: int) -> int:
    depth = 0
    for end in range(line, line + 20):
        text = _code_at(code.co_filename, end)
        if (depth := depth + text.count("(") - text.count(")")) <= 0:
            return end
    return line


def _code_at(file: str, line: int) -> str:
    return linecache.getline(file, line).partition("#")[0]
