"""Apply a mapping to a source, giving lazy tensors under the target's names."""

from __future__ import annotations

from dataclasses import replace

from ..checkpoint import Checkpoint
from ..computing import Recipe, unrounded, with_derived
from ..computing.casting import needs_cast_op
from ..dtypes import NAMES, is_float, is_integer
from ..errors import MappingError, nearest
from ..mapping import Entry, Mapping
from ..ops import Cast, Reshape
from ..storage import RawBytes
from ..tensor import Tensor

DEQUANTIZE_HINT = "If it is quantised, open it with dequantize=True (--dequantize)."


def mapped(
    source: Checkpoint,
    mapping: Mapping,
    target: Checkpoint | None = None,
    *,
    allow_overflow: bool = False,
) -> Checkpoint:
    """The target's tensors, with ops and casts applied as they are read.

    An entry without a source is left out, unless it is `keep` and `target` holds its value.
    """
    mapping.check(source)
    return applied(source, mapping.with_names_of(source), target, allow_overflow)


def applied(
    source: Checkpoint, mapping: Mapping, target: Checkpoint | None, allow_overflow: bool
) -> Checkpoint:
    """`mapped`, for a mapping that has been checked against the source."""
    tensors, problems = [], []
    known = with_derived(source, mapping.derived.values())
    for entry in mapping.entries:
        if entry.is_filled:
            sources = tuple(known[name] for name in entry.sources)
        elif entry.status == "keep" and (kept := _own_value(entry, target)):
            sources, entry = (kept,), replace(entry, ops=())
        else:
            continue
        if problem := _problem(entry, sources):
            problems.append(f"{entry.target}: {problem}")
        else:
            tensor = _tensor(entry, sources, allow_overflow)
            if entry.dtype == "int8":
                own = target.get(entry.target) if target is not None else None
                pairs = bool(sources) and all(one.is_int4_pairs for one in sources)
                tensor = replace(tensor, is_int4_pairs=pairs or bool(own and own.is_int4_pairs))
            tensors.append(tensor)
    if problems:
        raise MappingError(f"The mapping cannot be applied to {source.label}:", problems)
    framework = mapping.target_framework
    return Checkpoint(
        tensors,
        label=f"{source.label}, mapped",
        framework=target.framework if target and framework == "unknown" else framework,
        metadata=source.metadata,
        files=(*source.files, *(target.files if target is not None else ())),
    )


def _own_value(entry: Entry, target: Checkpoint | None) -> Tensor | None:
    kept = target.get(entry.target) if target is not None else None
    return kept if kept is not None and kept.storage is not None else None


def _problem(entry: Entry, sources: tuple[Tensor, ...]) -> str | None:
    if not entry.is_filled and sources[0].shape != entry.shape:
        return f"it is kept as {list(entry.shape)}, but the target has {list(sources[0].shape)}."
    if len(sources) == 1 and not entry.ops and sources[0].dtype == entry.dtype:
        return None
    for tensor in sources:
        if tensor.dtype not in NAMES:
            return f"{tensor.name!r} is {tensor.dtype}. {DEQUANTIZE_HINT}"
    if entry.dtype not in NAMES:
        return f"{entry.dtype!r} is not a dtype that can be made.{nearest(entry.dtype, NAMES)}"
    asked = [op["dtype"] for op in entry.ops if isinstance(op, Cast)]
    for have in asked[-1:] or [tensor.dtype for tensor in sources]:
        drops_imaginary = have.startswith("complex") and not entry.dtype.startswith("complex")
        if drops_imaginary or (is_float(have) and is_integer(entry.dtype)):
            return needs_cast_op(have, entry.dtype)
    return None


def _tensor(entry: Entry, sources: tuple[Tensor, ...], allow_overflow: bool) -> Tensor:
    shape = tuple(map(int, entry.shape))
    if len(sources) == 1 and sources[0].dtype == entry.dtype:
        (only,) = sources
        same_bytes = isinstance(only.storage, RawBytes) and all(
            isinstance(op, Reshape) for op in entry.ops
        )
        if same_bytes or not entry.ops:
            return replace(only, name=entry.target, shape=shape)
    sources = unrounded(sources, entry.dtype)
    return Recipe(entry.target, sources, entry.ops, entry.dtype, allow_overflow).tensor(shape)
