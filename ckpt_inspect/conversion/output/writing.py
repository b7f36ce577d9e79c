"""Lay out the files of one output and write them, in this process or on a cluster."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...checkpoint import Checkpoint
from ...computing import origins
from ...computing.casting import Losses
from ...dtypes import NAMES
from ...errors import CheckpointError, MappingError
from ...formats import limits, registry
from ...formats.containers.encryption import Encryption
from ...formats.writer import Contents, Part, Writer
from ...module_states import ModuleStates
from ...storage import LocalFile, RawBytes
from ...tensor import Tensor
from ..plan import DEQUANTIZE_HINT
from .destination import INDEX_ENDING, Destination
from .shards import DEFAULT_SHARD_SIZE, Job, fingerprint, index_text, parse_size, split
from .streaming import Advance

_LONGEST_NAME = 65_000  # of a zip member


@dataclass(frozen=True)
class OutputPlan:
    """For each file, its tensors and its parts."""

    groups: list[list[Tensor]]
    layouts: list[list[Part]]


@dataclass(frozen=True)
class Written:
    """The first of the `files` is the one to open, unless that is their `folder`."""

    files: tuple[Path, ...]
    losses: Losses
    notes: list[str]
    folder: Path | None = None


@dataclass(frozen=True)
class Output:
    destination: Destination
    writer: Writer
    shard_bytes: int | None
    add_crc: Callable[[list[Part]], list[Part]] | None
    encryption: Encryption | None
    modules: ModuleStates = field(default_factory=ModuleStates, kw_only=True)

    @classmethod
    def from_arguments(
        cls, out: Any, force: bool, shard_size: Any, crc: bool, key: Any, cipher: str
    ) -> Output:
        if not isinstance(out, str | os.PathLike) or "\0" in str(out) or "://" in str(out):
            raise CheckpointError("The output must be a local path such as model.ckpt.")
        path = Path(out).expanduser()
        if path.name.endswith(INDEX_ENDING) and path.name != INDEX_ENDING:
            path = path.with_name(path.name.removesuffix(INDEX_ENDING))
            shard_size = DEFAULT_SHARD_SIZE if shard_size is None else shard_size
        writer = registry.writer_for(path)
        if (crc and not writer.with_crc) or (key is not None and not writer.encrypts):
            able = _suffixes(lambda other: bool(other.with_crc) if crc else other.encrypts)
            raise CheckpointError(
                f"Only a {able} takes a CRC or a key, and {path} is none. "
                "To read an encrypted source, give the key to ci.open."
            )
        if crc and key is not None:
            raise CheckpointError(
                "MindSpore cannot load a file that has both a CRC and encryption. "
                "Drop the CRC: AES-GCM detects damage too."
            )
        limit = None if shard_size is None else parse_size(shard_size)
        encryption = None if key is None else Encryption(key, cipher)
        add_crc = writer.with_crc if crc else None
        return cls(Destination(path, force), writer, limit, add_crc, encryption)

    def storable(self, tensors: Checkpoint) -> tuple[list[Tensor], dict[str, str]]:
        """The tensors to write, and why the format cannot hold the others."""
        path = self.destination.path
        if problems := [f"{t.name!a}: {p}" for t in tensors.values() if (p := self._problem(t))]:
            raise MappingError(f"{path} cannot hold these tensors:", problems)
        unfit = {t.name: why for t in tensors.values() if (why := self.writer.cannot_hold(t))}
        if len(unfit) == len(tensors):
            raise CheckpointError(f"{path} would hold no tensor: the mapping fills none.")
        return [tensor for tensor in tensors.values() if tensor.name not in unfit], unfit

    def _problem(self, tensor: Tensor) -> str | None:
        if "\0" in tensor.name or tensor.name.encode(errors="replace").decode() != tensor.name:
            return "the name is not valid text. Rename it."
        if len(tensor.name.encode()) > _LONGEST_NAME:
            return f"the name is longer than {_LONGEST_NAME:,} bytes. Rename it."
        if tensor.dtype in self.writer.dtypes:
            return None
        if tensor.dtype not in NAMES:
            return f"it is {tensor.dtype}. {DEQUANTIZE_HINT}"
        others = _suffixes(lambda other: tensor.dtype in other.dtypes)
        instead = f", or write {others}" if others else ""
        return f"the format has no {tensor.dtype}. Give its entry another dtype{instead}."

    def plan(
        self, tensors: list[Tensor], metadata: Mapping[str, Any], framework: str
    ) -> OutputPlan:
        groups = [tensors] if self.shard_bytes is None else split(tensors, self.shard_bytes)
        limits.SHARDS.check(len(groups), str(self.destination.path))
        limits.check_index(tensors, str(self.destination.path))
        layouts: list[list[Part]] = []
        for group in groups:
            values = metadata if self.writer.has_header or not layouts else {}
            limits.check_readable(group, values, str(self.destination.path))
            modules = ModuleStates() if layouts else self.modules
            parts = self.writer.lay_out(Contents(group, values, framework, modules))
            layouts.append(self.add_crc(parts) if self.add_crc else parts)
        return OutputPlan(groups, layouts)

    def write(
        self,
        plan: OutputPlan,
        inputs: Iterable[Path],
        side_files: Sequence[Path],
        client: Any,
        advance: Advance,
    ) -> Written:
        place = self.destination
        with place.claimed():
            place.refuse_clashes({*inputs, *files_read(plan)}, side_files)
            jobs = [self._job(parts, advance) for parts in plan.layouts]
            place.forget_shards(but=[job.staged for job in jobs])
            copies = place.stage_copies(side_files)
            losses, reused = self._run(jobs, client, advance)
            for path, copy in copies.items():
                place.publish_file(copy, path)
            if self.shard_bytes is None:
                files = [place.path]
                place.publish_file(jobs[0].staged, place.path)
            else:
                staged = {place.shard(i, len(jobs)): job.staged for i, job in enumerate(jobs, 1)}
                files = [place.index, *staged]
                place.publish_shards(staged, index_text(plan.groups, files[1:]))
            place.remove_replaced(files)
        notes = [f"Resumed: {reused} of {len(jobs)} shards were finished."] if reused else []
        notes += [f"Encrypted with {self.encryption.cipher}."] if self.encryption else []
        notes += [f"Copied {', '.join(path.name for path in copies)}."] if copies else []
        return Written((*files, *copies), losses, notes)

    def _job(self, parts: list[Part], advance: Advance) -> Job:
        advance(0)
        # Encrypted shards are not reused: that would need a hash of the key on disk.
        reusable = self.shard_bytes is not None and self.encryption is None
        staged = self.destination.temporary()
        if reusable:
            staged = staged.with_name(f"{fingerprint(parts)}.shard")
        return Job(parts, staged.absolute(), self.encryption, reusable)

    def _run(self, jobs: list[Job], client: Any, advance: Advance) -> tuple[Losses, int]:
        results, todo = [], []
        for job in jobs:
            if (earlier := job.reused_result()) is None:
                todo.append(job)
            else:
                results.append(earlier)
                advance(job.size)
        if client is None:
            results += [job.run(advance) for job in todo]
        else:
            from .cluster import run_on_cluster

            token = self.destination.temporary().absolute()
            results += run_on_cluster(client, todo, token, advance)
        losses = Losses()
        for result in results:
            for name, loss in result.items():
                losses.add(name, loss)
        return losses, len(jobs) - len(todo)


def _suffixes(qualifies: Callable[[Writer], bool]) -> str:
    """The formats that qualify, as in ".ckpt or .pth"."""
    return " or ".join(s for s in registry.output_suffixes() if qualifies(registry.writers()[s]))


def files_read(plan: OutputPlan) -> set[Path]:
    storages = (o.storage for group in plan.groups for t in group for o in origins(t))
    sources = (storage.source for storage in storages if isinstance(storage, RawBytes))
    return {source.path for source in sources if isinstance(source, LocalFile)}
