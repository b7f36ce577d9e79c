"""bitsandbytes: NF4 and FP4, whose codes index a table, and int8 with each row's largest value."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import NamedTuple

from ...description import Description
from ...dtypes import NAMES, Shape, numpy_dtype
from ...ops.kinds.dequantize import WHOLE_AXIS
from ...tensor import Tensor
from ..encoded import Encoded, Stage
from ..quantisation import (
    Steps,
    Tensors,
    first_values,
    is_size,
    lacking,
    layer_of,
    misfit,
    op,
    present,
    refusal,
    settings_of,
    unsupported,
)

STAGE: Stage = "quantised"
_STATE = ".quant_state.bitsandbytes__"
_LEAVES = {"scale": "absmax", "table": "quant_map"}
_NESTED_LEAVES = {"nested_scale": "nested_absmax", "nested_table": "nested_quant_map"}
_NESTED_SIZE, _LARGEST_STATE = 256, 1 << 16


class _State(NamedTuple):
    shape: Shape
    size: int
    nested_size: int


def find(tensors: Tensors, description: Description) -> Iterator[Encoded]:
    ends = (".absmax", "SCB", "__nf4", "__fp4")
    decoders = {}
    for key in [key for key in tensors if key.endswith(ends)]:
        if key == layer_of(key) + "SCB":
            decoders[layer_of(key) + "weight"] = _int8
        elif _STATE in key or key.removesuffix("absmax") + "quant_map" in tensors:
            decoders[key.partition(_STATE)[0].removesuffix(".absmax")] = _four_bits
    bare = [k for k, t in tensors.items() if t.dtype in ("int8", "uint8") and k.endswith("weight")]
    if bare and settings_of(description).method == "bitsandbytes":
        for key in bare:
            decoders.setdefault(key, _int8 if tensors[key].dtype == "int8" else _four_bits)
    return (decode(name, tensors) for name, decode in decoders.items() if name in tensors)


def _int8(name: str, tensors: Tensors) -> Encoded:
    scheme, codes, scale = "bitsandbytes int8", tensors[name], layer_of(name) + "SCB"
    parts = present(tensors, codes=name, scale=scale, format=layer_of(name) + "weight_format")
    if scale not in tensors:
        return lacking(name, scheme, parts, scale)
    if codes.dtype != "int8" or len(codes.shape) != 2 or tensors[scale].shape != codes.shape[:1]:
        return misfit(name, scheme, parts, tensors)
    form = first_values(tensors[parts["format"]], 1) if "format" in parts else None
    if form is not None and form.any():
        return unsupported(name, f"{scheme} in tiles for a GPU", parts)
    steps = Steps(name, parts, tensors)
    steps.change("scale", op("scale", factor=1 / 127))
    return steps.dequantized(scheme, (1, WHOLE_AXIS))


def _four_bits(name: str, tensors: Tensors) -> Encoded:
    kind = "fp4" if f"{name}{_STATE}fp4" in tensors else "nf4"
    is_nested = any(f"{name}.{leaf}" in tensors for leaf in _NESTED_LEAVES.values())
    leaves = _LEAVES | (_NESTED_LEAVES if is_nested else {})
    parts = {"codes": name} | {role: f"{name}.{leaf}" for role, leaf in leaves.items()}
    parts["state"], scheme = name + _STATE + kind, f"bitsandbytes {kind.upper()}"
    if missing := [key for key in parts.values() if key not in tensors]:
        return lacking(name, scheme, present(tensors, **parts), missing[0])
    codes, scale, stored = (tensors[parts[role]] for role in ("codes", "scale", "state"))
    if scale.dtype == "uint8" and not is_nested:
        return lacking(name, scheme, parts, f"{name}.nested_absmax")
    if codes.dtype not in NAMES or not scale.size:
        return misfit(name, scheme, parts, tensors)
    state = _listed_state(name, scale, tensors) if stored.storage is None else _state(stored)
    size = state.size if state else _listed_size(codes, scale)
    scheme += f" in blocks of {size}" + ", doubly quantised" * is_nested
    scheme += f", stored as {codes.dtype}" * (codes.dtype != "uint8")
    if state is None:
        cause = "a listing lacks" if stored.storage is None else "are damaged"
        problem = f"The shape of {name!r} is in the values of {stored.name!r}, which {cause}."
        return refusal(name, scheme, parts, problem)
    count = math.prod(state.shape)
    if codes.nbytes != -(-count // 2) or scale.shape != (-(-count // size),):
        return misfit(name, f"{scheme}, for {list(state.shape)}", parts, tensors)
    return _weight(Steps(name, parts, tensors), scheme, state)


def _state(stored: Tensor) -> _State | None:
    try:
        fields = json.loads(stored.read_flat(0, min(stored.size, _LARGEST_STATE)).tobytes())
        sizes = fields["blocksize"], fields.get("nested_blocksize", _NESTED_SIZE)
        state = _State(tuple(fields["shape"]), *sizes)
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    is_sound = state.shape and all(is_size(n) and n > 0 for n in (*state.shape, *sizes))
    return state if is_sound else None


def _listed_size(codes: Tensor, scale: Tensor) -> int:
    return max(32, 1 << (-(-codes.nbytes * 2 // scale.size) - 1).bit_length())


def _listed_state(name: str, scale: Tensor, tensors: Tensors) -> _State | None:
    """Without values, only the layer's bias shows the number of rows."""
    codes, bias = tensors[name], tensors.get(layer_of(name) + "bias")
    if not (bias and bias.size and name.endswith("weight")) or codes.nbytes * 2 % bias.size:
        return None
    shape = bias.size, codes.nbytes * 2 // bias.size
    return _State(shape, _listed_size(codes, scale), _NESTED_SIZE)


def _weight(steps: Steps, scheme: str, state: _State) -> Encoded:
    shape, size, nested_size = state
    if "nested_scale" in steps.parts:
        steps.change("state", op("json_number", key="nested_offset"))
        nested = op("dequantize", block=(nested_size,), **{"with": ("table", "offsets")})
        steps.change("scale", nested, others=["nested_scale", "nested_table", "state"])
    word = numpy_dtype(steps.tensors[steps.name].dtype).itemsize * 8
    # Blocks run on from row to row. Where they end with each row, any part can be read alone.
    rows = shape if shape[-1] % size == 0 == shape[-1] * 4 % word else (math.prod(shape),)
    order = tuple(field ^ 1 for field in range(word // 4))  # the high half of a byte first
    words = op("reshape", shape=(*rows[:-1], -1))
    codes = op("unpack", bits=4, word=word, axis=len(rows) - 1, length=rows[-1], order=order)
    steps.change("codes", words, codes)
    then = () if rows == shape else (op("reshape", shape=shape),)
    return steps.dequantized(scheme, (*[1] * (len(rows) - 1), size), then=then)
