"""The mapping as a Python script that runs without this package."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby

from ..entries import Contents, Derived, Entry
from ..errors import MappingError
from ..naming.families import families, folded, split_indices
from ..ops import Op, OpError
from ..ops.chain import run
from ..ops.op import literal
from ..render.mapping_view import warning_lines
from ..render.units import plural, shortened
from . import script_parts as parts
from .borrowing import Function, borrowed, name_in_script

Loops = tuple[int | None, ...]  # for each index of a name, its counter's value, if it has one
WIDTH = 100
_COUNTERS = "ijk"
_PLAIN_NAME = re.compile(r"[\w./:-]+", re.ASCII)
_ANY_FRAMEWORK: dict[str, Function] = {
    ".safetensors": parts.read_safetensors,
    ".npz": parts.read_numpy,
    ".npy": parts.read_numpy,
}
_READERS: dict[str, tuple[Function, tuple[str, ...]]] = {
    "torch": (parts.read_torch, (".pth", ".pt", ".bin")),
    "mindspore": (parts.read_mindspore, (".ckpt",)),
    "paddle": (parts.read_paddle, (".pdparams",)),
    "tensorflow": (parts.read_tensorflow, (".index",)),
    "flax": (parts.read_flax, (".msgpack",)),
    "keras": (parts.read_keras, (".h5",)),
    "onnx": (parts.read_onnx, (".onnx",)),
    "gguf": (parts.read_gguf, (".gguf",)),
}
_SCRIPT = '''"""Convert a checkpoint of {count}. Exported by ckpt-inspect, which it does not need.

    python THIS_FILE SOURCE OUT

It needs NumPy, and the libraries that read SOURCE and write OUT.
"""

{imports}


def tensors(source):
    """The name, shape, dtype and values of each target tensor."""
{body}


{definitions}


if __name__ == "__main__":
    readers = {{
{readers}
    }}
    main(tensors, readers, review={review}, unmapped={unmapped}{adapter})
'''


def script_text(mapping: Contents) -> str:
    code = _Code(mapping.derived)
    warned = [f"print({literal(line)}, file=sys.stderr)" for line in warning_lines(mapping)]
    body = [*warned, *_statements(mapping.entries, (), code), *_unused(mapping)]
    if not any(entry.is_filled for entry in mapping.entries):
        body.append("return []")
    readers = _readers(mapping.source_framework)
    imports, definitions = borrowed([*code.helpers, *readers.values(), parts.main])
    return _SCRIPT.format(
        count=plural(len(mapping), "tensor"),
        imports="\n".join(imports).replace("import numpy", "\nimport numpy"),
        body="\n".join(f"    {line}".rstrip() for line in body),
        definitions="\n\n\n".join(definitions),
        readers="\n".join(f'        "{end}": {read.__name__},' for end, read in readers.items()),
        adapter=f", adapter={literal(mapping.source_adapter)}" if mapping.source_adapter else "",
        **mapping.counts(),
    )


def _readers(framework: str) -> dict[str, Function]:
    """By suffix; under "" stands the one for any other suffix."""
    if framework in _READERS:
        read, suffixes = _READERS[framework]
        return _ANY_FRAMEWORK | dict.fromkeys((*suffixes, ""), read)
    common = (_READERS[name] for name in ("torch", "mindspore") if framework == "unknown")
    return _ANY_FRAMEWORK | {suffix: read for read, suffixes in common for suffix in suffixes}


def _statements(entries: Sequence[Entry], loops: Loops, code: _Code) -> list[str]:
    """In target order, with a loop wherever neighbouring blocks come out as the same code."""
    level, lines = len(loops), []
    blocks = []
    for key, members in groupby(entries, lambda entry: _block(entry.target, level)):
        group = list(members)
        body = None if key is None else _statements(group, (*loops, key[1]), code)
        blocks.append((key and key[1], group, body))
    for body, alike in groupby(blocks, lambda block: block[2]):
        indices, groups, _ = zip(*alike, strict=True)
        if body is None:
            lines += [line for entry in chain(*groups) for line in _lines(entry, loops, code)]
        elif len(groups) == 1:
            lines += _statements(groups[0], (*loops, None), code)
        else:
            filled = any(entry.is_filled for entry in groups[0])
            lines.append(f"for {_COUNTERS[level]} in {_sequence(indices)}:")
            lines += [f"    {line}" for line in body + ["pass"] * (not filled)]
    return lines


def _block(name: str, level: int) -> tuple[tuple[str, ...], int] | None:
    """The text before a name's index at this level, and that index."""
    texts, indices = split_indices(name)
    is_counted = level < min(len(indices), len(_COUNTERS))
    return (texts[: level + 1], indices[level]) if is_counted else None


def _sequence(numbers: tuple[int, ...]) -> str:
    start, stop = numbers[0], numbers[0] + len(numbers)
    if numbers != tuple(range(start, stop)):
        return str(numbers)
    return f"range({start}, {stop})" if start else f"range({stop})"


def _lines(entry: Entry, loops: Loops, code: _Code) -> Iterator[str]:
    target = _name(entry.target, loops)
    if not entry.is_filled:
        yield f"# {entry.status.upper()}, so left out: {target.removeprefix('f')}"
        return
    if entry.status == "review":
        why = entry.why
        for counter, index in zip(_COUNTERS, loops, strict=False):
            why = (
                re.sub(rf"(?<=[./_]){index}\b", f"{{{counter}}}", why) if index is not None else why
            )
        yield f"# REVIEW: {shortened(why, 300)}"
    steps: list[str] = []
    try:
        values = code.expression(entry, loops, steps)
    except OpError as error:
        raise MappingError(f"{entry.target}: {error}.") from None
    yield from steps
    head = f"yield {target}, {entry.shape}, {literal(entry.dtype)},"
    if len(f"        {head} {values}") <= WIDTH:
        yield f"{head} {values}"
    else:
        yield from (f"{head} (", f"    {values}", ")")


@dataclass
class _Code:
    """Writes expressions, and collects the functions that they call."""

    derived: dict[str, Derived]
    helpers: list[Function] = field(default_factory=list)

    def expression(self, made: Entry | Derived, loops: Loops, steps: list[str]) -> str:
        """A derived source becomes a variable, whose assignment is added to `steps`."""
        operands = []
        for name in made.sources:
            if name in self.derived:
                value = self.expression(self.derived[name], loops, steps)
                operands.append(f"derived{len(steps) + 1}")
                steps.append(f"{operands[-1]} = {value}")
            else:
                operands.append(f"source[{_name(name, loops)}]")
        return run(operands, made.ops, self._step)

    def _step(self, op: Op, operand: str | list[str]) -> str:
        if (short := op.expression(operand)) is not None:
            self.helpers += op.script_helpers
            return short
        self.helpers.append(type(op).apply)
        given = operand if isinstance(operand, str) else f"[{', '.join(operand)}]"
        return f"{name_in_script(type(op).apply)}({given}, {literal(op.arguments)})"


def _name(name: str, loops: Loops) -> str:
    """A name as code, whose indices follow the counters of the loops around it."""
    texts, indices = split_indices(name)
    fields = list(map(str, indices))
    # Leading zeros would be lost in a counter.
    if not _PLAIN_NAME.fullmatch(name) or _interleaved(texts, fields) != name:
        return literal(name)
    for level, (index, now) in enumerate(zip(indices, loops, strict=False)):
        if now is not None:
            shift = f" {'+-'[index < now]} {abs(index - now)}" * (index != now)
            fields[level] = f"{{{_COUNTERS[level]}{shift}}}"
    text = _interleaved(texts, fields)
    return literal(name) if text == name else f'f"{text}"'


def _interleaved(texts: Sequence[str], fields: Sequence[str]) -> str:
    return "".join(text + field for text, field in zip(texts, [*fields, ""], strict=True))


def _unused(mapping: Contents) -> Iterator[str]:
    groups = families(mapping.unused).values()
    if groups:
        yield from ("", "# Sources that no target takes:")
    for names in groups:
        yield f"#   {shortened(folded(names), 300)}"
