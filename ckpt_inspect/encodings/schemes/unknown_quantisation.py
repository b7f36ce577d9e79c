"""Codes that no scheme here reads are refused by name, before one takes them for its own."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...description import Description
from ...dtypes import NAMES, is_integer
from ...tensor import Tensor
from ..encoded import Encoded, Stage
from ..quantisation import Settings, Tensors, layer_of, section, settings_of, unsupported

STAGE: Stage = "quantised"
ORDER = -1
_METHODS = (
    *("", "fp8", "float8", "mxfp8", "fbgemm_fp8", "int8", "w8a8_int8", "w8a8_fp8", "quanto"),
    *("torchao", "quark", "modelopt", "modelopt_fp4", "nvfp4", "mxfp4", "bitsandbytes"),
    *("compressed-tensors", "compressed_tensors", "sparseml", "gptq", "awq", "auto-round"),
)
_COMPRESSED_FORMATS = re.compile(r"|dense|mixed-precision|(?!mxfp6).*-quantized")
_WRITERS = {  # by the last part of a name that only they use
    **{"W_q": "HQQ", "q_weight": "EXL2", "trellis": "EXL3", "codebooks": "AQLM"},
    **{"Qidxs": "QuIP#", "scale_packed": "Marlin 2:4", "bitmask": "a sparse bitmask"},
}
_CODE_DTYPES = re.compile(r"[it]?q|(mx|nv)fp|float[468]_|u?int[1-7]|bits|type_")
_PART_ENDS = ("weight_scale", "weight_scale_inv", "qzeros", ".SCB", "weight.absmax")
_CODE_WORDS = re.compile(r"weight|kernel|codes|^[Wwq]$|^W_q$|trellis|Qidxs|blocks$|_proj$")
_BUFFER_WORDS = re.compile(r"mask|bias$|ids$|index|idx$|position|shape$|format$|tracked$")


def find(tensors: Tensors, description: Description) -> Iterator[Encoded]:
    if not (keys := [key for key, tensor in tensors.items() if may_be_codes(key, tensor)]):
        return
    method = _unknown_method(settings_of(description))
    layers: dict[str, list[str]] = {}
    for key in keys:
        layers.setdefault(layer_of(key), []).append(key)
    for layer, keys in layers.items():
        if scheme := method or _writer(layer, tensors):
            keys.sort(key=lambda key: -tensors[key].size)
            parts = {"codes": keys[0]} | {key[len(layer) :] + " codes": key for key in keys[1:]}
            yield unsupported(layer + "weight", scheme, parts)


def may_be_codes(key: str, tensor: Tensor) -> bool:
    dtype = tensor.dtype
    if not dtype.startswith(("int", "uint", "float8")) or dtype not in NAMES:
        return False
    if _BUFFER_WORDS.search(leaf := key[len(layer_of(key)) :]):
        return False
    return len(tensor.shape) > 1 if dtype != "int64" else leaf == "qweight"


def undecoded(tensors: Tensors, description: Description) -> Iterator[str]:
    """After decoding: a problem for each tensor that still seems to hold codes."""
    for key, tensor in tensors.items():
        if tensor.dtype not in NAMES and _CODE_DTYPES.match(tensor.dtype):
            yield (
                f"{key!r} is {tensor.dtype}, which is not supported, or only when the file itself "
                "is opened with dequantize=True (--dequantize)."
            )
        elif key.endswith(_PART_ENDS) and not _is_simulated(settings_of(description)):
            yield f"{key!r} belongs to a quantised weight, but no codes were found beside it."
    keys = [key for key, tensor in tensors.items() if may_be_codes(key, tensor)]
    if not keys:
        return
    method = settings_of(description).method
    scaled = {layer_of(key) for key in tensors if "scale" in key[len(layer_of(key)) :]}
    for key in keys:
        dtype, layer = tensors[key].dtype, layer_of(key)
        if method or layer in scaled:
            scheme = f"{dtype} codes of {method or 'an unknown scheme'}"
            yield unsupported(key, scheme, {"codes": key}).problem
        elif _CODE_WORDS.search(key[len(layer) :]) or not is_integer(dtype):
            yield (
                f"{key!r} is {dtype}, and has no scale. If its values are the weight itself, "
                "leave out dequantize=True (--dequantize), and convert it to a wider dtype."
            )


def _is_simulated(settings: Settings) -> bool:
    """Before it compresses a model, compressed-tensors keeps scales beside true weights."""
    return settings.text("format") == "dense" or settings.text("quantization_status") == "frozen"


def _unknown_method(settings: Settings) -> str:
    if settings.method not in _METHODS:
        return repr(settings.method)
    if not settings.method.startswith("compressed"):
        return ""
    if not _COMPRESSED_FORMATS.fullmatch(form := settings.text("format")):
        return f"compressed-tensors' {form!r}"
    for group in section(section(settings.fields, "transform_config"), "config_groups").values():
        steps = group.get("apply") if isinstance(group, dict) else None
        for step in steps if isinstance(steps, list) else ():
            if isinstance(step, dict) and not str(step.get("location")).startswith("weight"):
                return "compressed-tensors with a rotation of the activations"
    return ""


def _writer(layer: str, tensors: Tensors) -> str:
    if layer + "biases" in tensors and layer + "scales" in tensors:
        return "MLX"
    return next((name for leaf, name in _WRITERS.items() if layer + leaf in tensors), "")
