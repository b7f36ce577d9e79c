"""Split an output into shards. Each is a job that any process can run and a later run reuse."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from ...computing import recipe_of
from ...computing.casting import Loss, Losses
from ...errors import CheckpointError
from ...formats.containers.encryption import Encryption
from ...formats.writer import Part, Values
from ...pieces import assembly_of, resolved
from ...storage import LocalFile, RawBytes, byte_view
from ...tensor import Tensor
from ...version import __version__
from .destination import RECEIPT_ENDING
from .streaming import Advance, write_file

DEFAULT_SHARD_SIZE = "5GB"
_SIZE = re.compile(r"(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?")


def parse_size(size: int | str) -> int:
    if match := _SIZE.fullmatch(str(size).strip().lower()):
        unit = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
        if count := int(float(match[1]) * unit):
            return count
    raise CheckpointError(f'shard_size is a number of bytes or a size such as "5GB", not {size!r}.')


def split(tensors: Sequence[Tensor], limit: int) -> list[list[Tensor]]:
    """Group the tensors in order. A tensor over the limit gets a shard of its own."""
    groups: list[list[Tensor]] = [[]]
    used = 0
    for tensor in tensors:
        if used and tensor.nbytes and used + tensor.nbytes > limit:
            groups.append([])
            used = 0
        groups[-1].append(tensor)
        used += tensor.nbytes
    return groups


def index_text(groups: Sequence[Sequence[Tensor]], paths: Sequence[Path]) -> str:
    homes = {t.name: path.name for group, path in zip(groups, paths, strict=True) for t in group}
    total = sum(tensor.nbytes for group in groups for tensor in group)
    return json.dumps({"metadata": {"total_size": total}, "weight_map": homes}, indent=2) + "\n"


@dataclass(frozen=True)
class Job:
    """Write `parts` to `staged`. If it is `reusable`, a receipt file marks it as complete."""

    parts: Sequence[Part]
    staged: Path
    encryption: Encryption | None
    reusable: bool

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    def run(self, advance: Advance) -> Losses:
        temporary = self.staged.with_name(f"{os.urandom(8).hex()}.partial")
        try:
            losses = write_file(temporary, self.parts, advance, self.encryption)
            temporary.replace(self.staged)
        finally:
            temporary.unlink(missing_ok=True)
        if self.reusable:
            rows = {name: astuple(loss) for name, loss in losses.items()}
            receipt = json.dumps({"file": self._state(), "losses": rows})
            self.staged.with_suffix(RECEIPT_ENDING).write_text(receipt)
        return losses

    def reused_result(self) -> Losses | None:
        try:
            receipt = json.loads(self.staged.with_suffix(RECEIPT_ENDING).read_bytes())
            if receipt["file"] == self._state():
                return Losses({name: Loss(*row) for name, row in receipt["losses"].items()})
        except (OSError, ValueError, LookupError, TypeError):
            pass  # the run was killed while it wrote the receipt
        return None

    def _state(self) -> list[int]:
        status = self.staged.stat()
        return [status.st_size, status.st_mtime_ns]


def fingerprint(parts: Sequence[Part]) -> str:
    """A hash of everything that decides the file's bytes: its layout, ops and sources."""
    digest = hashlib.sha256(__version__.encode())
    states: dict[LocalFile, str] = {}
    for part in parts:
        if isinstance(part, Values) and part.start == 0:
            for item in _hash_inputs(part.tensor, states):
                digest.update(item.encode() if isinstance(item, str) else item)
        else:
            digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()[:32]


def _hash_inputs(tensor: Tensor, states: dict[LocalFile, str]) -> Iterator[str | memoryview]:
    yield repr(tensor)
    storage = tensor.storage
    if recipe := recipe_of(tensor):
        yield repr(recipe)
        for source in recipe.sources:
            yield from _hash_inputs(source, states)
    elif assembly := assembly_of(tensor):
        for piece in assembly.pieces:
            yield repr((piece.offset, piece.part))
            yield from _hash_inputs(resolved(piece.tensor), states)
    elif isinstance(storage, RawBytes) and isinstance(file := storage.source, LocalFile):
        if file not in states:
            with file.opened() as handle:
                status = os.fstat(handle.fileno())
            states[file] = repr((file, status.st_ino, status.st_ctime_ns))
        yield states[file] + repr(storage.extents)
    else:  # not in a local file, so hash the values themselves
        yield from map(byte_view, tensor.chunks())
