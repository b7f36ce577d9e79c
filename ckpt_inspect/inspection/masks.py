"""Tell the -inf of an attention mask from that of a run that has blown up."""

from __future__ import annotations

from ..naming.parts import classify
from ..tensor import Tensor
from .statistics import Summary


def has_only_negative_inf(summary: Summary) -> bool:
    return not summary.nan and 0 < summary.negative_inf == summary.inf


def is_mask(tensor: Tensor, summary: Summary) -> bool:
    """It is named as a mask, is zero wherever it is not -inf, or has a causal mask's share."""
    if not has_only_negative_inf(summary):
        return False
    if classify({tensor.name: tensor})[tensor.name].kind == "mask":
        return True
    if tensor.name.endswith(("weight", "kernel")):
        return False
    rows, columns = (1, 1, *tensor.shape)[-2:]
    is_triangle = rows == columns > 2 and summary.inf * 2 * rows == tensor.size * (rows - 1)
    return is_triangle or 0 < summary.zeros == summary.finite
