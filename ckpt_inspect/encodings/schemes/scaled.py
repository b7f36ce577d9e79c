"""Float8 or int8 codes, one to a value, with a scale for the tensor, row, group or block."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress

from ...description import Description
from ...dtypes import NAMES, is_float
from ...ops.kinds.dequantize import WHOLE_AXIS, block_text
from ..blocks import Blocking, Blocks, stated_blocks
from ..encoded import Encoded, Stage
from ..quantisation import (
    Settings,
    Steps,
    Tensors,
    is_asymmetric,
    lacking,
    layer_of,
    refusal,
    settings_of,
    shown,
    unsupported,
)

STAGE: Stage = "quantised"
ORDER = 2  # after the schemes that pack several codes into such a byte
CODES = frozenset(n for n in NAMES if n.startswith("float8_e") or n.endswith(("int8", "int4"))) - {
    "float8_e8m0fnu"
}
_AFTER_THE_NAME = ("_scale_inv", "_scale", ".scale", "_scaler")
_IN_THE_LAYER = ("scale", "scales", "scale_weight")
_BY_ROWS = ("_scaler", "scales", "._scale", "_weight_scale")  # Gemma, gpt-fast, quanto, torchao
_ROW_METHODS = ("fbgemm_fp8", "modelopt", "quark", "compressed-tensors")
_UNPACKED_TORCHAO = ("Float8Tensor", "Int8Tensor", "IntxUnpackedToInt8Tensor")


def find(tensors: Tensors, description: Description) -> Iterator[Encoded]:
    keys = [key for key, tensor in tensors.items() if tensor.dtype in CODES]
    if not keys:
        return
    settings, found = settings_of(description), dict(_parts(key, tensors) for key in keys)
    scaled = {name: parts for name, parts in found.items() if "scale" in parts}
    pairs = ((tensors[p["codes"]].shape, tensors[p["scale"]].shape) for p in scaled.values())
    blocks, unknown = Blocks(pairs, stated_blocks(settings)), _unknown_parts(scaled, tensors)
    usual = _usual_scale(scaled, settings)
    for name, parts in found.items():
        codes = tensors[parts["codes"]]
        if name not in scaled:
            if name.endswith("weight") and len(codes.shape) > 1 and (scaled or settings.method):
                yield lacking(name, codes.dtype, parts, layer_of(name) + usual)
        elif name in unknown:
            yield unsupported(name, f"{codes.dtype} with {unknown[name]!r}", parts)
        elif kind := _packed_kind(name, parts, tensors, description):
            yield unsupported(name, kind, parts)
        else:
            yield _weight(name, parts, tensors, blocks, settings)


def _parts(key: str, tensors: Tensors) -> tuple[str, dict[str, str]]:
    """The weight's plain name, and its parts."""
    layer = layer_of(key)
    if key.endswith("._data"):  # quanto
        name, stem, scales = layer[:-1], layer, [layer + "_scale"]
    elif key.endswith("_qdata"):  # torchao
        stem = key.removesuffix("_qdata")
        name, scales = layer + stem[len(layer) :].removeprefix("_"), [stem + "_scale"]
    else:
        name, stem, scales = key, key, [key + end for end in _AFTER_THE_NAME]
        scales += [layer + leaf for leaf in _IN_THE_LAYER if key == layer + "weight"]
    for scale in scales:
        if scale in tensors:
            parts = {"codes": key, "scale": scale}
            for zeros in (f"{stem}_zero_point", scale.removesuffix("scale") + "zero_point"):
                if zeros in tensors:
                    parts["zeros"] = zeros
            return name, parts
    return name, {"codes": key}


def _usual_scale(scaled: dict[str, dict[str, str]], settings: Settings) -> str:
    """The name within a layer that a missing scale would have."""
    for name, parts in scaled.items():
        if name.endswith("weight"):
            return parts["scale"][len(layer_of(name)) :]
    if "weight_block_size" in settings.fields:
        return "weight_scale_inv"
    return "weight_scale"


def _unknown_parts(scaled: dict[str, dict[str, str]], tensors: Tensors) -> dict[str, str]:
    """For each weight that has one, a tensor named after it whose meaning is not known."""
    known = {key for parts in scaled.values() for key in parts.values()}
    unknown = {}
    for key in tensors:
        if key in known or key.endswith(("_amax", "_act_quant_scale")):
            continue
        before, weight, after = key.rpartition("weight")
        name = before.removesuffix("_") + weight
        if after.startswith(("_", ".")) and name in scaled:
            unknown[name] = key
        elif key.endswith(("zeros", "offset", "biases")) and layer_of(key) + "weight" in scaled:
            unknown[layer_of(key) + "weight"] = key
    return unknown


def _packed_kind(name: str, parts: dict[str, str], tensors: Tensors, about: Description) -> str:
    """The scheme's name, if these bytes hold something other than one code each."""
    if tensors[parts["codes"]].dtype == "uint8" and "zeros" not in parts:
        return "packed bytes without a zero point (BitNet, or 4-bit codes)"
    if parts["codes"].endswith("_qdata"):
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            if (kind := json.loads(about.header[name])["_type"]) not in _UNPACKED_TORCHAO:
                return f"torchao's {kind}"
    if "zeros" in parts and is_float(dtype := tensors[parts["zeros"]].dtype):
        is_code = dtype in CODES
        return "" if is_code else "codes with a float zero point"
    return ""


def _weight(
    name: str, parts: dict[str, str], tensors: Tensors, blocks: Blocks, settings: Settings
) -> Encoded:
    codes, scale = tensors[parts["codes"]], tensors[parts["scale"]]
    is_exponent = scale.dtype == "uint8"
    if not (is_float(scale.dtype) or is_exponent):
        block, note = Blocking(None, "scales are floats")
    elif _follows_outputs(codes.shape, scale.shape, settings):
        block, note = Blocking((1, WHOLE_AXIS, 1))
    else:
        by_rows = settings.method in _ROW_METHODS or parts["scale"].endswith(_BY_ROWS)
        block, note = blocks.of(codes.shape, scale.shape, by_rows)
    if block is None:
        problem = f"{shown(scale)} is no scale for {shown(codes)}: {note}."
        return refusal(name, codes.dtype, parts, problem)
    if "zeros" not in parts and not is_float(codes.dtype) and is_asymmetric(settings):
        return lacking(name, f"asymmetric {codes.dtype}", parts, f"{name}_zero_point")
    what = "an e8m0 scale" if is_exponent else "a scale"
    scheme = f"{codes.dtype} with {what}{' and zero' * ('zeros' in parts)} {block_text(block)}"
    steps = Steps(name, parts, tensors)
    return steps.dequantized(scheme, block, doubt=note, scales="e8m0" if is_exponent else None)


def _follows_outputs(shape: tuple[int, ...], grid: tuple[int, ...], settings: Settings) -> bool:
    """FBGEMM stacks experts as (expert, in, out), and some of their scales as (expert, out, 1)."""
    if len(shape) != 3 or grid != (shape[0], shape[2], 1):
        return False
    return shape[1] != shape[2] or settings.method == "fbgemm_fp8"
