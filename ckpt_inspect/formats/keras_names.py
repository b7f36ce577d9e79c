"""Names and order for Keras 3 weights, which are stored as layers/<class>_<n>/vars/<number>."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Mapping

from ..dtypes import Shape
from ..naming.families import natural_key

_COUNTER = re.compile(r"_\d+(?=/|$)")
_LISTS = ("layers", "_layer_checkpoint_dependencies")
# A class, the ranks its variables must have, and their names. Any other layer keeps its numbers.
_VARIABLES = (
    (r"batch_?norm(alization)?", r"1111", "gamma beta moving_mean moving_variance"),
    (r"(layer|group)_?norm(alization)?", r"(\d)\1", "gamma beta"),
    (r"depthwise_conv\d_?d", r"[34]1?", "depthwise_kernel bias"),
    (r"separable_conv\d_?d", r"(33|44)1?", "depthwise_kernel pointwise_kernel bias"),
    (r"conv\d_?d(_transpose)?", r"[345]1?", "kernel bias"),
    (r"dense", r"21?|[34][123]?", "kernel bias"),
    (r"embedding", r"2", "embeddings"),
    (r"cell", r"22[12]?", "kernel recurrent_kernel bias"),
)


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


def readable(shapes: Mapping[str, Shape], layer_names: Mapping[str, str]) -> dict[str, str]:
    """The new name for each stored path. `layer_names` has the user's name for each group."""
    layers = defaultdict(list)
    for path in shapes:
        if match := re.fullmatch(r"(.+)/vars/\d+", path):
            layers[match[1]].append(path)
    names = {path: path for path in shapes}
    for layer, paths in layers.items():
        numbered = [f"{layer}/vars/{number}" for number in range(len(paths))]
        if set(paths) == set(numbered):
            ranks = "".join(str(len(shapes[path])) for path in numbered)
            words = _variable_names(layer, layer_names.get(layer, ""), ranks)
            home = _layer_path(layer, layer_names)
            names |= {path: f"{home}/{word}" for path, word in zip(numbered, words, strict=False)}
    return names if len(set(names.values())) == len(names) else {path: path for path in shapes}


def _variable_names(layer: str, given: str, ranks: str) -> list[str]:
    *parents, last = layer.split("/")
    # A layer in a list is stored under its class name. For an attribute, guess from its names.
    clues = (last,) if parents and parents[-1] in _LISTS else (given, last)
    for kind, pattern, words in _VARIABLES:
        is_kind = any(re.fullmatch(rf"(.*_)?{kind}(_\d+)?", clue) for clue in clues)
        if is_kind and re.fullmatch(pattern, ranks):
            return words.split()
    return [f"vars/{number}" for number in range(len(ranks))]


def _layer_path(layer: str, layer_names: Mapping[str, str]) -> str:
    parts = layer.split("/")
    path: list[str] = []
    for depth, part in enumerate(parts, 1):
        given = layer_names.get("/".join(parts[:depth]))
        if given and depth > 1 and parts[depth - 2] in _LISTS:
            path[-1] = given
        else:
            path.append(part)
    return "/".join(path)
