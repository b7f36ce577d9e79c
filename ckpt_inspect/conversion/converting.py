"""`ci.convert`: validate the arguments and the mapping, then write the output."""

from __future__ import annotations

import os
import threading
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..checkpoint import Checkpoint
from ..dtypes import NAMES, dtype_name, is_float
from ..errors import CheckpointError, MappingError
from ..mapping import Entry, Mapping, MappingLike, as_mapping
from ..opening import open_argument
from ..tensor import Tensor
from . import pretrained
from .metadata import Metadata, choose_metadata, with_counters_set
from .module_states import carry
from .output.rank_output import RankOutput
from .output.writing import Output
from .plan import applied
from .progress import Callback, Progress
from .report import Report, some_of
from .side_files import SideFiles, side_files_for


def convert(
    source: Any,
    mapping: MappingLike | None,
    out: str | os.PathLike[str],
    *,
    target: Any = None,
    dtype: Any = None,
    accept_review: bool = False,
    allow_unmapped: bool = False,
    allow_overflow: bool = False,
    force: bool = False,
    metadata: Metadata = None,
    side_files: SideFiles = False,
    shard_size: int | str | None = None,
    strategy: str | os.PathLike[str] | None = None,
    crc: bool = False,
    key: bytes | None = None,
    cipher: str = "AES-GCM",
    client: Any = None,
    progress: bool | Callback = True,
    cancel: threading.Event | None = None,
) -> Report:
    """Write the source's tensors, transformed by the mapping, to `out`, atomically.

    Args:
        source: Anything that `open` takes.
        mapping: A Mapping, the path of one, or None for every tensor as it is.
        out: Its suffix chooses the format, as in model.ckpt or model.safetensors. A folder gets
            what `from_pretrained` needs, for a Hugging Face target.
        target: Anything that `open` takes. `keep` entries get its values, or else are left out.
        dtype: Cast every floating-point tensor to this.
        accept_review: Write `review` entries as they stand.
        allow_unmapped: Leave `unmapped` entries out.
        allow_overflow: Let a cast make values infinite, or wrap them.
        force: Replace an existing output. An input is never replaced.
        metadata: True carries the source's plain values over, and a dict sets them. By default
            they go only into safetensors, where no loader takes them for tensors.
        side_files: Files to copy beside `out`. True finds the vocabulary and config of the
            target, or else of the source.
        shard_size: Write shards of at most this size, such as "5GB", and an index.
        strategy: A MindSpore strategy to cut by. `out` is then a folder, which gets rank_N/*.ckpt.
        crc: Add MindSpore's checksum to a .ckpt.
        key: Encrypt a .ckpt with this key, by `cipher`: AES-GCM, AES-CBC or SM4-CBC.
        client: A Dask client or a scheduler's address, to write the shards on a cluster.
        progress: False for no bar, or a function that gets the finished and the total bytes.
        cancel: Set this from another thread to stop with a CancelledError.
    """
    began = time.monotonic()
    options = (force, shard_size, crc, key, cipher)
    output: Output | None = None
    if strategy is not None:
        unsupported = {"shard_size": shard_size, "key": key, "client": client}
        output = RankOutput.for_strategy(out, strategy, force, crc, unsupported)
    elif not pretrained.may_be_folder(out):
        output = Output.from_arguments(out, *options)
    target = None if target is None else open_argument("target", target)
    source = open_argument("source", source, like=target)
    mapping, mapping_files = _resolved(mapping, source)
    mapping = mapping if dtype is None else _with_floats_as(dtype_name(dtype), mapping)
    mapping, metadata = with_counters_set(mapping.with_source(source), metadata)
    _check(source, mapping, accept_review, allow_unmapped)
    if output is None:
        file = pretrained.weights_file(out, source, mapping, target)
        output = Output.from_arguments(file, *options)
        side_files = True if side_files is False else side_files
    result = applied(source, mapping, target, allow_overflow)
    tensors, unfit = output.storable(result)
    names = {tensor.name for tensor in tensors}
    carried = carry(output, source, mapping, target, names, with_extra=metadata is not False)
    output = replace(output, modules=carried.states)
    values, left_behind = choose_metadata(metadata, source, mapping, output.writer, carried)
    if isinstance(output, RankOutput):
        output.check_fit(tensors, output.strategy.names if allow_unmapped else mapping)
    plan = output.plan(tensors, values, result.framework)
    total = sum(len(part) for parts in plan.layouts for part in parts)
    with (
        side_files_for(side_files, source, target, tensors, output.destination.path) as copies,
        closing(Progress(output.destination.path.name, total, progress, cancel)) as meter,
    ):
        inputs = [*result.files, *mapping_files, *copies.originals]
        written = output.write(plan, inputs, copies.paths, client, meter.advance)
    return Report(
        path=written.folder or written.files[0],
        files=written.files,
        nbytes=total,
        seconds=time.monotonic() - began,
        mapping=mapping,
        written=tuple(tensor.name for tensor in tensors),
        left_out=_left_out(mapping, tensors, unfit),
        losses={t.name: written.losses[t.name] for t in tensors if t.name in written.losses},
        metadata=values,
        notes=(
            *written.notes,
            *copies.notes,
            *carried.notes,
            *_notes(left_behind, mapping, target),
        ),
    )


def _resolved(mapping: MappingLike | None, source: Checkpoint) -> tuple[Mapping, list[Path]]:
    """The mapping, and the file that it comes from."""
    if mapping is None:
        entries = (Entry(t.name, t.shape, t.dtype, (t.name,), (), "sure") for t in source.values())
        advice = source.description.loading_advice
        return Mapping(entries, target_framework=source.framework, loading_advice=advice), []
    files = [Path(mapping).expanduser()] if isinstance(mapping, str | os.PathLike) else []
    return as_mapping(mapping), files


def _with_floats_as(dtype: str, mapping: Mapping) -> Mapping:
    if dtype not in NAMES or not is_float(dtype):
        raise CheckpointError(
            f"dtype must be a floating-point type such as float16, not {dtype!r}."
        )
    floats = (entry for entry in mapping.entries if is_float(entry.dtype))
    return mapping.with_entries(replace(entry, dtype=dtype) for entry in floats)


def _check(source: Checkpoint, mapping: Mapping, review_ok: bool, unmapped_ok: bool) -> None:
    if not source.has_values:
        raise CheckpointError(
            f"{source.label} is a listing, which holds no values. Convert the checkpoint itself."
        )
    _refuse_pieces(source, mapping)
    mapping.check(source)
    overrides = {
        "review": (review_ok, "accept_review=True (--accept-review)"),
        "unmapped": (unmapped_ok, "allow_unmapped=True (--allow-unmapped)"),
    }
    needed = {status: how for status, (given, how) in overrides.items() if not given}
    if open_entries := [entry for entry in mapping.entries if entry.status in needed]:
        ways = " and ".join(dict.fromkeys(needed[entry.status] for entry in open_entries))
        count = f"{len(open_entries):,} entries are" if open_entries[1:] else "One entry is"
        raise MappingError(
            f"{count} still open. Confirm, change or keep each, or pass {ways}:",
            [f"{e.target}: {e.status}. {e.why}".rstrip() for e in open_entries],
        )


def _refuse_pieces(source: Checkpoint, mapping: Mapping) -> None:
    unused = set(mapping.unused if source.incomplete else ())
    for name, tensor in source.items():
        if tensor.incomplete and name not in unused:
            raise CheckpointError(
                f"{tensor.incomplete} To write it as it is, open it with partial=True (--partial)."
            )


def _left_out(mapping: Mapping, tensors: list[Tensor], unfit: dict[str, str]) -> dict[str, str]:
    written = {tensor.name for tensor in tensors}
    reasons = {"keep": "it keeps the model's own value", "unmapped": "no source was found"}
    return {
        entry.target: unfit.get(entry.target) or reasons[entry.status]
        for entry in mapping.entries
        if entry.target not in written
    }


def _notes(left_behind: list[str], mapping: Mapping, target: Checkpoint | None) -> list[str]:
    wanted = [] if target is None else list(target.values())
    found = {
        "Plain values not carried over": left_behind,
        "In the target but not in the mapping": [t.name for t in wanted if t.name not in mapping],
        "Of another shape in the target": [
            t.name for t in wanted if t.name in mapping and mapping[t.name].shape != t.shape
        ],
    }
    advice = mapping.loading_advice if target is None else target.description.loading_advice
    return [*(f"{what}: {some_of(names)}." for what, names in found.items() if names), *advice]
