"""Source and target side by side, block by block, joined by lines. The workbench draws it too."""

from __future__ import annotations

import html
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ..entries import Contents
from .blocks import Block, Blocks
from .units import plural, shortened

MOST_LINES = 500
ROW_PIXELS = 20
_GOOD, _WARN, _BAD = "var(--ci-good,#009e73)", "var(--ci-warn,#c98600)", "var(--ci-bad,#d55e00)"
# Worst first. The sign and the dashes say it without colour.
_LOOKS = {
    "diverges here": ("✕", _BAD, "none"),
    "differs": ("≠", _WARN, "5 3"),
    "unmapped": ("✕", _BAD, "none"),
    "review": ("?", _WARN, "5 3"),
    "not shown by the run": ("○", "#999", "2 3"),
    "its layer agrees": ("=", _GOOD, "none"),
    "agrees": ("✓", _GOOD, "none"),
    "sure": ("✓", _GOOD, "none"),
    "confirmed": ("✓✓", "var(--ci-accent,#0072b2)", "none"),
    "keep": ("○", "#999", "none"),
    "unused": ("", "#999", "none"),
    "used": ("", "#0000", "none"),
}
_RANKS = {state: rank for rank, state in enumerate(_LOOKS)}
_STYLE = """
.ci-map{display:grid;grid-template-columns:minmax(0,5fr) minmax(40px,4fr) minmax(0,5fr);
max-width:960px;margin:0 auto;font-size:12px}
.ci-view .ci-map{margin:0}
.ci-map>b{padding:2px 0;opacity:.72}
.ci-map svg{width:100%;display:block;fill:none}
.ci-map path{vector-effect:non-scaling-stroke;cursor:pointer}
.ci-map path:hover{stroke-width:5}
.ci-map .ci-side{display:flex;flex-direction:column;justify-content:space-around}
.ci-map .ci-block{display:flex;align-items:center;gap:6px;box-sizing:border-box;height:18px;
padding:0 6px;border:0;border-radius:3px;background:#8882;color:inherit;font:inherit;
text-decoration:none;cursor:pointer;white-space:nowrap}
.ci-map .ci-block:hover{background:#8885}
.ci-map .ci-block:target{outline:2px solid #0072b2;scroll-margin:40vh}
.ci-map .ci-block>span{flex:1;min-width:0;overflow:hidden;text-overflow:ellipsis;direction:rtl;
text-align:left;font-family:ui-monospace,Menlo,Consolas,monospace}
.ci-map .ci-block>b{flex:none;width:16px;letter-spacing:-.25em;text-align:left}
.ci-map .ci-block>small{opacity:.72;font-size:11px}
.ci-map .ci-idle{background:none;outline:1px dashed #8888;outline-offset:-1px}
.ci-map .ci-shares{display:flex;flex:none;gap:1px;width:12%;height:6px}
.ci-map .ci-legend{grid-column:1/-1;padding-bottom:4px}
.ci-map .ci-legend span{margin-right:14px;white-space:nowrap}
""".replace("\n", "")

Outcome = tuple[str, float]  # what a run showed of a target, and the error of its layer's output


def overview_html(
    mapping: Contents,
    blocks: Blocks,
    run: Mapping[str, Outcome] | None = None,
    *,
    tag: str = "a",
) -> str:
    """Coloured by status, or by `run`. Each block is a `tag` that has a `data-pick`."""
    states = {e.target: run[e.target][0] if run else e.status for e in mapping.entries}
    links, unused = blocks.links(mapping), mapping.unused
    left = []
    for index, block in enumerate(blocks.sources):
        idle = sum(name in unused for name in block.names)
        shares = Counter(used=len(block.names) - idle, unused=idle)
        note = "unused" if idle == len(block.names) else f"{idle:,} unused" * bool(idle)
        left.append(_block(tag, f"s{index}", block, +shares, note))
    right = []
    for index, block in enumerate(blocks.targets):
        errors = [run[name][1] for name in block.names] if run else []
        known = [error for error in errors if not math.isnan(error)]
        shares = Counter(states[name] for name in block.names)
        right.append(_block(tag, f"t{index}", block, shares, f"{max(known):.1g}" if known else ""))
    height = ROW_PIXELS * max(len(left), len(right), 1)
    lines = _lines(blocks, links, states, height)
    return (
        f'<div class="ci-map"><style>{_STYLE}</style>{_legend(states.values(), len(links))}'
        f"<b>Source</b><b></b><b>Target{', with the largest error' * bool(run)}</b>"
        f'<div class="ci-side">{"".join(left)}</div>'
        f'<svg aria-hidden="true" height="{height}" viewBox="0 0 100 {height}" '
        f'preserveAspectRatio="none">{lines}</svg>'
        f'<div class="ci-side">{"".join(right)}</div></div>'
    )


def _escaped(text: str) -> str:
    return html.escape(shortened(text, 200))


def _worst_first(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: _RANKS[item[0]])


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in _worst_first(counts))


def _legend(states: Iterable[str], links: int) -> str:
    keys = [
        f'<span><b style="color:{_LOOKS[state][1]}">{_LOOKS[state][0]}</b> {state} {count:,}</span>'
        for state, count in _worst_first(Counter(states))
    ]
    if links > MOST_LINES:
        keys.append(f"<span>The {MOST_LINES} worst of {links:,} lines are drawn.</span>")
    return f'<div class="ci-legend">{" ".join(keys)}</div>'


def _block(tag: str, key: str, block: Block, shares: Counter[str], note: str) -> str:
    ranked = _worst_first(shares)
    sign, colour, _ = _LOOKS[ranked[0][0]]
    label, is_target = _escaped(block.label), key.startswith("t")
    stripes = "".join(
        f'<i style="flex:{count} 0 3px;background:{_LOOKS[state][1]}"></i>'
        for state, count in ranked
    )
    action = f'id="ci-{key}" href="#ci-{key}"' if tag == "a" else 'type="button"'
    return (
        f'<{tag} {action} class="ci-block{" ci-idle" * (note == "unused")}" data-pick="{key}" '
        f'title="{label}: {plural(len(block.names), "tensor")}; {_tally(shares)}">'
        + f'<b style="color:{colour}">{sign}</b>' * is_target
        + f'<span><bdi dir="ltr">{label}</bdi></span><small>{note}</small>'
        + f'<i class="ci-shares">{stripes}</i>' * is_target
        + f"</{tag}>"
    )


def _lines(
    blocks: Blocks,
    links: Mapping[tuple[int, int], Sequence[str]],
    states: Mapping[str, str],
    height: int,
) -> str:
    """A line has the colour of its worst target, and is wider for a larger share of its block."""
    drawn = []
    for (source, target), names in links.items():
        counts = Counter(states[name] for name in names)
        worst = min(counts, key=_RANKS.__getitem__)
        _, colour, dashes = _LOOKS[worst]
        left, right = blocks.sources[source], blocks.targets[target]
        start = (source + 0.5) * height / len(blocks.sources)
        end = (target + 0.5) * height / len(blocks.targets)
        path = (
            f'<path data-pick="s{source} t{target}" d="M0 {start:.0f}C50 {start:.0f} 50 {end:.0f} '
            f'100 {end:.0f}" style="stroke:{colour}" stroke-dasharray="{dashes}" '
            f'stroke-width="{1 + 2 * len(names) / len(right.names):.1f}"><title>'
            f"{_escaped(left.label)} → {_escaped(right.label)}: {_tally(counts)}</title></path>"
        )
        drawn.append((_RANKS[worst], -len(names), path))
    return "".join(path for *_, path in reversed(sorted(drawn)[:MOST_LINES]))
