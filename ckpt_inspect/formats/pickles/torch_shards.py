"""A pickled DTensor or ShardedTensor, which holds only what one rank had of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...dtypes import Shape, dtype_name
from ...storage import RawBytes
from ...tensor import Tensor
from ..regions import InMemory
from .machine import Call
from .objects import attributes

CLASSES = (".DTensor", ".ShardedTensor")


def local_part(
    name: str, args: Any, shape: Shape, tensor_of: Callable[[str, Any], Tensor]
) -> Tensor | dict[str, Tensor]:
    """`args` are those of `_rebuild_from_type_v2`, and `shape` is that of the whole tensor."""
    kind, state = args[1].path.rpartition(".")[2], args[3]
    if kind == "DTensor":
        fields = attributes(Call(None, (), state))
        parts = [fields["_local_tensor"]]
        is_summand = any("Partial" in p.path for p in attributes(fields["_spec"])["placements"])
    else:
        parts, is_summand = [attributes(shard)["tensor"] for shard in state[0]], False
    advice = (
        f"{name!r} is one rank's {'summand' if is_summand else 'shard'} of a {kind} of "
        f"{list(shape)}. Open a folder that torch.distributed.checkpoint saved, or join every "
        "rank's file with ci.combine."
    )
    if not parts:
        nothing = RawBytes(InMemory(b"", name), ())
        return Tensor(name, (0, *shape[1:]), dtype_name(args[2][1].path), nothing, (), advice)
    if len(parts) > 1:
        shards = {str(i): tensor_of(f"{name}.{i}", part) for i, part in enumerate(parts)}
        return {key: replace(shard, incomplete=advice) for key, shard in shards.items()}
    local = tensor_of(name, parts[0])
    return local if local.shape == shape and not is_summand else replace(local, incomplete=advice)
