"""A mapping as a static table: what needs a person first, repeated layers folded."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from ..entries import OPEN_STATUSES, Contents, Derived, Entry
from ..naming.families import families, family_of, folded, split_indices
from ..ops import describe
from .blocks import Blocks
from .markup import COLOURS, bar, section, table, text, view
from .overview import overview_html
from .units import plural, printable, shape_text

ROWS = 200
_LOOKS = {  # in the order shown; the sign says it without colour
    "unmapped": ("✕", COLOURS[3]),
    "review": ("?", COLOURS[1]),
    "confirmed": ("✓✓", COLOURS[0]),
    "sure": ("✓", COLOURS[2]),
    "keep": ("○", COLOURS[4]),
}
_HEADINGS = ("status", "target", "source", "ops", "why")


def mapping_html(mapping: Contents, limit: int | None = ROWS) -> str:
    """`limit` is the most rows that each table shows. Without one, an overview comes first."""
    blocks = Blocks(mapping) if limit is None else None
    groups = _folded(mapping)
    waiting = [group for group in groups if group[0].status in OPEN_STATUSES]
    settled = [group for group in groups if group[0].status not in OPEN_STATUSES]
    return view(
        warnings_html(mapping),
        f"<div>{_headline(mapping)}</div>",
        bar(
            (f"{n:,} {status}", n, _LOOKS[status][1]) for status, n in mapping.counts().items() if n
        ),
        _overview(mapping, blocks) if blocks else "",
        _entries("Needs a person", waiting, mapping, limit, blocks, opened=True),
        _entries("Settled", settled, mapping, limit, blocks, opened=not waiting or limit is None),
        _derived(mapping, limit),
        _unused(mapping, limit),
    )


def warning_lines(mapping: Contents) -> list[str]:
    """What every summary in plain text starts with."""
    return [f"Warning: {printable(warning)}" for warning in mapping.warnings]


def warnings_html(mapping: Contents) -> str:
    return "".join(f'<div class="ci-warning">⚠ {text(line)}</div>' for line in mapping.warnings)


def _overview(mapping: Contents, blocks: Blocks) -> str:
    """A block is a link to itself, and a style rule then hides the rows of the other blocks."""
    rules = "".join(
        f".ci-view:has(#ci-{key}:target) .ci-entries tbody tr:not(:has(.ci-{key})){{display:none}}"
        for key in blocks.keys
    )
    hint = '<div class="ci-dim">Click a block to list only its rows. <a href="#">List all</a></div>'
    return section(
        "Overview", f"<style>{rules}</style>{overview_html(mapping, blocks)}{hint}", opened=True
    )


def _headline(mapping: Contents) -> str:
    total = sum(entry.size for entry in mapping.entries)
    filled = sum(entry.size for entry in mapping.entries if entry.is_filled)
    share = f"{filled * 1000 // total / 10:g}%" if total else "none"  # rounded down: 100% is all
    sides = text(f"{mapping.source_framework} to {mapping.target_framework}", "ci-dim")
    return f"<b>Mapping of {plural(len(mapping), 'tensor')}</b>, {share} of values filled {sides}"


def _folded(mapping: Contents) -> list[list[Entry]]:
    """Siblings that are made in the same way. One with a crossed index keeps its own row."""
    groups: dict[object, list[Entry]] = {}
    for entry in mapping.entries:
        family, indices = split_indices(entry.target)
        sources = tuple(
            (family_of(name), _shifts(split_indices(name)[1], indices), _form(mapping, name))
            for name in entry.sources
        )
        key: tuple[object, ...] = (
            family,
            entry.shape,
            entry.dtype,
            entry.status,
            entry.ops,
            sources,
        )
        key += (derivation_form(mapping, entry),)
        groups.setdefault(key, []).append(entry)
    return [sorted(group, key=lambda e: split_indices(e.target)[1]) for group in groups.values()]


def derivation_form(mapping: Contents, entry: Entry) -> Hashable:
    """Equal for entries whose derived sources are computed alike, each from its own block."""
    return tuple(map(_step_form, mapping.derivation(entry.sources)))


def _step_form(derived: Derived) -> Hashable:
    indices = split_indices(derived.name)[1]
    sources = ((family_of(s), _shifts(split_indices(s)[1], indices)) for s in derived.sources)
    return derived.ops, *sources


def formulas(mapping: Contents, sources: Sequence[str]) -> list[str]:
    """How these sources are derived, the last step first."""
    return [str(one) for one in mapping.derivation(sources)]


def _shifts(source: Sequence[int], target: Sequence[int]) -> tuple[int, ...]:
    return tuple(there - here for there, here in zip(source, target, strict=False))


def _form(mapping: Contents, source: str) -> str:
    tensor = mapping.source_tensors.get(source)
    return f"{shape_text(tensor.shape)} {tensor.dtype}" if tensor else ""


def _named(names: Sequence[str], form: str, in_order: bool = False) -> str:
    label = folded(names, in_order=in_order)
    return f"<div>{text(label, 'ci-name')}</div>{text(form, 'ci-dim ci-whole')}"


def _entries(
    title: str,
    groups: list[list[Entry]],
    mapping: Contents,
    limit: int | None,
    blocks: Blocks | None,
    *,
    opened: bool,
) -> str:
    if not groups:
        return ""
    rows = [_row(group, mapping, blocks) for group in groups[:limit]]
    grid = table(_HEADINGS, rows, len(groups) - len(rows))
    return section(
        f"{title} ({sum(map(len, groups)):,})",
        f'<div class="ci-entries">{grid}</div>',
        opened=opened,
    )


def _row(group: list[Entry], mapping: Contents, blocks: Blocks | None) -> Sequence[str]:
    entry = group[0]
    sign, colour = _LOOKS[entry.status]
    times = f", {len(group):,} times" if len(group) > 1 else ""
    columns: Iterable[Sequence[str]] = zip(*(e.sources for e in group), strict=True)
    # The sources of one join fold too, if they are siblings: the experts of a layer.
    joined: dict[object, list[str]] = {}
    for names in columns:
        joined.setdefault((family_of(names[0]), _form(mapping, names[0])), []).extend(names)
    keys = "".join(f" ci-{key}" for key in blocks.keys_of(mapping, group)) if blocks else ""
    return (
        f'<span class="ci-whole{keys}"><b style="color:{colour}">{sign}</b> {entry.status}</span>',
        _named([e.target for e in group], f"{shape_text(entry.shape)} {entry.dtype}{times}"),
        "".join(_named(names, _form(mapping, names[0]), True) for names in joined.values()),
        text(describe(entry.ops)),
        text(entry.why),
    )


def _derived(mapping: Contents, limit: int | None) -> str:
    alike: dict[Hashable, list[Derived]] = {}
    for name, one in mapping.derived.items():
        key = family_of(name), _form(mapping, name), _step_form(one)
        alike.setdefault(key, []).append(one)
    if not alike:
        return ""
    rows = [
        (
            _named([one.name for one in group], _form(mapping, group[0].name)),
            "".join(
                _named(names, _form(mapping, names[0]))
                for names in zip(*(one.sources for one in group), strict=True)
            ),
            text(describe(group[0].ops)),
        )
        for group in list(alike.values())[:limit]
    ]
    grid = table(("derived", "from", "by"), rows, len(alike) - len(rows))
    return section(f"Derived tensors ({len(mapping.derived):,})", grid, opened=limit is None)


def _unused(mapping: Contents, limit: int | None) -> str:
    reasons: dict[str, list[str]] = {}
    for name, why in mapping.unused.items():
        reasons.setdefault(why, []).append(name)
    groups = [(why, group) for why, names in reasons.items() for group in families(names).values()]
    if not groups:
        return ""
    rows = [(text(folded(group), "ci-name"), text(why)) for why, group in groups[:limit]]
    grid = table(("source", "why"), rows, len(groups) - len(rows))
    count = sum(map(len, reasons.values()))
    return section(f"Unused sources ({count:,})", grid, opened=limit is None)
