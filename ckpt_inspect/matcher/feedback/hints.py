"""Check and apply `rename`, `include` and `exclude`."""

from __future__ import annotations

import os
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...checkpoint import Checkpoint
from ...entries import Candidate, Doubt, Entry
from ...errors import PROBLEMS_SHOWN, CheckpointError, MappingError, nearest
from ...naming.families import split_leaf
from ...naming.patterns import Pattern, matching
from ...ops.fitting import plain_fits
from ...tables import records
from ...text import read_text
from .. import settings, vocabulary
from ..emit.entries import entry_for

Renames = Mapping[str, str] | str | os.PathLike[str]
Patterns = str | Collection[str]


def selected(source: Checkpoint, include: Patterns | None, exclude: Patterns | None) -> Checkpoint:
    if include is None and exclude is None:
        return source
    names = set(source) if include is None else _matched(source, include)
    names -= _matched(source, exclude or ())
    return source.with_tensors(tensor for tensor in source.values() if tensor.name in names)


def _matched(source: Checkpoint, patterns: Patterns) -> set[str]:
    names: set[str] = set()
    for text in [patterns] if isinstance(patterns, str) else patterns:
        found = matching(source, text) or [
            n for end in _endings(text) for n in matching(source, end)
        ]
        if not found:
            raise CheckpointError(
                f"No tensor of {source.label} matches {text!r}.{nearest(text, source)}"
            )
        names.update(found)
    return names


def _endings(prefix: str) -> list[str]:
    """A prefix covers whole parts of a name: `layer1` is not the start of `layer10`."""
    return [f"{prefix}*"] if prefix[-1:] in "./_" else [f"{prefix}.*", f"{prefix}/*"]


def aliases(source: Checkpoint, target: Checkpoint, rename: Renames | None) -> dict[str, str]:
    """The new name of each source tensor that a rule covers. The first rule to cover it wins."""
    if rename is None:
        return {}
    if isinstance(rename, Mapping):
        label, rules = "rename", [("", str(old), str(new)) for old, new in rename.items()]
    else:
        label, rules = str(rename), _read_table(Path(rename).expanduser())
    found: dict[str, str] = {}
    problems: list[str] = []
    for where, old, new in rules:
        renamed = {old: new} if old in source else _by_pattern(source, old, new)
        if not renamed or (old in source and new not in target):
            side, name, known = ("target", new, target) if renamed else ("source", old, source)
            hint = nearest(name, known) if len(problems) < PROBLEMS_SHOWN else ""
            problems.append(f"{where}the {side} has no {name!r}.{hint}")
        found.update({k: v for k, v in renamed.items() if k not in found})
    if problems:
        raise MappingError(f"{label} does not fit these checkpoints:", problems)
    return _with_their_layers(found, source)


def _with_their_layers(renamed: dict[str, str], source: Checkpoint) -> dict[str, str]:
    """Extend the renaming of a weight to the other tensors of its module."""
    split = {name: (*split_leaf(name), split_leaf(new)[0]) for name, new in renamed.items()}
    modules = {
        old: new for old, leaf, new in split.values() if old and leaf in vocabulary.MAIN_PARAMS
    }
    beside = ((name, *split_leaf(name)) for name in source if name not in renamed)
    return renamed | {name: modules[old] + leaf for name, old, leaf in beside if old in modules}


def overruled(
    entries: Iterable[Entry],
    aliases: Mapping[str, str],
    target: Checkpoint,
    settled: Container[str],
) -> Iterator[Entry]:
    """Entries that take a source which a renaming meant for another target."""
    for entry in entries if aliases else ():
        meant = [aliases[name] for name in entry.sources if aliases.get(name, "") in target]
        if meant and entry.target not in meant and entry.target not in settled:
            why = f"Your renaming gives its source to {meant[0]}, which it does not fit."
            yield entry.doubted(Doubt("conflict", why), first=True)


def check_forms(rename: Any, include: Any, exclude: Any, order: Any) -> None:
    path = (type(None), str, os.PathLike)
    problems = {
        "rename is a dict or the path of a CSV file": not isinstance(rename, (*path, Mapping)),
        "include and exclude are a pattern or a list of patterns": not all(
            given is None or _is_texts(given) for given in (include, exclude)
        ),
        "order is a list of source names and a list of target names": order is not None
        and not (
            isinstance(order, list | tuple)
            and len(order) == 2
            and all(_is_texts(side) and not isinstance(side, str) for side in order)
        ),
    }
    if wrong := [rule for rule, is_broken in problems.items() if is_broken]:
        raise CheckpointError(f"In propose, {'; '.join(wrong)}.")


def _is_texts(given: Any) -> bool:
    return isinstance(given, Collection) and all(isinstance(item, str) for item in given)


def _by_pattern(source: Checkpoint, old: str, new: str) -> dict[str, str]:
    ways = [(old, new), *((end, new + (end[len(old) :] if new else "*")) for end in _endings(old))]
    found = {}
    for before, after in ((Pattern(a), Pattern(b)) for a, b in ways):
        for name in source:
            if name not in found and (renamed := before.rewrite(name, after)):
                found[name] = renamed
    return found


def _read_table(path: Path) -> list[tuple[str, str, str]]:
    titles = vocabulary.SOURCE_COLUMNS | vocabulary.TARGET_COLUMNS
    rows = [
        (line, [cell.strip() for cell in cells])
        for line, cells in records(read_text(path), str(path), titles)
    ]
    columns = (0, 1)
    for index, (_, cells) in enumerate(rows[: settings.HEADER_ROWS]):
        heads = [cell.lower() for cell in cells]
        found = [
            [i for i, head in enumerate(heads) if head in known]
            for known in (vocabulary.SOURCE_COLUMNS, vocabulary.TARGET_COLUMNS)
        ]
        if all(found):
            columns, rows = (found[0][0], found[1][0]), rows[index + 1 :]
            break
    rules, problems = [], []
    for line, cells in rows:
        names = [cells[column] for column in columns if column < len(cells) and cells[column]]
        is_stripped = len(names) == 1 and len(cells) > max(columns) and cells[columns[0]]
        if is_stripped and names[0][-1] in "./_":  # a prefix; a whole name may lack its target
            rules.append((f"line {line}: ", names[0], ""))
        elif len(names) == 2:
            rules.append((f"line {line}: ", names[0], names[1]))
        elif any(cells):
            needs = "a source name and a target name, unless it strips a prefix as `module.,` does"
            problems.append(f"line {line}: a row needs {needs}.")
    if problems or not rules:
        raise MappingError(f"{path} is not a table of source and target names:", problems)
    return rules


def exact_entries(
    aliases: Mapping[str, str], source: Checkpoint, target: Checkpoint
) -> dict[str, Entry]:
    """Entries for renamings that name a target exactly. A paired layer's ops replace these."""
    found = {}
    for old, new in aliases.items():
        if new in target and (ways := plain_fits([source[old].shape], target[new].shape)):
            doubt = "Your renaming names it, but more than one layout fits." if ways[1:] else ""
            way = Candidate((old,), ways[0])
            found[new] = entry_for(
                target[new], way, "Your renaming names it.", Doubt("orientation", doubt)
            )
    return found
