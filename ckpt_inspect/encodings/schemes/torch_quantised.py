"""The layers of `torch.ao.nn.quantized`. The reader computes their values; this names them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...description import Description
from ...dtypes import is_float
from ..encoded import Encoded, Stage
from ..quantisation import Tensors

STAGE: Stage = "quantised"
_PACKED = re.compile(r"(|.*?\.)_packed_params\.(?:_packed_params\.([01])|_packed_weight)")


def find(tensors: Tensors, description: Description) -> Iterator[Encoded]:
    for key in [key for key in tensors if "_packed_params." in key]:
        if (match := _PACKED.fullmatch(key)) and is_float(tensors[key].dtype):
            layer, leaf = match[1], "bias" if match[2] == "1" else "weight"
            outputs = (layer + "scale", layer + "zero_point") if leaf == "weight" else ()
            unneeded = tuple(one for one in outputs if one in tensors)
            yield Encoded(layer + leaf, "torch's packed layer", {leaf: key}, unneeded=unneeded)
