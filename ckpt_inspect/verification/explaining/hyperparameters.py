"""Compare the arguments that two layers were built with, under any of their usual names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ...frameworks import Module

EPSILON = "epsilon"
AXIS_ORDER = "axis order"  # may differ if the input does too, so it is compared only on request
_SYNONYMS = {
    EPSILON: ("eps", "epsilon", "variance_epsilon", "layer_norm_eps", "norm_eps"),
    "GELU variant": ("approximate",),
    "stride": ("stride", "strides"),
    "kernel size": ("kernel_size",),
    "dilation": ("dilation",),
    "pool rounding": ("ceil_mode",),
    "counting of padding": ("count_include_pad",),
    "number of groups": ("num_groups",),
    "number of heads": ("num_heads", "n_heads", "n_head"),
    "slope": ("negative_slope", "alpha"),
    "corner alignment": ("align_corners",),
    "interpolation mode": ("mode",),
    "nonlinearity": ("nonlinearity",),
    AXIS_ORDER: ("batch_first",),
}
_IDLE = re.compile(r"train|drop|inplace|name|idx|index|_id$|init|cache|checkpoint|dtype|^p$|max_")
_MEANING = {"none": False, "tanh": True}  # of `approximate`, which can also be a bool


def difference(ours: Module, theirs: Module, only: str | None = None) -> str | None:
    """The first setting that differs, and the argument that fixes it, as the end of a sentence."""
    for what, names in _SYNONYMS.items():
        is_asked = what == only if only else what != AXIS_ORDER
        found = [next((n for n in names if n in m.settings), None) for m in (ours, theirs)]
        if found[0] is None or found[1] is None or not is_asked:
            continue
        have, want = ours.settings[found[0]], theirs.settings[found[1]]
        if _plain(have) != _plain(want):
            advised = _MEANING.get(want, want) if isinstance(have, bool) else want
            return (
                f"its {what} is {have!r} where the source's is {want!r}; "
                f"build it with {found[0]}={advised!r}"
            )
    return None if only else next(_paddings(ours, theirs), None)


def any_difference(ours: Module, theirs: Module) -> str | None:
    """Any setting of one name with two values, such as a window or a top k."""
    for name, have in ours.settings.items():
        want = theirs.settings.get(name, have)
        if type(have) is type(want) and _plain(have) != _plain(want) and not _IDLE.search(name):
            return f"{name}={have!r} where the source has {want!r}"
    return None


def _plain(value: Any) -> Any:
    """`(2, 2)` is 2. A 1-D convolution may hold its sizes as `(1, n)`."""
    if isinstance(value, tuple | list):
        sizes = [n for n in value if n != 1] or [1]
        return sizes[0] if len(set(sizes)) == 1 else tuple(sizes)
    return _MEANING.get(value, value)


def _padding(module: Module) -> Any:
    """One number if all sides are padded alike; else a tuple, or a rule such as "same"."""
    settings = module.settings
    mode, amount = str(settings.get("pad_mode", "pad")).lower(), settings.get("padding", 0)
    rule = amount if isinstance(amount, str) else mode
    if rule == "same":
        size, stride, dilation = (
            _plain(settings.get(name, 1)) for name in ("kernel_size", "stride", "dilation")
        )
        if isinstance(size, int) and isinstance(dilation, int) and size % 2:
            return (size - 1) * dilation // 2 if 1 in (stride, size) else rule
        return rule
    if rule == "valid":
        return 0
    sides = [n for n in amount if n] or [0] if isinstance(amount, tuple | list) else [amount]
    return sides[0] if len(set(sides)) == 1 else tuple(dict.fromkeys(sides))


def _paddings(ours: Module, theirs: Module) -> Iterator[str]:
    if not all({"padding", "pad_mode"} & set(module.settings) for module in (ours, theirs)):
        return
    have, want = _padding(ours), _padding(theirs)
    fills = [module.settings.get("padding_mode", "zeros") for module in (ours, theirs)]
    if have != want:
        if "pad_mode" in ours.settings:
            advice = "pad_mode='same'" if want == "same" else f"pad_mode='pad', padding={want}"
        else:
            advice = "padding=0 and pad its input unevenly" if want == "same" else f"padding={want}"
        yield f"its padding is {have!r} where the source's is {want!r}; build it with {advice}"
    elif have and fills[0] != fills[1]:
        yield (
            f"its padding mode is {fills[0]!r} where the source's is {fills[1]!r}; "
            f"pad as padding_mode={fills[1]!r} does"
        )
