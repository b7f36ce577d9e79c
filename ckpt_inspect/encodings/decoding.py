"""Run every scheme over a checkpoint, which gives its weights under their plain names."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import cast

from ..computing import derived_tensor
from ..description import Description
from ..entries import Derived
from ..ops import OpError
from ..tensor import Tensor
from . import schemes
from .encoded import STAGES, Encoded, Scheme, Stage


@dataclass
class Decoding:
    """`tensors` are by plain name, in file order; each keeps its stored or derived `name`.

    `steps` has, for each plain name that was not stored as it is, its encodings, innermost first.
    `refused` holds those with a problem, whose parts stay in `tensors` as they are.
    """

    tensors: dict[str, Tensor]
    derived: list[Derived] = field(default_factory=list)
    steps: dict[str, tuple[Encoded, ...]] = field(default_factory=dict)
    refused: list[Encoded] = field(default_factory=list)


def decode(
    stored: Mapping[str, Tensor], description: Description, stages: Collection[Stage] = STAGES
) -> Decoding:
    """Reads no weights: the derived tensors are lazy."""
    decoding = Decoding(dict(stored.items()))
    for scheme in _schemes():
        if scheme.STAGE in stages:
            found = list(scheme.find(decoding.tensors, description))
            _apply(decoding, found, scheme.STAGE == "quantised")
    return decoding


@cache
def _schemes() -> list[Scheme]:
    names = (f"{schemes.__name__}.{module.name}" for module in iter_modules(schemes.__path__))
    found = (cast(Scheme, import_module(name)) for name in names)
    return sorted(
        found, key=lambda scheme: (STAGES.index(scheme.STAGE), getattr(scheme, "ORDER", 0))
    )


def _apply(decoding: Decoding, found: Iterable[Encoded], is_quantised: bool) -> None:
    by_own_name = {tensor.name: tensor for tensor in decoding.tensors.values()} if found else {}
    replaced: dict[str, tuple[str, Tensor] | None] = {}
    barred = {key for encoded in decoding.refused for key in encoded.parts.values()}
    for encoded in found:
        if is_quantised and not barred.isdisjoint(encoded.parts.values()):
            continue  # what one scheme refused, another must not decode as its look-alike
        try:
            weight = _weight(encoded, decoding.tensors, by_own_name)
        except OpError as error:
            decoding.refused.append(replace(encoded, problem=str(error)))
            continue
        keys = list(encoded.parts.values())
        inner = [step for key in keys for step in decoding.steps.pop(key, ())]
        decoding.steps[encoded.name] = (*inner, encoded)
        decoding.derived += encoded.derived
        for key in (*keys, *encoded.unneeded):
            replaced.setdefault(key, None)
        replaced[keys[0]] = (encoded.name, weight)
    if replaced:
        kept = (replaced.get(key, (key, tensor)) for key, tensor in decoding.tensors.items())
        decoding.tensors = dict(filter(None, kept))


def _weight(
    encoded: Encoded, tensors: Mapping[str, Tensor], by_own_name: dict[str, Tensor]
) -> Tensor:
    if encoded.problem:
        raise OpError(encoded.problem)
    if encoded.name in tensors and encoded.name not in (*encoded.parts.values(), *encoded.unneeded):
        raise OpError(f"{encoded.name!r} is stored both as it is and as {encoded.scheme}.")
    weight, known = tensors[next(iter(encoded.parts.values()))], ChainMap({}, by_own_name)
    for step in encoded.derived:
        try:
            known[step.name] = weight = derived_tensor(step, known)
        except OpError as error:
            raise OpError(f"{', '.join(step.sources)} ({encoded.scheme}): {error}.") from None
    return weight
