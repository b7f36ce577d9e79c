"""Group tensors into layers, and find which parameter of its layer each one is."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, pairwise

from ...naming.families import natural_key
from ...ops.fitting import squeezed
from ...tensor import Tensor
from .. import settings, vocabulary, words
from ..layer import Layer
from ..words import Path
from .paths import plain_paths

Members = list[tuple[str, Tensor, int]]  # last name, tensor, place in the file

_SEPARATOR = re.compile(r"[./]+")
_OUTPUT = re.compile(r":[0-9]+$")
_RECURRENT = re.compile(vocabulary.RECURRENT_PARAM)
_ENDING = re.compile(rf"(.+?)_({'|'.join(vocabulary.PARAM_ENDINGS)})")
_FOLDED_NAME = re.compile(vocabulary.FOLDED_GRAPH_TENSOR)
_GRAPH_NAME = re.compile(vocabulary.GRAPH_KERNEL)


def group(tensors: Iterable[tuple[str, Tensor]]) -> list[Layer]:
    """Layers in the order of their first tensor. A tensor of no known name is its own layer."""
    modules: dict[Path, Members] = {}
    names = {}
    for position, (name, tensor) in enumerate(tensors):
        names[tensor.name] = name
        *parts, leaf = _SEPARATOR.split(_OUTPUT.sub("", name) if ":" in name else name)
        while parts and leaf.lower() in vocabulary.STORAGE_PARTS:
            leaf = parts.pop()
        module = tuple([part for part in parts if part.lower() not in vocabulary.STORAGE_PARTS])
        modules.setdefault(module, []).append((leaf, tensor, position))
    paths = plain_paths([words.segments(module) for module in modules])
    layers = [
        x for module in zip(paths, modules.values(), strict=True) for x in _layers_of(*module)
    ]
    layers = _with_graph_biases(layers, names)
    _mark_series(layers)
    layers = _with_parted_biases(layers)
    _link_hosts(layers)
    return sorted(_with_graph_weights(layers, names), key=lambda layer: layer.position)


def _mark_series(layers: list[Layer]) -> None:
    """Flag layers that are numbered through the whole model, such as `conv2d_57`."""
    numbered = [x for x in layers if len(x.own_numbers) == 1 and x.templates[-1]]
    lengths = Counter((layer.templates, layer.indices) for layer in numbered)
    for layer in numbered:
        if lengths[layer.templates, layer.indices] >= settings.SHORTEST_SERIES:
            layer.in_series = True
            layer.read_path()


def _layers_of(path: Path, members: Members) -> Iterator[Layer]:
    if path[-1:] == ("vars",):
        path, members = path[:-1], _named_by_position(members)
    layers: dict[Path, Layer] = {}
    for leaf, tensor, position in _with_explicit_names(members):
        inner, param = _read_leaf(leaf)
        if inner in layers and param in layers[inner].tensors:
            inner, param = (leaf, *(f"copy{position}",) * ((leaf,) in layers)), "weight"
        layer = layers[inner] = layers.get(inner) or Layer((*path, *inner), {}, position)
        layer.tensors[param] = tensor
        if param in ("weight", "table") or (param == "scale" and not layer.leaf):
            layer.leaf, layer.position = leaf.lower(), position
    for layer in layers.values():
        yield from _with_plain_params(layer)


def _with_parted_biases(layers: list[Layer]) -> list[Layer]:
    """A wrapper, such as weight norm, can leave the bias one level above or below its kernel."""
    biases = {x.path: x for x in layers if list(x.tensors) == ["bias"] and len(x.main.shape) == 1}
    kernels: dict[Path, list[Layer]] = {}
    for layer in layers if biases else ():
        if list(layer.tensors) == ["weight"] and len(layer.main.shape) > 1:
            kernels.setdefault(layer.path[:-1], []).append(layer)
    joined = set()
    for path, bias in biases.items():
        near = [
            *kernels.get(path, ()),
            *(x for x in kernels.get(path[:-2], ()) if x.path == path[:-1]),
        ]
        near = [x for x in near if x.leaf in vocabulary.PARAMS and len(x.tensors) == 1]
        if (
            path
            and len(near) == 1
            and bias.main.size in near[0].main.shape
            and not bias.has("head")
        ):
            near[0].tensors["bias"] = bias.main
            joined.add(bias)
    return [layer for layer in layers if layer not in joined]


def _link_hosts(layers: list[Layer]) -> None:
    """A scale beside a kernel is told from its equals by that kernel's name, and a block's own
    parameter by the block's number."""
    blocks = {layer.path[:depth] for layer in layers for depth in range(1, len(layer.path))}
    kernels = {layer.path: layer for layer in layers if len(layer.main.shape) > 1}
    for layer in layers:
        if len(layer.tensors) == 1 and layer.path[1:] and (host := kernels.get(layer.path[:-1])):
            layer.host = host
            layer.read_path()
        elif layer.path in blocks and layer.own_numbers and len(layer.main.shape) == 1:
            layer.is_of_block = True
            layer.read_path()


@lru_cache(maxsize=1 << 14)
def _read_leaf(leaf: str) -> tuple[Path, str]:
    """The part of the last name that still belongs to the path, and the parameter."""
    lower = leaf.lower()
    if lower in vocabulary.PARAMS:
        return (), vocabulary.PARAMS[lower]
    if found := _RECURRENT.fullmatch(lower):
        return tuple(part for part in found.group(3, 4, 2) if part), found[1]
    if found := _ENDING.fullmatch(lower):
        return words.segments([leaf[: found.end(1)]]), vocabulary.PARAMS[found[2]]
    return words.segments([leaf]), "weight"


def _named_by_position(members: Members) -> Members:
    members = sorted(members, key=lambda member: (len(member[0]), member[0]))
    ranks = [len(tensor.shape) for _, tensor, _ in members]
    form = "".join("m" if rank > 1 else "v" for rank in ranks)
    leaves = vocabulary.POSITIONAL_PARAMS.get(form, ())
    if form.startswith("mm") and len(form) < 4:
        first, second = (tensor.shape for _, tensor, _ in members[:2])
        if ranks[:2] == [2, 2]:
            leaves = ("kernel", "recurrent_kernel", "bias") if first[1] == second[1] else ()
        elif ranks[0] == ranks[1]:
            leaves = ("depthwise_kernel", "pointwise_kernel", "bias")
        else:
            leaves = ("kernel", "bias")
    if len(leaves) < len(members):
        shapes = [tensor.shape for _, tensor, _ in members]
        if [kernel[:-2] + kernel[-1:] for kernel in shapes[::2]] != shapes[1::2]:
            return members
        leaves = tuple(f"{at // 2}_{('kernel', 'bias')[at % 2]}" for at in range(len(members)))
    return [(leaf, *member[1:]) for leaf, member in zip(leaves, members, strict=False)]


def _with_explicit_names(members: Members) -> Members:
    """Where one module holds two kernels, name which of them its bias belongs to."""
    leaves = {leaf for leaf, _, _ in members}
    renamed = next((new for sign, new in vocabulary.EXPLICIT_NAMES.items() if sign in leaves), {})
    return [(renamed.get(leaf, leaf), tensor, at) for leaf, tensor, at in members]


def _with_plain_params(layer: Layer) -> Iterator[Layer]:
    """A scale and a table are weights. A module that holds a kernel and a norm is two layers."""
    tensors = layer.tensors
    if "table" in tensors and "weight" in tensors:
        table = {"weight": tensors.pop("table")}
        yield Layer((*layer.path, "embedding"), table, layer.position, "embedding")
    elif "table" in tensors:
        tensors["weight"] = tensors.pop("table")
        layer = replace(layer, path=(*layer.path, "embedding"))
    has_kernel = "weight" in tensors and len(tensors["weight"].shape) > 1
    if ("weight" in tensors and "scale" in tensors) or (has_kernel and "mean" in tensors):
        moved = ("scale", "bias", "mean", "variance") if "mean" in tensors else ("scale",)
        norm = {param: tensors.pop(param) for param in moved if param in tensors}
        inner = "norm" if "mean" in norm else "scale"
        yield from _with_plain_params(Layer((*layer.path, inner), norm, layer.position + 0.5))
    elif "scale" in tensors:
        tensors["weight"] = tensors.pop("scale")
    if list(tensors) == ["bias"] and len(squeezed(tensors["bias"].shape)) > 1:
        tensors["weight"] = tensors.pop("bias")
        layer = replace(layer, path=(*layer.path, "bias"))
    yield layer


def _with_graph_biases(layers: list[Layer], names: dict[str, str]) -> list[Layer]:
    """An ONNX export that folds a norm into a convolution numbers the kernel, then its bias."""
    numbered = {
        int(found[1]): layer
        for layer in layers
        if (found := _FOLDED_NAME.fullmatch(names[layer.main.name]))
    }
    joined = set()
    for number, kernel in numbered.items():
        bias = numbered.get(number + 1)
        if bias and len(kernel.main.shape) > 2 and bias.main.shape == kernel.main.shape[:1]:
            kernel.tensors["bias"], kernel.leaf = bias.main, "weight"
            joined.add(bias)
    return [layer for layer in layers if layer not in joined]


def _with_graph_weights(layers: list[Layer], plain: dict[str, str]) -> list[Layer]:
    """Join each numbered kernel of an ONNX export to its bias, which kept the layer's name."""
    numbered = [
        (int(found[1]), layer)
        for layer in layers
        if len(layer.main.shape) == 2 and (found := _GRAPH_NAME.fullmatch(plain[layer.main.name]))
    ]
    kernels = [layer for _, layer in sorted(numbered, key=lambda item: item[0])]
    biases = [layer for layer in layers if list(layer.tensors) == ["bias"]]
    for kernel in kernels:
        kernel.leaf = "matmul" if "MatMul" in kernel.main.name or biases else kernel.leaf
    widths = [kernel.main.shape[1] for kernel in kernels[: len(biases)]]
    if not biases or widths != [bias.main.size for bias in biases]:
        return layers
    names = [bias.main.name for bias in biases]
    is_sorted = names == sorted(names)
    is_unclear = names != sorted(names, key=natural_key) or any(a == b for a, b in pairwise(widths))
    biases = _as_they_usually_run(biases)
    forms = [(k.main.shape, b.path[:-1]) for k, b in zip(kernels, biases, strict=False)]
    for at, (kernel, bias) in enumerate(zip(kernels, biases, strict=False)):
        bias.tensors["weight"], bias.leaf = kernel.main, "matmul"
        if is_sorted and is_unclear:
            bias.doubt = (
                "The kernels have no names, and the file is sorted, which hides their order."
            )
        elif forms[at] in forms[at + 1 : at + 2] or (
            forms[at] in forms[at - 1 : at] and "outward" not in bias.own_concepts  # that runs last
        ):
            bias.doubt = (
                "The kernels are numbered as they run, which need not be as they are listed."
            )
    joined = set(kernels[: len(biases)])
    return [layer for layer in layers if layer not in joined]


def _as_they_usually_run(biases: list[Layer]) -> list[Layer]:
    """An attention module computes q, k and v in that order, however it declares them."""
    result = []
    for _, run in groupby(biases, lambda x: (x.path[:-1], x.main.size, bool(_qkv_place(x)))):
        result += sorted(run, key=_qkv_place)
    return result


def _qkv_place(layer: Layer) -> int:
    return next((at for at, word in enumerate("qkv", start=1) if word in layer.own_concepts), 0)
