"""GPTQ: codes are (in, out) and packed along the inputs, and zero points along the outputs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from ...description import Description
from ...ops.kinds.unpack import unpack
from ...tensor import Tensor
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
    first_values,
    lacking,
    misfit,
    op,
    settings_of,
    unsupported,
)

STAGE: Stage = "quantised"
ORDER = 1  # after AWQ, which has the same names
_WORDS = {"int8": 8, "int16": 16, "int32": 32, "int64": 64}
_VERSIONS = {"": 1, "gptq": 1, "gptq_v2": 2}  # version 1 stores each zero point less 1
_SAMPLE_WORDS = 96


def find(tensors: Tensors, description: Description) -> Iterator[Encoded]:
    if not (layers := list(packed_layers(tensors))):
        return
    settings = settings_of(description)
    samples: dict[int, Tensor] = {}  # the first zero points of each width
    form = settings.text("checkpoint_format", "format")
    form = "marlin" if settings.fields.get("is_marlin_format") else form

    @cache
    def version(bits: int) -> tuple[int, str]:
        return _version(_stated_version(settings, form, description), samples[bits], bits)

    for layer, parts in layers:
        name = layer + "weight"
        if form not in _VERSIONS:
            yield unsupported(name, f"GPTQ in the format {form!r}", parts)
        elif key := missing_part(layer, parts):
            yield lacking(name, "GPTQ", parts, key)
        elif settings.fields.get("desc_act") and _needs_groups(parts, tensors):
            yield lacking(name, "act-order GPTQ", parts, layer + "g_idx")
        elif (bits := _bits(parts, tensors)) is None or bits_differ(bits, settings):
            yield misfit(name, configured("GPTQ", settings), parts, tensors)
        else:
            samples.setdefault(bits, tensors[parts["zeros"]])
            yield _weight(Steps(name, parts, tensors), bits, *version(bits), settings)


def _needs_groups(parts: dict[str, str], tensors: Tensors) -> bool:
    return "groups" not in parts and tensors[parts["scale"]].shape[:1] != (1,)


def _bits(parts: dict[str, str], tensors: Tensors) -> int | None:
    """As the shapes show them, if they are GPTQ's."""
    codes, scale, zeros = (tensors[parts[role]] for role in ("codes", "scale", "zeros"))
    if codes.dtype not in _WORDS or zeros.dtype != codes.dtype:
        return None
    if any(len(t.shape) != 2 or not t.size for t in (codes, scale, zeros)):
        return None
    (groups, outputs), word = scale.shape, _WORDS[codes.dtype]
    fitting = (b for b in (4, 8, 2, 3) if zeros.shape == (groups, -(-outputs * b // word)))
    return next(fitting, None) if codes.shape[1] == outputs else None


def _stated_version(settings: Settings, form: str, description: Description) -> int | None:
    if settings.method == "gptq" or "auto_gptq_version" in description.header:
        return _VERSIONS[form]
    return 1 if "auto_gptq" in settings.text("packing_format", "backend") else None


def _version(stated: int | None, zeros: Tensor, bits: int) -> tuple[int, str]:
    """With its doubt. Symmetric codes show it: their zero point is the middle code."""
    shown = None
    if (words := first_values(zeros, min(_SAMPLE_WORDS, zeros.shape[1]))) is not None:
        found = set(unpack(words, bits, _WORDS[zeros.dtype], 0).tolist())
        shown = {2 ** (bits - 1) - 1: 1, 2 ** (bits - 1): 2}.get(found.pop())
        shown = None if found else shown
    if stated and shown and stated != shown:
        return stated, (
            f"The configuration says GPTQ version {stated}, but the zero points in "
            f"{zeros.name!r} are those of version {shown}. Check its checkpoint_format."
        )
    if known := stated or shown:
        return known, ""
    return 1, (
        "No configuration says whether GPTQ's zero points are stored less 1; that is a guess. "
        "Put the model's config.json beside the weights."
    )


def _weight(steps: Steps, bits: int, version: int, doubt: str, settings: Settings) -> Encoded:
    given = {role: steps.tensors[key] for role, key in steps.parts.items()}
    word, (groups, outputs) = _WORDS[given["codes"].dtype], given["scale"].shape
    rows, is_indexed = given["codes"].shape[0], "groups" in given
    inputs = given["groups"].size if is_indexed else rows * word // bits
    block, note = grouping(inputs, groups, settings)
    if block is None or rows != -(-inputs * bits // word):
        return misfit(steps.name, configured("GPTQ", settings), steps.parts, steps.tensors)
    packing, offset = {"bits": bits, "word": word}, 1 if version == 1 else None
    steps.change("codes", op("unpack", **packing, axis=0, length=inputs))
    steps.change("zeros", op("unpack", **packing, axis=1, length=outputs, offset=offset))
    scheme = f"GPTQ{' v2' * (version == 2)}, {bits} bits {groups_text(block[0])}"
    scheme += f", in words of {word} bits" * (word != 32) + ", without g_idx" * (not is_indexed)
    return steps.dequantized(
        scheme,
        (*block, 1),
        then=(TRANSPOSE,),
        doubt=doubt or ("" if is_indexed else note),
        axis=0 if is_indexed else None,
    )
