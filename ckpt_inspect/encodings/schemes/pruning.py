"""`torch.nn.utils.prune` keeps `X_orig` and `X_mask` in place of `X`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...description import Description
from ...entries import Derived
from ...ops import Op
from ...tensor import Tensor
from ..encoded import Encoded, Stage

STAGE: Stage = "reparametrised"
SCHEME = "pruning"


def find(tensors: Mapping[str, Tensor], description: Description) -> Iterator[Encoded]:
    for key in [key for key in tensors if key.endswith("_orig")]:
        name = key.removesuffix("_orig")
        if (mask := f"{name}_mask") in tensors:
            sources = (tensors[key].name, tensors[mask].name)
            step = Derived(f"{name}:pruned", sources, (Op("multiply"),))
            parts = {"original": key, "mask": mask}
            yield Encoded(name, SCHEME, parts, (step,), "original * mask")
        elif name.rpartition(".")[2] == "weight" and not (
            name in tensors or f"{name}_u" in tensors or f"{name}_v" in tensors
        ):
            problem = f"{key!r} lacks {mask!r} (pruning) or {name + '_u'!r} (spectral norm)."
            yield Encoded(name, SCHEME, {"original": key}, problem=problem)
