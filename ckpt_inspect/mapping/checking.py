"""Why entries cannot be made from a source. Files and live models are checked alike."""

from __future__ import annotations

from ..checkpoint import Checkpoint
from ..dtypes import holds_codes, is_float
from ..encodings import decode
from ..entries import Contents
from ..errors import PROBLEMS_SHOWN
from ..ops import OpError


def entry_problems(mapping: Contents, source: Checkpoint) -> tuple[dict[str, str], dict[str, str]]:
    """The problems of derived tensors, by name, and those of entries, by target.

    What only takes a broken derived tensor is left out, since the cause is listed.
    """
    tensors, derived, failed = dict(source.items()), dict[str, str](), set[str]()
    for name, one in mapping.derived.items():
        try:
            if name in source:
                raise OpError("a stored tensor has this name; give the derived one another")
            tensors[name] = one.described(tensors, suggest=len(derived) < PROBLEMS_SHOWN)
        except OpError as error:
            if failed.isdisjoint(one.sources):
                derived[name] = f"{error}."
            failed.add(name)
    found: dict[str, str] = {}
    for entry in mapping.entries:
        suggest = len(derived) + len(found) < PROBLEMS_SHOWN
        if failed.isdisjoint(entry.sources) and (
            problem := entry.problem(tensors, suggest=suggest)
        ):
            found[entry.target] = problem
    return derived, found | _unscaled(mapping, source)


def _unscaled(mapping: Contents, source: Checkpoint) -> dict[str, str]:
    """Entries that would take codes for weights: a quantised model has its float twin's names."""
    taken = {
        entry.target: name
        for entry in mapping.entries
        for name in entry.sources
        if is_float(entry.dtype) and name in source and holds_codes(source[name].dtype)
        if not holds_codes(entry.dtype) and not any(op.changes_values for op in entry.ops)
    }
    if not taken:
        return {}
    steps = decode(source, source.description, ["quantised"]).steps.values()
    scales = {s[0].parts.get("codes"): s[0].parts.get("scale") for s in steps}
    used = set(mapping.stored_sources(name for e in mapping.entries for name in e.sources))
    return {
        target: f"{name!r} holds {source[name].dtype} codes, and nothing applies {scale!r}. "
        "Propose again, or open the source with dequantize=True (--dequantize)."
        for target, name in taken.items()
        if (scale := scales.get(name)) and scale not in used
    }
