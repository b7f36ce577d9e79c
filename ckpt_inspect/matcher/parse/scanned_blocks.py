"""Unstack the blocks of a scanned model, which holds them along each tensor's first axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..layer import Layer, Side
from ..words import Path


def unroll_scanned(target: Side, source: Side) -> None:
    """Where only one side is scanned. A target's blocks become tensors of their own, for now."""
    ours, theirs = _scanned_blocks(target.layers), _scanned_blocks(source.layers)
    if theirs and not ours:
        source.layers = list(_unrolled(source.layers, theirs))
    elif ours and not theirs:
        target.layers = list(_unrolled(target.layers, ours))
        blocks = []
        for layer in target.layers:
            for param, tensor in layer.tensors.items() if layer.block is not None else ():
                layer.tensors[param] = block = replace(tensor, name=f"{tensor.name}:{layer.block}")
                target.stacks.setdefault(tensor.name, []).append(block.name)
                target.parts[block.name] = target.parts[tensor.name]
                blocks.append(block)
        rest = (t for t in target.checkpoint.values() if t.name not in target.stacks)
        target.checkpoint = target.checkpoint.with_tensors([*rest, *blocks])


def _scanned_blocks(layers: Sequence[Layer]) -> dict[Path, int]:
    """The outermost scanned modules, with their number of blocks. A norm of two axes shows one."""
    found: dict[Path, int] = {}
    for norm in layers:
        shape = norm.main.shape
        if len(shape) != 2 or shape[0] < 2 or "norm" not in norm.own_concepts:
            continue
        for depth in range(len(norm.path)):
            module = norm.path[:depth]
            if module in found:
                break
            inside = [t for x in layers if x.path[:depth] == module for t in x.tensors.values()]
            is_stacked = all(t.shape[:1] == shape[:1] and t.shape[1:] for t in inside)
            if is_stacked and any(len(tensor.shape) > 2 for tensor in inside):
                found[module] = shape[0]
                break
        else:
            return {}
    return found


def _unrolled(layers: Sequence[Layer], blocks: dict[Path, int]) -> Iterator[Layer]:
    """A layer for each block, with the shapes of one block."""
    done = set()
    for layer in layers:
        module = next((path for path in blocks if layer.path[: len(path)] == path), None)
        if module is None:
            yield layer
        elif module not in done:
            done.add(module)
            members = [other for other in layers if other.path[: len(module)] == module]
            yield from (
                _of_block(x, len(module), i) for i in range(blocks[module]) for x in members
            )


def _of_block(layer: Layer, depth: int, block: int) -> Layer:
    tensors = {param: replace(t, shape=t.shape[1:]) for param, t in layer.tensors.items()}
    path = (*layer.path[:depth], str(block), *layer.path[depth:])
    return replace(layer, path=path, tensors=tensors, block=block)
