"""Join ranks' slices that say nothing of their places, by the shape that they must make."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..ops import OpError
from ..tensor import Tensor
from .assembling import concatenated
from .replicas import same_values

FUSED = re.compile(
    r"(?i)qkv|query_key_value|c_attn|in_proj|(?<![a-z])kv|key_value|gate_up|gate_hidden|w_pack"
    r"|w13|linear_fc1"
)


def are_copies(slices: Sequence[Tensor]) -> bool:
    """Tensors without values count as equal if their shapes and dtypes are."""
    first = slices[0]
    return all(
        (other.shape, other.dtype) == (first.shape, first.dtype)
        and (first.storage is None or other.storage is None or same_values(first, other))
        for other in slices[1:]
    )


def joined_like(slices: Sequence[Tensor], files: Sequence[str], whole: Tensor | None) -> Tensor:
    """Along the axis that `whole` shows. Without one, they must be equal. Raises an OpError."""
    first = slices[0]
    if whole is None or whole.shape == first.shape:
        if not are_copies(slices):
            raise OpError(f"{len(slices)} sources hold it, and their copies differ")
        return first
    sizes = enumerate(zip(first.shape, whole.shape, strict=False))
    axis = next((axis for axis, (have, want) in sizes if have != want), 0)
    tensor = concatenated(slices, files, axis)
    if tensor.shape != whole.shape:
        raise OpError(
            f"{len(slices)} of {list(first.shape)} do not make {list(whole.shape)}; "
            "is a rank missing?"
        )
    if FUSED.search(first.name):
        raise OpError(
            f"it looks fused. In `axes`, give it {axis} if a rank holds whole heads one after "
            f"another, or proportions such as ({axis}, [1, 1, 1]) if a rank holds blocks"
        )
    return tensor
