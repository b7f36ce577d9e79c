"""compressed-tensors' integers of 1 to 8 bits, packed along the inputs into `weight_packed`."""

from __future__ import annotations

from collections.abc import Iterator

from ...description import Description
from ...dtypes import Shape
from ...ops.kinds.dequantize import block_text, grid_of
from ...tensor import Tensor
from ..blocks import Blocking, Blocks, stated_blocks
from ..encoded import Encoded, Stage
from ..quantisation import (
    Settings,
    Steps,
    Tensors,
    first_values,
    is_asymmetric,
    lacking,
    misfit,
    op,
    present,
    settings_of,
    weight_settings,
)

STAGE: Stage = "quantised"
_BITS = (4, 8, 2, 3, 6, 5, 7, 1)  # the usual ones first
_ENDS = {"scale": "_scale", "zeros": "_zero_point", "groups": "_g_idx", "shape": "_shape"}


def find(tensors: Tensors, description: Description) -> Iterator[Encoded]:
    keys = [k for k, t in tensors.items() if t.dtype == "int32" and k.endswith("_packed")]
    if not keys:
        return
    settings = settings_of(description)
    stated = [b for b in _BITS if any(w.get("num_bits") == b for w in weight_settings(settings))]
    blocks = Blocks((), stated_blocks(settings))
    for key in keys:
        name = key.removesuffix("_packed")
        parts = present(tensors, codes=key, **{role: name + end for role, end in _ENDS.items()})
        if "scale" in parts:
            yield _weight(name, parts, tensors, stated, blocks, settings)
        elif name.endswith("weight"):
            yield lacking(name, "packed", parts, f"{name}_scale")


def _weight(
    name: str,
    parts: dict[str, str],
    tensors: Tensors,
    stated: list[int],
    blocks: Blocks,
    settings: Settings,
) -> Encoded:
    if "zeros" not in parts and is_asymmetric(settings):
        return lacking(name, "asymmetric", parts, f"{name}_zero_point")
    unneeded = (parts.pop("groups"),) if _is_unset(tensors.get(parts.get("groups", ""))) else ()
    if not unneeded and "groups" not in parts and _is_act_order(settings):
        return lacking(name, "act-order", parts, f"{name}_g_idx")
    given = {role: tensors[key] for role, key in parts.items()}
    if not (ways := list(_ways(given, stated or list(_BITS), blocks))):
        return misfit(name, _configured(stated, settings), parts, tensors)
    bits, shape, (block, doubt) = ways[0]
    assert block is not None
    if len(ways) > 1:
        doubt = f"Nothing gives the width of these packed codes; {bits} bits is a guess."
    steps, zeros = Steps(name, parts, tensors), given.get("zeros")
    steps.change("codes", op("unpack", bits=bits, word=32, axis=len(shape) - 1, length=shape[-1]))
    scheme = f"packed int{bits} with a scale{' and zero' * bool(zeros)} {block_text(block)}"
    middle = 2 ** (bits - 1)  # added to all that is packed, so a packed zero point cancels it
    if is_packed := zeros is not None and zeros.dtype == "int32":
        axis, rows = len(shape) - 2, grid_of(shape, block)[-2]
        steps.change("zeros", op("unpack", bits=bits, word=32, axis=axis, length=rows))
    return steps.dequantized(
        scheme
        + ", zeros unpacked" * (bool(zeros) and not is_packed)
        + ", with g_idx" * ("groups" in parts),
        block,
        doubt=doubt,
        unneeded=unneeded,
        zero=None if is_packed else middle,
        axis=len(shape) - 1 if "groups" in parts else None,
    )


def _ways(
    given: dict[str, Tensor], widths: list[int], blocks: Blocks
) -> Iterator[tuple[int, Shape, Blocking]]:
    """The bits, shapes and blocks that fit all the parts."""
    codes, zeros = given["codes"].shape, given.get("zeros")
    if len(codes) < 2:
        return
    stored = first_values(given["shape"], len(codes)) if "shape" in given else None
    known = None if stored is None else tuple(map(int, stored))
    if known is None and "groups" in given:
        known = (*codes[:-1], given["groups"].size)
    for bits in widths:
        shape = known or (*codes[:-1], codes[-1] * 32 // bits)
        if (*shape[:-1], -(-shape[-1] * bits // 32)) != codes:
            continue
        if (found := blocks.of(shape, given["scale"].shape, by_rows=True)).block is None:
            continue
        *lead, rows, groups = grid_of(shape, found.block)
        packed = (*lead, -(-rows * bits // 32), groups)
        if zeros is None or zeros.dtype != "int32" or zeros.shape == packed:
            yield bits, shape, found


def _is_unset(groups: Tensor | None) -> bool:
    """Without an order of its own, a layer can still have a `g_idx`, full of -1."""
    first = first_values(groups, 1) if groups else None
    return first is not None and first.tolist() == [-1]


def _is_act_order(settings: Settings) -> bool:
    orders = [weights.get("actorder") for weights in weight_settings(settings)]
    return bool(orders) and all(order in (True, "group", "dynamic") for order in orders)


def _configured(stated: list[int], settings: Settings) -> str:
    bits = " or ".join(f"int{width}" for width in stated) or "integers"
    scales = " or ".join(map(block_text, stated_blocks(settings)))
    return f"packed {bits}" + (f" with a scale {scales}" if scales else "")
