"""Names and order for Keras 3 weights, which are stored as layers/<class>_<n>/vars/<number>.

A variable is named only if its layer is one of Keras' own, since a custom layer can create any
variables in any order. The file shows a layer's class in its path or in an automatic name.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from ..dtypes import Shape, holds_codes
from .families import natural_key

_COUNTER = re.compile(r"_\d+(?=/|$)")
_LISTS = ("layers", "_layer_checkpoint_dependencies")
# A class, the ranks its variables must have, and their names. Any other layer keeps its numbers.
_VARIABLES = (
    (r"batch_normalization", r"1111", "gamma beta moving_mean moving_variance"),
    (r"(layer|group)_normalization", r"(\d)\1", "gamma beta"),
    (r"depthwise_conv\d_?d", r"[34]1?", "depthwise_kernel bias"),
    (r"separable_conv\d_?d", r"(33|44)1?", "depthwise_kernel pointwise_kernel bias"),
    (r"conv\d_?d(_transpose)?", r"[345]1?", "kernel bias"),
    (r"(einsum_)?dense", r"21?|[34][123]?", "kernel bias"),
    (r"embedding", r"2", "embeddings"),
    (r"(lstm|gru|simple_rnn)_cell", r"22[12]?", "kernel recurrent_kernel bias"),
)
# The classes of what Keras' own layers keep in attributes: the owner, the attribute, the class.
_ATTRIBUTES = (
    (r"(multi_head|grouped_query)_attention", r"_?(query|key|value|output)_dense", "einsum_dense"),
    (r"lstm|gru|simple_rnn", r"cell", "lstm_cell"),
    (r"bidirectional", r"(for|back)ward_layer/cell", "lstm_cell"),
)


class Variable(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> str: ...


Classes = Callable[[str, Mapping[str, str]], Sequence[str]]


def in_model_order(offsets: Mapping[str, int]) -> list[str]:
    """Order the layers by the file offsets of their values, since HDF5 sorts names.

    HDF5 fills gaps, which can move a small layer past one of another class. Within a class, the
    layers' numbers give the exact order.
    """
    layers = defaultdict(list)
    for path in sorted(offsets, key=natural_key):
        layers[path.rpartition("/")[0]].append(path)
    classes: dict[str, deque[str]] = defaultdict(deque)
    for layer in sorted(layers, key=lambda layer: natural_key(layer.replace("/", " "))):
        classes[_COUNTER.sub("", layer)].append(layer)
    written = sorted(layers, key=lambda layer: max(offsets[path] for path in layers[layer]))
    return [
        path for layer in written for path in layers[classes[_COUNTER.sub("", layer)].popleft()]
    ]


def readable(variables: Mapping[str, Variable], layer_names: Mapping[str, str]) -> dict[str, str]:
    """The new name for each stored path. `layer_names` has the user's name for each group."""
    return _renamed(variables, layer_names, _known_classes)


def former(variables: Mapping[str, Variable], layer_names: Mapping[str, str]) -> dict[str, str]:
    """The present name for each that stored mappings may hold instead.

    Release 0.1 guessed some, and the files of early Keras 3 lack the layers' names.
    """
    now = readable(variables, layer_names)
    taken = set(now.values())
    return {
        name: now[path]
        for known in ({}, layer_names)
        for classes in (_known_classes, _guessed_classes)
        for path, name in _renamed(variables, known, classes).items()
        if name not in taken
    }


def renumbered(old: Mapping[str, Variable], new: Mapping[str, Variable]) -> dict[str, str]:
    """The new name for each old one, if both are one model that was built twice. Else nothing.

    Keras counts its automatic names through a process: `dense` is `dense_7` the next time.
    """
    if len(old) != len(new) or all(name in new for name in old):
        return {}
    before, after = _counted_from_zero(old), _counted_from_zero(new)
    if len(before) != len(old) or before.keys() != after.keys():
        return {}
    names = {before[key]: after[key] for key in before}
    return names if all(old[a].shape == new[b].shape for a, b in names.items()) else {}


def _counted_from_zero(names: Iterable[str]) -> dict[object, str]:
    """Each name, by what it would be if each group began to count each class at 0."""
    paths, lowest = {}, dict[tuple[str, str], int]()
    for name in names:
        parts = name.split("/")
        paths[name] = [("/".join(parts[:n]), *_numbered(part)) for n, part in enumerate(parts)]
        for group, stem, number in paths[name]:
            lowest[group, stem] = min(number, lowest.get((group, stem), number))
    return {
        tuple((stem, number - lowest[group, stem]) for group, stem, number in path): name
        for name, path in paths.items()
    }


def _numbered(part: str) -> tuple[str, int]:
    match = _COUNTER.search(part)
    return (part[: match.start()], int(match[0][1:])) if match else (part, 0)


def _renamed(
    variables: Mapping[str, Variable], layer_names: Mapping[str, str], classes: Classes
) -> dict[str, str]:
    layers = defaultdict(list)
    for path in variables:
        if match := re.fullmatch(r"(.+)/vars/\d+", path):
            layers[match[1]].append(path)
    names = {path: path for path in variables}
    for layer, paths in layers.items():
        numbered = [f"{layer}/vars/{number}" for number in range(len(paths))]
        if set(paths) == set(numbered):
            words = _variable_names(classes(layer, layer_names), [variables[p] for p in numbered])
            home = layer_path(layer, layer_names)
            names |= {path: f"{home}/{word}" for path, word in zip(numbered, words, strict=False)}
    return names if len(set(names.values())) == len(names) else {path: path for path in variables}


def _variable_names(classes: Sequence[str], variables: Sequence[Variable]) -> list[str]:
    ranks = "".join(str(len(variable.shape)) for variable in variables)
    is_quantised = len(variables) > 1 and holds_codes(variables[0].dtype)  # it ends in a scale
    for kind, pattern, words in () if is_quantised else _VARIABLES:
        if any(re.fullmatch(kind, one) for one in classes) and re.fullmatch(pattern, ranks):
            return words.split()
    return [f"vars/{number}" for number in range(len(ranks))]


def _clues(layer: str, layer_names: Mapping[str, str]) -> tuple[str, str]:
    """What stands for the layer's class, if anything, and the attribute that holds it, if any."""
    parent, _, last = layer.rpartition("/")
    if parent.rpartition("/")[2] in _LISTS:
        return _COUNTER.sub("", last), ""
    # Other lists store by class too. In files that keep the layers' names, a list has none.
    is_listed = parent and layer in layer_names and parent not in layer_names
    if is_listed:
        return _COUNTER.sub("", last), _COUNTER.sub("", layer_names[layer])
    return _COUNTER.sub("", layer_names.get(layer, "")), _COUNTER.sub("", last)


def _known_classes(layer: str, layer_names: Mapping[str, str]) -> list[str]:
    found = [_clues(layer, layer_names)[0]]
    for owner, attribute, kind in _ATTRIBUTES:
        if match := re.fullmatch(rf"(.+)/{attribute}", layer):
            found += [kind] * bool(re.fullmatch(owner, _clues(match[1], layer_names)[0]))
    return found


def _guessed_classes(layer: str, layer_names: Mapping[str, str]) -> list[str]:
    """Any name that ends like a class stood for it."""
    clues = (
        re.sub(r"(batch|layer|group)_?norm(alization)?$", r"\1_normalization", clue)
        for clue in _clues(layer, layer_names)
    )
    split = [re.sub(r"(^|_)cell$", "_lstm_cell", clue).split("_") for clue in clues]
    return ["_".join(words[start:]) for words in split for start in range(len(words))]


def layer_path(layer: str, layer_names: Mapping[str, str]) -> str:
    """A layer in a list goes by its own name, and any other by its attribute."""
    parts = layer.split("/")
    path: list[str] = []
    for depth, part in enumerate(parts, 1):
        given = layer_names.get("/".join(parts[:depth]))
        if given and depth > 1 and parts[depth - 2] in _LISTS:
            path[-1] = given
        else:
            path.append(part)
    return "/".join(path)
