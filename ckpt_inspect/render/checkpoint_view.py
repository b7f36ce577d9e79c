"""A checkpoint in a notebook: what it is made of, its metadata and its tree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice

from ..tensor import Tensor
from .markup import COLOURS, bar, more, section, table, text, view
from .tree import Node, amount, composition, dtype_counts, tree
from .units import plural, size_text

ROWS = 2000  # of the whole tree, so that a saved notebook stays small
OPEN_ROWS = 20
METADATA_ROWS = 100


def checkpoint_html(
    checkpoint: Mapping[str, Tensor], label: str, origin: str, metadata: Mapping[str, object]
) -> str:
    totals = str(amount(checkpoint.values()))
    shares = [
        (f"{kind}: {plural(held.tensors, 'tensor')}, {size_text(held.nbytes)}", held.nbytes, colour)
        for (kind, held), colour in zip(composition(checkpoint).items(), COLOURS, strict=False)
    ]
    nodes = tree(checkpoint)
    piece = next((t.incomplete for t in checkpoint.values() if t.incomplete), "")
    branches = _branches(nodes, _open_levels(nodes), ROWS)
    return view(
        f"<div><b>{text(label, 'ci-name')}</b> ",
        f"{text(origin, 'ci-dim')}</div>",
        f'<div role="alert"><b>{text(piece)}</b></div>' * bool(piece),
        f"<div>{totals} {text(f'({dtype_counts(checkpoint)})', 'ci-dim')}</div>",
        bar(shares),
        _metadata(metadata),
        f'<div class="ci-scroll ci-tree">{branches}</div>',
    )


def _metadata(metadata: Mapping[str, object]) -> str:
    count = len(metadata)
    if not count:
        return ""
    shown = islice(metadata.items(), METADATA_ROWS)
    rows = [(text(key, "ci-name"), text(value)) for key, value in shown]
    grid = table(("key", "value"), rows, count - METADATA_ROWS)
    return section(f"metadata ({count:,})", grid, opened=count <= 4)


def _open_levels(nodes: Sequence[Node]) -> int:
    """As many levels start open as fit on a screen."""
    depths = sorted(depth for node in nodes for depth, _ in node.walk())
    return depths[OPEN_ROWS] - 1 if len(depths) > OPEN_ROWS else len(depths)


def _branches(nodes: Sequence[Node], open_levels: int, budget: int) -> str:
    shown = nodes[:budget]
    sizes = [sum(1 for _ in node.walk()) - 1 for node in shown]
    share = min(1.0, (budget - len(shown)) / max(sum(sizes), 1))
    rows = []
    for node, size in zip(shown, sizes, strict=True):
        name = text(node.label, "ci-name")
        if node.form:
            form = f"{node.contents}, {size_text(node.amount.nbytes)}"
            rows.append(f'<div class="ci-leaf">{name}{text(form, "ci-dim")}</div>')
        else:
            inside = _branches(node.children, open_levels - 1, int(size * share))
            title, body = (
                name + text(node.amount, "ci-dim"),
                f'<div class="ci-branch">{inside}</div>',
            )
            rows.append(section(title, body, opened=open_levels > 0))
    return "".join(rows) + more(len(nodes) - len(shown))
