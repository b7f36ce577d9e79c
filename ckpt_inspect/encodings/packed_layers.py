"""What GPTQ and AWQ share: layers of `qweight`, `qzeros` and `scales`."""

from __future__ import annotations

from collections.abc import Iterator

from ..ops.kinds.dequantize import WHOLE_AXIS
from .blocks import Blocking, Blocks
from .quantisation import Settings, Tensors, layer_of, present

_PER_LAYER_SETTINGS = ("dynamic", "extra_config")


def packed_layers(tensors: Tensors) -> Iterator[tuple[str, dict[str, str]]]:
    """The prefix and the parts of each."""
    for key in tensors:
        if key.endswith("qweight") and key == (layer := layer_of(key)) + "qweight":
            others = {"scale": "scales", "zeros": "qzeros", "groups": "g_idx"}
            keys = {role: layer + leaf for role, leaf in others.items()}
            yield layer, present(tensors, codes=key, **keys)


def missing_part(layer: str, parts: dict[str, str]) -> str:
    wanted = (("scale", "scales"), ("zeros", "qzeros"))
    return next((layer + leaf for role, leaf in wanted if role not in parts), "")


def is_mixed(settings: Settings) -> bool:
    """Whether some layers have other bits or groups than the settings' own."""
    return any(map(settings.fields.get, _PER_LAYER_SETTINGS))


def bits_differ(bits: int, settings: Settings) -> bool:
    return settings.size("bits", "w_bit") not in (None, bits) and not is_mixed(settings)


def grouping(inputs: int, groups: int, settings: Settings) -> Blocking:
    """The number of inputs that share a scale, as a block with one axis."""
    size = settings.size("group_size", "q_group_size")
    if size and groups == (1 if size == WHOLE_AXIS else -(-inputs // size)):
        return Blocking((WHOLE_AXIS if groups == 1 else size,))
    if size and not is_mixed(settings):
        return Blocking(None)
    return Blocks(()).of((inputs,), (groups,))


def groups_text(size: int) -> str:
    return "for each row" if size == WHOLE_AXIS else f"in groups of {size}"


def configured(method: str, settings: Settings) -> str:
    """The scheme as the settings have it, for a layer that does not fit them."""
    bits, size = settings.size("bits", "w_bit"), settings.size("group_size", "q_group_size")
    return f"{method}, {bits} bits {groups_text(size)}" if bits and size else method
