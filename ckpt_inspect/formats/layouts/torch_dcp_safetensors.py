"""The safetensors flavour of torch.distributed.checkpoint, with the offsets in each header."""

from __future__ import annotations

import re

from ...checkpoint import Checkpoint
from ...dtypes import Shape
from ...pieces import Piece, assembled
from ...storage import damaged
from .. import limits, registry
from ..input_folder import InputFolder

_SHARD = re.compile(r"shard-([0-9]{1,9})-(model-[0-9]+-of-[0-9]+\.safetensors)")
_OFFSETS = "DCP_SHARDING_INFO"


def recognises(folder: InputFolder) -> bool:
    return bool(folder.matching(_SHARD))


def piece(folder: InputFolder, name: str, opened: Checkpoint) -> str | None:
    if _OFFSETS not in opened.metadata:
        return None
    if not _SHARD.fullmatch(name) and not any(map(any, _offsets(opened).values())):
        return None  # one process wrote whole tensors
    return (
        f"{name} holds one rank's pieces of a torch distributed checkpoint. "
        f"Open the folder {folder.label}."
    )


def read(folder: InputFolder) -> Checkpoint:
    shards = folder.matching(_SHARD)
    limits.SHARDS.check(len(shards), folder.label)
    ranks = {int(shard[1]) for shard in shards}
    missing = next((rank for rank in range(1, max(ranks)) if rank not in ranks), None)
    if missing and not folder.options.partial:  # a rank with nothing to save writes no file
        raise folder.lacks(f"shard-{missing:05}-{shards[0][2]}")
    pieces: dict[str, list[Piece]] = {}
    for shard in shards:
        opened = registry.read(folder.file(shard[0]))
        if _OFFSETS not in opened.metadata:
            raise damaged(opened.label, f"its header lacks {_OFFSETS}")
        offsets = _offsets(opened)
        for name, tensor in opened.items():
            pieces.setdefault(name, []).append(Piece(tensor, offsets[name], shard[0]))
    tensors = (assembled(name, _extent(held), held, folder.label) for name, held in pieces.items())
    whole = folder.checkpoint(tensors, "torch distributed safetensors", "torch")
    if folder.options.like is not None and _falls_short(whole, folder.options.like):
        raise folder.lacks(f"shard-{max(ranks) + 1:05}-{shards[0][2]}")
    return whole


def _offsets(opened: Checkpoint) -> dict[str, Shape]:
    places = limits.bounded_json(opened.metadata[_OFFSETS], f"the offsets in {opened.label}")
    return {name: tuple(map(int.__index__, p["saved_offsets"])) for name, p in places.items()}


def _extent(pieces: list[Piece]) -> Shape:
    """No file gives the whole shape, so it is taken to end where the last piece does."""
    held = [piece for piece in pieces if piece.tensor.size] or pieces[:1]
    ends = (map(sum, zip(piece.offset, piece.shape, strict=True)) for piece in held)
    sizes = [max(along) for along in zip(*ends, strict=True)]
    return limits.checked_shape(sizes, pieces[0].tensor.name, pieces[0].file)


def _falls_short(whole: Checkpoint, target: Checkpoint) -> bool:
    """Whether most matrices are too short along one axis, as when the last rank is lost."""
    shapes = [(t.shape, target[name].shape) for name, t in whole.items() if name in target]
    matrices = [(have, want) for have, want in shapes if len(have) == len(want) > 1]
    lacking = [[b - a for a, b in zip(*pair, strict=True) if a != b] for pair in matrices]
    return 2 * sum(len(lack) == 1 and lack[0] > 0 for lack in lacking) > len(matrices)
