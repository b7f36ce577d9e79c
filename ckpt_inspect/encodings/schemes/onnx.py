"""ONNX's (codes - zero point) * scale. The graph ties the parts together, or else their names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ...description import ONNX_NODES, Description
from ...dtypes import Shape, is_float, is_integer
from ...ops.kinds.dequantize import WHOLE_AXIS, block_text
from ..blocks import Blocking, Blocks
from ..encoded import Encoded, Stage
from ..quantisation import TRANSPOSE, Steps, Tensors, lacking, misfit, op, present, unsupported

STAGE: Stage = "quantised"
_SUFFIX = re.compile(r"(_quantized|(_DQ)?_Q[248])$")
_ENDS = ("_quantized", "_Q2", "_Q4", "_Q8")


class _Operand(NamedTuple):
    """Places among a node's inputs, and the axis that a flat scale follows."""

    codes: int
    scale: int | None
    zeros: int
    axis: int = -1


_OPERANDS = {
    "DequantizeLinear": [_Operand(0, 1, 2, 1)],
    "QLinearConv": [_Operand(3, 4, 5, 0)],
    "QLinearConvTranspose": [_Operand(3, 4, 5, 1)],
    "QLinearMatMul": [_Operand(0, 1, 2, -2), _Operand(3, 4, 5)],
    "QLinearAdd": [_Operand(0, 1, 2), _Operand(3, 4, 5)],
    "QLinearMul": [_Operand(0, 1, 2), _Operand(3, 4, 5)],
    "QGemm": [_Operand(3, 4, 5)],
    "QAttention": [_Operand(1, 4, 7)],
    "ConvInteger": [_Operand(1, None, 3, 0)],
    "MatMulInteger": [_Operand(0, None, 2, -2), _Operand(1, None, 3)],
    "MatMulIntegerToFloat": [_Operand(1, 3, 5)],
    "DynamicQuantizeMatMul": [_Operand(1, 2, 3)],
    "DynamicQuantizeLSTM": [_Operand(1, 8, 9), _Operand(2, 10, 11)],
    "GatherBlockQuantized": [_Operand(0, 2, 3, 1)],
    "MatMulNBits": [_Operand(1, 2, 3)],
    "MatMulBnb4": [_Operand(1, 2, 3)],
}
_QDQ = ("QuantizeLinear", "DequantizeLinear")
_BIASES = {"QLinearConv": 8, "QLinearConvTranspose": 8, "QGemm": 6}  # scaled by inputs 1 and 4


class _Use(NamedTuple):
    parts: dict[str, str]
    kind: str = ""  # of the node, if there is a graph
    axis: int | None = None
    attributes: dict[str, int] = {}  # noqa: RUF012 (never changed)


def find(tensors: Tensors, description: Description) -> Iterator[Encoded]:
    nodes = description.known(ONNX_NODES).get("nodes", ())
    uses = {key: _Use(_named(key, tensors)) for key in tensors if _is_named(key, tensors)}
    uses |= {use.parts["codes"]: use for node in nodes for use in _uses(node, tensors)}
    if not uses:
        return
    shapes = [[tensors.get(u.parts.get(r, "")) for r in ("codes", "scale")] for u in uses.values()]
    blocks = Blocks((codes.shape, scale.shape) for codes, scale in shapes if codes and scale)
    unneeded = _activation_scales(nodes, uses, tensors)
    for use in uses.values():
        encoded = _weight(use, tensors, blocks)
        if unneeded and not encoded.problem:
            encoded, unneeded = replace(encoded, unneeded=unneeded), ()
        yield encoded


def _is_codes(dtype: str) -> bool:
    return is_integer(dtype) or dtype.startswith("float8")


def _is_named(key: str, tensors: Tensors) -> bool:
    return key.endswith(_ENDS) and _is_codes(tensors[key].dtype) and tensors[key].dtype != "bool"


def _named(key: str, tensors: Tensors) -> dict[str, str]:
    name = _SUFFIX.sub("", key)
    for stem, end in ((name, ""), (key, ""), (name, "s"), (f"{name}_DQ", "s")):
        if (scale := f"{stem}_scale{end}") in tensors:
            return present(tensors, codes=key, scale=scale, zeros=f"{stem}_zero_point{end}")
    return {"codes": key}


def _uses(node: dict[str, Any], tensors: Tensors) -> Iterator[_Use]:
    kind, attributes = node["kind"], node["attributes"]
    inputs = {place: key for place, key in enumerate(node["inputs"]) if key}
    for operand in _OPERANDS.get(kind, ()):
        if (key := inputs.get(operand.codes, "")) not in tensors or not _is_codes(
            tensors[key].dtype
        ):
            continue
        places = {"scale": operand.scale, "zeros": operand.zeros}
        places |= {"groups": 4} if kind == "MatMulNBits" else {}
        parts = {role: inputs[place] for role, place in places.items() if place in inputs}
        named = _named(key, tensors) if operand.scale is None else {"codes": key}
        axis = 0 if attributes.get("transB") else operand.axis
        axis = attributes.get("axis", attributes.get("quantize_axis", axis))
        yield _Use(named | parts, kind, axis, attributes)
    if kind in _BIASES and (key := inputs.get(_BIASES[kind], "")) in tensors:
        yield _Use({"codes": key, "scale": inputs[4], "input_scale": inputs[1]}, kind, 0)


def _activation_scales(nodes: Any, uses: dict[str, _Use], tensors: Tensors) -> tuple[str, ...]:
    keys = [key for node in nodes if node["kind"] in _QDQ for key in node["inputs"][1:]]
    for key in tensors:
        if key.endswith("_zero_point"):
            keys += [key, key.removesuffix("zero_point") + "scale"]
    used = {key for use in uses.values() for key in use.parts.values()}
    scalars = (key for key in keys if key in tensors and tensors[key].size == 1)
    return tuple(dict.fromkeys(key for key in scalars if key not in used))


def _weight(use: _Use, tensors: Tensors, blocks: Blocks) -> Encoded:
    parts, codes = use.parts, tensors[use.parts["codes"]]
    name = _SUFFIX.sub("", parts["codes"])
    name = parts["codes"] if name in tensors else name
    is_packed_gather = use.kind == "GatherBlockQuantized" and codes.dtype == "uint8"
    if use.kind == "MatMulBnb4" or is_packed_gather or use.attributes.get("weight_prepacked"):
        return unsupported(name, f"bytes for ONNX's {use.kind}", present(tensors, **parts))
    absent = [key for key in parts.values() if key not in tensors]
    if absent or "scale" not in parts:
        return lacking(name, codes.dtype, present(tensors, **parts), [*absent, f"{name}_scale"][0])
    steps, scale = Steps(name, parts, tensors), tensors[parts["scale"]]
    suffix = parts["codes"][-3:] if codes.dtype == "uint8" and not use.kind else ""
    if use.kind == "MatMulNBits" or (suffix in _ENDS and len(codes.shape) == 3):
        bits = use.attributes.get("bits", 4) if use.kind else int(suffix[-1])
        return _packed(steps, bits, use.attributes)
    if codes.dtype == "uint8" and not use.kind and "zeros" not in parts:
        return lacking(name, codes.dtype, parts, f"{name}_zero_point")
    block, doubt = _block(use, codes.shape, scale.shape, blocks)
    if block is None or not is_float(scale.dtype):
        return misfit(name, f"ONNX's {use.kind or 'codes'}", parts, tensors)
    if "input_scale" in parts:
        whole = (WHOLE_AXIS,) * len(scale.shape)
        steps.change("scale", op("dequantize", block=whole), others=["input_scale"])
    scheme = f"{codes.dtype} with a scale{' and zero' * ('zeros' in parts)} {block_text(block)}"
    scheme += ", times the input's" * ("input_scale" in parts)
    is_turned = use.kind == "DynamicQuantizeLSTM"  # against the LSTM that it replaces
    then = (op("transpose", axes=(0, 2, 1)),) if is_turned else ()
    return steps.dequantized(scheme, block, then=then, doubt=doubt)


def _block(use: _Use, shape: Shape, grid: Shape, blocks: Blocks) -> Blocking:
    if use.kind == "DynamicQuantizeLSTM":
        return Blocking((1, WHOLE_AXIS, 1 if len(grid) > 1 else WHOLE_AXIS))
    if use.axis is None or grid in ((), (1,)):
        return blocks.of(shape, grid)
    if not -len(shape) <= use.axis < len(shape):
        return Blocking(None)
    size = use.attributes.get("block_size", 128 if use.kind == "GatherBlockQuantized" else 0)
    along, across = (size, 1) if size else (1, WHOLE_AXIS)
    axis = use.axis % len(shape)
    return Blocking(tuple(along if a == axis else across for a in range(len(shape))))


def _packed(steps: Steps, bits: int, attributes: dict[str, int]) -> Encoded:
    """MatMulNBits keeps (out, group, bytes) in place of the (in, out) matrix of a MatMul."""
    given = {role: steps.tensors[key] for role, key in steps.parts.items()}
    if len(given["codes"].shape) != 3 or bits not in (2, 4, 8) or not given["codes"].size:
        return misfit(steps.name, "ONNX's MatMulNBits", steps.parts, steps.tensors)
    (outputs, groups, width), zeros = given["codes"].shape, given.get("zeros")
    size, rows = width * 8 // bits, op("reshape", shape=(outputs, -1))
    inputs = attributes.get("K", groups * size)
    steps.change("codes", rows, op("unpack", bits=bits, word=8, axis=1, length=inputs))
    if zeros and zeros.dtype == "uint8":
        steps.change("zeros", rows, op("unpack", bits=bits, word=8, axis=1, length=groups))
    scheme = f"MatMulNBits, {bits} bits in groups of {size}"
    scheme += (f", with {zeros.dtype} zeros" if zeros else "") + ", with g_idx" * (
        "groups" in given
    )
    return steps.dequantized(
        scheme,
        (1, size),
        then=(TRANSPOSE,),
        zero=None if zeros else 2 ** (bits - 1),
        axis=1 if "groups" in given else None,
    )
