"""Choose the plain values, such as the epoch, that are written with the tensors."""

from __future__ import annotations

import json
from collections import abc
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..formats.writer import Writer
from ..mapping import Mapping
from ..module_states import EXTRA_STATE
from ..ops import parse_ops
from ..ops.arguments import NUMBER
from .module_states import Carried

Metadata = bool | abc.Mapping[str, Any] | None

# These describe the source file itself, so they are not carried over.
_ABOUT_THE_FILE = ("format", "crc_num", "remove_redundancy", "total_size", "total_parameters")


def with_counters_set(mapping: Mapping, asked: Metadata) -> tuple[Mapping, Metadata]:
    """MindSpore keeps numbers such as the step as tensors, so setting one changes its entry."""
    if not isinstance(asked, abc.Mapping):
        return mapping, asked
    edited = {
        name: replace(entry, sources=(), ops=parse_ops(fill)).confirmed("user", "Set.")
        for name, value in asked.items()
        if (entry := mapping.get(name)) and entry.size == 1 and NUMBER.accepts(value)
        for fill in [{"op": "fill", "value": value, "shape": entry.shape}]
    }
    rest = {name: value for name, value in asked.items() if name not in edited}
    return mapping.with_entries(edited.values()), rest


def own_values(
    source: Checkpoint, mapping: Mapping | None, *, appended: bool = True
) -> dict[str, Any]:
    """The source's plain values, with the appended MindSpore numbers that no entry takes."""
    own = {k: v for k, v in source.metadata.items() if k not in _ABOUT_THE_FILE}
    if appended and mapping is not None and source.framework == "mindspore":
        unused = (source[name] for name in mapping.with_source(source).unused)
        own |= {t.name: t.read().item() for t in unused if not t.shape and "." not in t.name}
    taken = source if mapping is None else mapping
    return {name: value for name, value in own.items() if name not in taken}


def choose_metadata(
    asked: Metadata, source: Checkpoint, mapping: Mapping, writer: Writer, carried: Carried
) -> tuple[dict[str, Any], list[str]]:
    """The values to write, and the names of the source's values that are not written."""
    under = tuple(f"{name}." for name in carried.taken)
    own = own_values(source, mapping, appended=asked is True)
    own = {name: value for name, value in own.items() if not f"{name}.".startswith(under)}
    if isinstance(asked, abc.Mapping):
        chosen = {
            name: _checked(name, value, mapping)
            for name, value in asked.items()
            if (name not in _ABOUT_THE_FILE and not f"{name}.".startswith(under))
            or value is not source.metadata.get(name)
        }
    elif asked is None or isinstance(asked, bool):
        chosen = {}
        for name in own if (writer.has_header if asked is None else asked) else ():
            with suppress(TypeError, ValueError):  # the report names it
                chosen |= _plain({name: own[name]})
    else:
        raise CheckpointError('metadata is True, False or a dict such as {"epoch": 3}.')
    in_parts = {name.partition(EXTRA_STATE)[0] + EXTRA_STATE for name in own}
    lost = [name for name in carried.lost if name not in in_parts]
    return chosen, [*(name for name in own if name not in chosen), *lost]


def _checked(name: object, value: Any, mapping: Mapping) -> Any:
    if not isinstance(name, str) or name in mapping:
        raise CheckpointError(
            f"The metadata key {name!r} must be text, and no tensor's name. Rename it."
        )
    try:
        return _plain({name: value})[name]
    except (TypeError, ValueError) as error:
        raise CheckpointError(
            f"The metadata {name!r} is not a number, text, or a list or dict of those."
        ) from error


def _plain(value: Any) -> Any:
    def unwrapped(item: Any) -> Any:
        if isinstance(item, np.generic | np.ndarray):
            return item.tolist()
        raise TypeError(type(item))

    return json.loads(json.dumps(value, default=unwrapped, ensure_ascii=False).encode())
