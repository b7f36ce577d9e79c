"""The commands that make mappings and use them."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..mapping import OPEN_STATUSES, Mapping
from ..naming.families import families, folded
from ..overwriting import MAPPING, refuse_to_replace
from ..render.mapping_view import warning_lines
from ..render.units import plural, printable
from .inputs import key_from, opened, opened_pair
from .models import model_from, names_code
from .printing import print_table

OPEN_ROWS = 20


def propose(options: Namespace) -> None:
    source, target = _opened_sides(options)
    mapping = _proposed(source, target, options)
    save_mapping(mapping, options.output, options, [*source.files, *target.files])
    for line in warning_lines(mapping):
        print(line)
    for status in OPEN_STATUSES:
        groups = list(families(e.target for e in mapping.entries if e.status == status).values())
        print_table((status, folded(names), mapping[names[0]].why) for names in groups[:OPEN_ROWS])
        if len(groups) > OPEN_ROWS:
            print(f"and {sum(map(len, groups[OPEN_ROWS:])):,} more {status}")
    counts = ", ".join(f"{n:,} {status}" for status, n in mapping.counts().items() if n)
    unused = plural(len(mapping.unused), "source")
    print(f"Wrote {printable(options.output)}: {counts or 'no targets'}; {unused} unused.")


def convert(options: Namespace) -> None:
    proposes = options.target and not options.mapping
    if not proposes and (options.start or options.rename or options.include or options.exclude):
        raise CheckpointError("Hints guide a proposal, so they need TARGET and no --mapping.")
    if options.target:
        source, target = _opened_sides(options)
    else:
        source, target = opened(options.source, options), None
    mapping = None
    if options.mapping:
        mapping = Mapping.load(options.mapping)
    elif target is not None:
        mapping = _proposed(source, target, options)
    overrides = {"accept_review": options.accept_review, "allow_unmapped": options.allow_unmapped}
    _write(source, mapping, target, options, **overrides)


def extract(options: Namespace) -> None:
    from .. import selection

    source = opened(options.source, options)
    _write(source, selection.extract(source, options.part, prefix=options.prefix), None, options)


def export(options: Namespace) -> None:
    save_mapping(Mapping.load(options.mapping), options.output, options, [Path(options.mapping)])
    print(f"Wrote {printable(options.output)}.")


def _opened_sides(options: Namespace) -> tuple[Checkpoint, Checkpoint]:
    is_code = names_code(options.target) or options.target.endswith(".py")
    target = model_from(options.target) if is_code else options.target
    return opened_pair(options.source, target, options)


def _proposed(source: Checkpoint, target: Checkpoint, options: Namespace) -> Mapping:
    from .. import matcher

    return matcher.propose(
        source,
        target,
        start=options.start or None,
        rename=_renames(options.rename or []),
        include=options.include,
        exclude=options.exclude,
    )


def _renames(given: list[str]) -> Any:
    if len(given) == 1 and ("=" not in given[0] or Path(given[0]).is_file()):
        return given[0]
    return _pairs(given, "--rename takes one CSV file, or pairs such as 'layers.*=h.*'") or None


def _pairs(given: Sequence[str], usage: str) -> dict[str, str]:
    for pair in given:
        if "=" not in pair:
            raise CheckpointError(f"{usage}, not {pair!r}.")
    return dict(pair.split("=", 1) for pair in given)


def save_mapping(mapping: Mapping, name: str, options: Namespace, inputs: list[Path]) -> None:
    path = Path(name).expanduser()
    refuse_to_replace(path, MAPPING, inputs)
    if path.is_file() and not options.force and not _loses_nothing(path, mapping):
        raise CheckpointError(
            f"{path} exists and may hold work of yours. Pass --force to replace it, or "
            "propose with --start to keep what it settles."
        )
    mapping.save(path)


def _loses_nothing(path: Path, mapping: Mapping) -> bool:
    """Whether the file is empty, or a mapping whose `confirmed` and `keep` entries all stay."""
    if not path.stat().st_size:
        return True
    try:
        old = Mapping.load(path)
    except CheckpointError:
        return False
    changed = (old[name] for name in old.changes(mapping))
    return all(e.target in mapping and e.status not in ("confirmed", "keep") for e in changed)


def _write(
    source: Checkpoint,
    mapping: Mapping | None,
    target: Checkpoint | None,
    options: Namespace,
    **overrides: Any,
) -> None:
    from .. import conversion

    if options.save_mapping:
        if mapping is None:
            raise CheckpointError("There is no mapping to save. Give TARGET or --mapping.")
        save_mapping(
            mapping, options.save_mapping, options, [*source.files, *getattr(target, "files", ())]
        )
    if options.encrypt:
        overrides |= {"key": key_from(options), "cipher": options.encrypt}
        if overrides["key"] is None:
            raise CheckpointError("--encrypt needs a key. Give --key-file or --key-env.")
    if options.output_strategy:
        overrides["strategy"] = options.output_strategy
    report = conversion.convert(
        source,
        mapping,
        options.output,
        target=target,
        dtype=options.dtype,
        allow_overflow=options.allow_overflow,
        force=options.force,
        metadata=_metadata(source, mapping, options),
        side_files=options.side_files,
        shard_size=options.shard_size,
        crc=options.crc,
        client=options.scheduler,
        progress=sys.stderr.isatty() and not options.quiet,
        **overrides,
    )
    if not options.quiet:
        print(report)
    else:
        for line in warning_lines(report.mapping):
            print(line, file=sys.stderr)


def _metadata(source: Checkpoint, mapping: Mapping | None, options: Namespace) -> Any:
    from ..conversion.metadata import own_values

    written = _pairs(options.set or [], "--set takes KEY=VALUE")
    if not written:
        return options.metadata and options.metadata == "all"
    carried = own_values(source, mapping) if options.metadata == "all" else {}
    return carried | {key: _plain_value(text) for key, text in written.items()}


def _plain_value(text: str) -> object:
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if isinstance(value, int | float | str) else text
