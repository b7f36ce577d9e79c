"""Join the entries for each block of a scanned target into one for the stored tensor."""

from __future__ import annotations

from dataclasses import replace

from ...entries import Derived, Entry
from ...ops import Op
from ..layer import Side


def stack_blocks(entries: dict[str, Entry], target: Side, derived: dict[str, Derived]) -> None:
    """Blocks that need different ops, or several sources each, become derived tensors."""
    for name, names in target.stacks.items():
        blocks = [entries.pop(block) for block in names]
        worst = max(blocks, key=lambda block: (not block.is_filled, block.status == "review"))
        entry = replace(worst, target=name, shape=(len(blocks), *worst.shape))
        if not worst.is_filled:
            entries.setdefault(name, entry)
            continue
        sources, ops = tuple(s for block in blocks for s in block.sources), worst.ops
        if any(len(block.sources) != 1 or block.ops != ops for block in blocks):
            derived |= {b.target: Derived(b.target, b.sources, b.ops) for b in blocks}
            sources, ops = tuple(names), ()
        entry = replace(entry, sources=sources, ops=(*ops, Op("stack", axis=0)))
        entries.setdefault(name, entry.noted(f"The target stacks {len(blocks)} blocks."))
