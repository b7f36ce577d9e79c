"""MXFP4 and NVFP4: two e2m1 codes to a byte, the low half first, with a scale for each group."""

from __future__ import annotations

from collections.abc import Iterator

from ...description import Description
from ...ops.kinds.dequantize import WHOLE_AXIS
from ..encoded import Encoded, Stage
from ..quantisation import Steps, Tensors, lacking, misfit, op, present, settings_of

STAGE: Stage = "quantised"
_MX_GROUP, _NV_GROUP = 32, 16
_EXPONENTS = ("uint8", "float8_e8m0fnu")


def find(tensors: Tensors, description: Description) -> Iterator[Encoded]:
    for key in [key for key, tensor in tensors.items() if tensor.dtype in ("uint8", "int8")]:
        if key.endswith(("_blocks", ".blocks")):
            found = _from_blocks(key, tensors)
        else:
            found = _from_rows(key, tensors, description)
        if found:
            yield found


def _from_blocks(key: str, tensors: Tensors) -> Encoded | None:
    """gpt-oss gives each group an axis of its own."""
    name, shape = key[: -len("_blocks")], tensors[key].shape
    if len(shape) < 3:
        return None
    parts = present(tensors, codes=key, scale=(scale := key.removesuffix("blocks") + "scales"))
    if "scale" not in parts:
        return lacking(name, "MXFP4", parts, scale)
    if (*tensors[scale].shape, _MX_GROUP // 2) != shape or tensors[scale].dtype not in _EXPONENTS:
        return misfit(name, "MXFP4", parts, tensors)
    steps = Steps(name, parts, tensors)
    rows = op("reshape", shape=(*shape[:-2], shape[-2] * shape[-1]))
    steps.change("codes", rows, op("unpack", bits=4, word=8, axis=len(shape) - 2))
    # In transformers, stacked experts are (expert, in, out) unless they are quantised.
    is_turned = key.endswith("_blocks") and len(shape) == 4 and not name.endswith("weight")
    return steps.dequantized(
        "MXFP4 in blocks",
        (*[1] * (len(shape) - 2), _MX_GROUP),
        then=(op("transpose", axes=(0, 2, 1)),) if is_turned else (),
        codes="e2m1",
        scales="e8m0" if tensors[scale].dtype == "uint8" else None,
    )


def _from_rows(key: str, tensors: Tensors, description: Description) -> Encoded | None:
    name, codes = key.removesuffix("_packed"), tensors[key]
    scales = (f"{name}_scale", f"{name}_scale_inv", name.removesuffix("weight") + "scale")
    if (scale := next((tensors[s] for s in scales if s in tensors), None)) is None:
        is_packed = key.endswith("weight_packed")
        return lacking(name, "4-bit float", {"codes": key}, scales[0]) if is_packed else None
    parts = {"codes": key, "scale": next(s for s in scales if s in tensors)}
    parts |= present(tensors, divisor=f"{name}_global_scale", factor=f"{name}_scale_2")
    is_mx = scale.dtype in _EXPONENTS
    scheme, size = ("MXFP4", _MX_GROUP) if is_mx else ("NVFP4", _NV_GROUP)
    fits = len(codes.shape) > 1 and scale.shape == (*codes.shape[:-1], codes.shape[-1] * 2 / size)
    if codes.dtype == "int8":  # which is a code for each value, unless all else says otherwise
        if not (is_mx and fits):
            return None
    elif f"{name}_zero_point" in tensors or not (is_mx or scale.dtype == "float8_e4m3fn"):
        return None
    if not fits or len(parts) > (2 if is_mx else 3):
        return misfit(name, scheme, parts, tensors)
    if not is_mx and len(parts) == 2:
        return lacking(name, scheme, parts, name + ("_scale_2" if name == key else "_global_scale"))
    steps, rank, doubt = Steps(name, parts, tensors), len(codes.shape), ""
    steps.change("codes", op("unpack", bits=4, word=8, axis=rank - 1))
    for role in parts.keys() & {"divisor", "factor"}:
        each = WHOLE_AXIS if tensors[parts[role]].size == 1 else 1  # or one for each expert
        block = (*[each] * (rank - 2), WHOLE_AXIS, WHOLE_AXIS)
        how = "divisors" if role == "divisor" else None
        steps.change("scale", op("dequantize", block=block, scales=how), others=[role])
        scheme += f" with a {role} for the tensor"
    if codes.dtype == "int8":
        scheme += " in signed bytes"
        if settings_of(description).method not in ("fp8", "mxfp4"):
            doubt = "No configuration says that these bytes hold two 4-bit floats; that is a guess."
    return steps.dequantized(
        scheme,
        (*[1] * (rank - 1), size),
        doubt=doubt,
        codes="e2m1",
        scales="e8m0" if scale.dtype == "uint8" else None,
    )
