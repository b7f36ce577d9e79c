"""AWQ. GEMM packs (in, out) codes along the outputs, and GEMV (out, in) codes along the inputs."""

from __future__ import annotations

from collections.abc import Iterator

from ...description import Description
from ...dtypes import Shape
from ...ops.kinds.dequantize import WHOLE_AXIS
from ..encoded import Encoded, Stage
from ..packed_layers import (
    bits_differ,
    configured,
    grouping,
    groups_text,
    missing_part,
    packed_layers,
)
from ..quantisation import (
    TRANSPOSE,
    Settings,
    Steps,
    Tensors,
    lacking,
    misfit,
    op,
    settings_of,
    unsupported,
)

STAGE: Stage = "quantised"
_BITS, _PER_WORD = 4, 8
_FIELDS = (0, 4, 1, 5, 2, 6, 3, 7)  # a GEMM word holds the codes 0, 2, 4, 6, 1, 3, 5, 7


def find(tensors: Tensors, description: Description) -> Iterator[Encoded]:
    layers = list(packed_layers(tensors))
    if not layers or (settings := settings_of(description)).method == "gptq":
        return
    version = settings.text("version", "format").rpartition(".")[2] or "gemm"
    for layer, parts in layers:
        name, shapes = layer + "weight", {role: tensors[key].shape for role, key in parts.items()}
        if settings.method != "awq" and not _is_gemm(shapes):
            continue
        if settings.method == "awq" and version not in ("gemm", "gemv"):
            yield unsupported(name, f"AWQ in the format {version!r}", parts)
        elif key := missing_part(layer, parts):
            yield lacking(name, "AWQ", parts, key)
        else:
            is_words = tensors[parts["codes"]].dtype == tensors[parts["zeros"]].dtype == "int32"
            fits = is_words and "groups" not in parts and not bits_differ(_BITS, settings)
            layout = _gemv if version == "gemv" else _gemm
            found = layout(Steps(name, parts, tensors), shapes, settings) if fits else None
            yield found or misfit(name, configured("AWQ", settings), parts, tensors)


def _is_gemm(shapes: dict[str, Shape]) -> bool:
    codes, other = shapes["codes"], shapes.get("scale", ())
    return len(codes) == len(other) == 2 and other[1] == codes[1] * _PER_WORD


def _gemm(steps: Steps, shapes: dict[str, Shape], settings: Settings) -> Encoded | None:
    if not _is_gemm(shapes) or shapes["zeros"] != (shapes["scale"][0], shapes["codes"][1]):
        return None
    block, note = grouping(shapes["codes"][0], shapes["scale"][0], settings)
    if block is None:
        return None
    for role in ("codes", "zeros"):
        steps.change(role, op("unpack", bits=_BITS, word=32, axis=1, order=_FIELDS))
    scheme = f"AWQ, {_BITS} bits {groups_text(block[0])}"
    return steps.dequantized(scheme, (*block, 1), then=(TRANSPOSE,), doubt=note)


def _gemv(steps: Steps, shapes: dict[str, Shape], settings: Settings) -> Encoded | None:
    """Its scales and zero points are padded, so only the settings give the size of a group."""
    size = settings.size("group_size", "q_group_size")
    if size is None or any(len(shape) != 2 for shape in shapes.values()):
        return None
    (outputs, words), padded = shapes["codes"], shapes["zeros"][1] * _PER_WORD
    groups = 1 if size == WHOLE_AXIS else -(-words * _PER_WORD // size)
    if shapes["scale"] != (outputs, padded) or not 0 <= padded - groups < 4 * _PER_WORD:
        return None
    steps.change("codes", op("unpack", bits=_BITS, word=32, axis=1))
    steps.change("zeros", op("unpack", bits=_BITS, word=32, axis=1, length=groups))
    steps.change("scale", op("slice", axis=1, start=0, stop=groups))
    return steps.dequantized(f"AWQ GEMV, {_BITS} bits {groups_text(size)}", (1, size))
