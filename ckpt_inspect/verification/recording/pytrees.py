"""Pytrees: arrays nested inside tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
import enum
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...frameworks import is_array


def leaves(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """Each array with its place, such as `logits` or `1.0`."""
    if is_array(value):
        yield place, value
        return
    items: list[tuple[Any, Any]] = []
    if isinstance(value, Mapping):
        items = list(value.items())
    elif isinstance(value, tuple | list):
        items = list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    elif dataclasses.is_dataclass(value):
        items = [(f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    for key, item in items:
        yield from leaves(item, f"{place}.{key}" if place else str(key))


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of nested dicts, lists and tuples, with `change` applied to each other item."""
    if type(value) is dict:
        return {key: map_leaves(item, change) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_leaves(item, change) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):  # whose constructor may be strict
        return tuple.__new__(type(value), (map_leaves(item, change) for item in value))
    return change(value)


def snapshot(value: Any, depth: int = 4) -> Any:
    """A copy of a mutable object, such as a key-value cache, that shares its tensors."""
    if not depth or is_array(value) or callable(value) or isinstance(value, enum.Enum):
        return value
    if not isinstance(getattr(value, "__dict__", None), dict):
        return value
    try:
        twin = copy.copy(value)
    except (TypeError, copy.Error):
        return value
    if twin is not value:
        vars(twin).update(map_leaves(vars(value), lambda item: snapshot(item, depth - 1)))
    return twin
