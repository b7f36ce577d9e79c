"""Any other parametrization is refused: its function is code, and not in the file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...description import Description
from ...tensor import Tensor
from ..encoded import Encoded, Stage
from ..parametrized import SPECTRAL_NORM, WEIGHT_NORM, parametrized

STAGE: Stage = "reparametrised"


def find(tensors: Mapping[str, Tensor], description: Description) -> Iterator[Encoded]:
    for name, parts in parametrized(tensors).items():
        if set(parts) not in (set(WEIGHT_NORM), set(SPECTRAL_NORM)):
            problem = (
                f"{name!r} is a function of {', '.join(map(repr, parts.values()))}, and the file "
                "does not say which. Call torch.nn.utils.parametrize.remove_parametrizations on "
                "the layer, and save it again."
            )
            yield Encoded(name, "an unknown parametrization", parts, problem=problem)
