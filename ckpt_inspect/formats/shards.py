"""Join the files of a sharded checkpoint into one."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..naming.frameworks import guess_framework
from ..tensor import Tensor
from . import limits, registry
from .input_file import Folder, InputFile, Options

SERIES = re.compile(r"(.*-)(\d{1,6})(-of-)(\d{1,6})(\.\w+)")


def are_one_series(names: Sequence[str]) -> bool:
    """Whether these are all named like model-00001-of-00004.safetensors, of one model."""
    series = {match.group(1, 4, 5) if (match := SERIES.fullmatch(n)) else None for n in names}
    return len(series) == 1 and None not in series


def series_of(name: str) -> list[str]:
    """Every name in the series that this one belongs to."""
    match = SERIES.fullmatch(name)
    if not match:
        return [name]
    start, number, of, total, end = match.groups()
    limits.SHARDS.check(max(int(total), int(number)), name)
    first = min(int(number), 1)
    return [
        f"{start}{first + i:0{len(number)}}{of}{total}{end}"
        for i in range(max(int(total), int(number)))
    ]


def read_series(folder: Folder, names: Sequence[str], options: Options) -> Checkpoint:
    parts = []
    for name in series_of(min(names)):
        parts.append(read_shard(folder, name, options, folder.label))
        if parts[0].format.startswith("sharded"):  # its reader has opened the other shards
            return parts[0]
    return join(parts, [tensor for part in parts for tensor in part.values()], folder.label)


def shard(folder: Folder, name: str, options: Options, asker: str) -> InputFile:
    folder.confine(name, asker)
    source = folder.file(name)
    if source is None:
        raise CheckpointError(
            f"{asker} needs the shard {name!r}, which is missing. "
            f"Download or copy it into {folder.label}."
        )
    return InputFile(source, name, folder, options)


def read_shard(folder: Folder, name: str, options: Options, asker: str) -> Checkpoint:
    file = shard(folder, name, options, asker)
    if file.json is not None:  # an index that names an index could recurse without end
        raise CheckpointError(f"{asker} names {name!r} as a shard, but that is a JSON file.")
    return registry.read(file)


def join(
    parts: Sequence[Checkpoint],
    tensors: Sequence[Tensor],
    label: str,
    index: Checkpoint | None = None,
) -> Checkpoint:
    """`index` adds the metadata and the file of the index."""
    if not parts:
        raise CheckpointError(f"{label} names no shards. Download or save it again.")
    everything = [*([index] if index is not None else []), *parts]
    known = (part.framework for part in parts if part.framework != "unknown")
    return Checkpoint(
        tensors,
        label=label,
        framework=next(known, None) or guess_framework(t.name for t in tensors) or "unknown",
        format=f"sharded {parts[0].format}",
        metadata={key: value for part in everything for key, value in part.metadata.items()},
        files=[path for part in everything for path in part.files],
    )
