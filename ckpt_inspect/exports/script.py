"""The mapping as a Python script that runs without this package."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby

from ..errors import MappingError
from ..mapping import Entry, Mapping
from ..naming.families import families, folded, split_indices
from ..ops import OpError
from ..render.units import plural, shortened
from . import script_parts as parts
from .borrowing import Function, borrowed
from .expressions import expression, literal

WIDTH = 100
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
    main(tensors, readers, review={review}, unmapped={unmapped})
'''


def script_text(mapping: Mapping) -> str:
    helpers: list[Function] = []
    body = [*_statements(mapping, helpers), *_unused(mapping)]
    if not any(entry.is_filled for entry in mapping.entries):
        body.append("return []")
    readers = _readers(mapping.source_framework)
    imports, definitions = borrowed([*helpers, *readers.values(), parts.main])
    return _SCRIPT.format(
        count=plural(len(mapping), "tensor"),
        imports="\n".join(imports).replace("import numpy", "\nimport numpy"),
        body="\n".join(f"    {line}".rstrip() for line in body),
        definitions="\n\n\n".join(definitions),
        readers="\n".join(f'        "{end}": {read.__name__},' for end, read in readers.items()),
        **mapping.counts(),
    )


def _readers(framework: str) -> dict[str, Function]:
    """By suffix; under "" stands the one for any other suffix."""
    if framework in _READERS:
        read, suffixes = _READERS[framework]
        return _ANY_FRAMEWORK | dict.fromkeys((*suffixes, ""), read)
    common = (_READERS[name] for name in ("torch", "mindspore") if framework == "unknown")
    return _ANY_FRAMEWORK | {suffix: read for read, suffixes in common for suffix in suffixes}


def _statements(mapping: Mapping, helpers: list[Function]) -> Iterator[str]:
    """In target order, with a loop wherever consecutive blocks are made alike."""
    blocks = [(key, list(group)) for key, group in groupby(mapping.entries, _block)]
    looped = [
        None if key is None else (key[1] - position, _lines(entries, key[1], helpers))
        for position, (key, entries) in enumerate(blocks)
    ]
    for loop, positions in groupby(range(len(blocks)), looped.__getitem__):
        run = list(positions)
        if loop is None or len(run) == 1:
            for position in run:
                yield from _lines(blocks[position][1], None, helpers)
            continue
        start, stop = loop[0] + run[0], loop[0] + run[-1] + 1
        yield f"for i in range({start}, {stop}):" if start else f"for i in range({stop}):"
        yield from (f"    {line}" for line in loop[1])


def _block(entry: Entry) -> tuple[str, int] | None:
    """The text before a target's first block index, and that index."""
    texts, indices = split_indices(entry.target)
    return (texts[0], indices[0]) if indices else None


def _lines(entries: list[Entry], index: int | None, helpers: list[Function]) -> list[str]:
    lines = []
    for entry in entries:
        if not entry.is_filled:
            name = _name(entry.target, index)
            lines.append(f"# {entry.status.upper()}, so left out: {name.removeprefix('f')}")
            continue
        if entry.status == "review":
            why = entry.why if index is None else re.sub(rf"(?<=[./_]){index}\b", "{i}", entry.why)
            lines.append(f"# REVIEW: {shortened(why, 300)}")
        sources = [f"source[{_name(name, index)}]" for name in entry.sources]
        try:
            values = expression(sources, entry.ops, helpers)
        except OpError as error:
            raise MappingError(f"{entry.target}: {error}.") from None
        head = f"{_name(entry.target, index)}, {entry.shape}, {literal(entry.dtype)},"
        if len(f"        yield {head} {values}") <= WIDTH:
            lines.append(f"yield {head} {values}")
        else:
            lines += [f"yield {head} (", f"    {values}", ")"]
    if index is not None and all(line.startswith("#") for line in lines):
        lines.append("pass")
    return lines


def _name(name: str, index: int | None) -> str:
    """A name as code. In the loop over blocks, its first index follows `i`."""
    texts, indices = split_indices(name)
    if index is None or not indices or not _PLAIN_NAME.fullmatch(name):
        return literal(name)
    number = f"{texts[0]}{indices[0]}"
    if not name.startswith(number + texts[1][:1]) or name[len(number) :][:1].isdigit():
        return literal(name)  # written with leading zeros
    shift = indices[0] - index
    field = f"i {'+-'[shift < 0]} {abs(shift)}" if shift else "i"
    return f'f"{texts[0]}{{{field}}}{name[len(number) :]}"'


def _unused(mapping: Mapping) -> Iterator[str]:
    groups = families(mapping.unused).values()
    if groups:
        yield from ("", "# Sources that no target takes:")
    for names in groups:
        yield f"#   {shortened(folded(names), 300)}"
