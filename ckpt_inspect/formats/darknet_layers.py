"""The tensors that a Darknet file holds, in order, worked out from its .cfg or from a target."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from ..dtypes import Shape, is_float
from ..errors import CheckpointError
from ..tensor import Tensor

# One layer's tensors by name, in the order of the file.
Layer = dict[str, Shape]
_NORM = ("scales", "rolling_mean", "rolling_variance")
_ALIASES = {"conv": "convolutional", "conn": "connected", "max": "maxpool", "avg": "avgpool"}
# The order of the gates in the fork, and in the original.
_GATES = {
    "gru": (
        "input_z input_r input_h state_z state_r state_h",
        "state_z state_r state_h input_z input_r input_h",
    ),
    "lstm": ("wf wi wg wo uf ui ug uo", "wi wf wo wg ui uf uo ug"),
}
FLIPPED = ":flipped"  # ends the name of a kernel that is stored with its filters last
_SAME_SIZE = (
    "contrastive",
    *("dropout", "softmax", "soft", "cost", "yolo", "gaussian_yolo", "region", "detection"),
    *("activation", "logistic", "l2norm", "normalization", "lrn", "sam", "empty", "silence"),
)


class Dialect(NamedTuple):
    """Where the original Darknet and the fork of YOLOv4 store other things, or in another order."""

    original_gru: bool
    original_lstm: bool
    batchnorm_has_biases: bool

    @classmethod
    def of(cls, version: tuple[int, ...]) -> Dialect:
        """The fork writes 0.2.5 and the original 0.2.0. Both wrote 0.1.0, with the fork's GRU."""
        is_fork = version >= (0, 2, 5)
        return cls(version >= (0, 2) and not is_fork, not is_fork, is_fork)


class _Size(NamedTuple):
    channels: int
    height: int
    width: int


class _Section(NamedTuple):
    kind: str
    where: str
    options: dict[str, str]

    def numbers(self, key: str) -> list[int]:
        try:
            return [int(text) for text in self.options[key].rstrip(", ").split(",")]
        except (KeyError, ValueError):
            raise CheckpointError(
                f"{self.where}: [{self.kind}] needs a whole number for {key}."
            ) from None

    def number(self, key: str, default: int | None = None) -> int:
        return default if default is not None and key not in self.options else self.numbers(key)[0]

    def stride(self, axis: str) -> int:
        return max(1, self.number(f"stride_{axis}", self.number("stride", 1)))


def from_cfg(text: str, label: str, dialect: Dialect) -> list[Layer]:
    net, *sections = _sections(text, label)
    size = _Size(net.number("channels", 0), net.number("height", 0), net.number("width", 0))
    if not size.channels:
        size = _Size(net.number("inputs"), 1, 1)
    outputs: list[_Size] = []
    layers = []
    for index, section in enumerate(sections):
        tensors = _tensors(section, size, dialect)
        layers.append({f"{index}.{name}": shape for name, shape in tensors.items()})
        size = _output(section, size, outputs)
        outputs.append(size)
    return [layer for layer in layers if layer]


def _sections(text: str, label: str) -> list[_Section]:
    sections = []
    for number, raw in enumerate(text.split("\n"), 1):
        line, where = re.split("[#;]", raw)[0].strip().lower(), f"{label}, line {number}"
        if line.startswith("["):
            kind = line.strip("[] ")
            sections.append(_Section(_ALIASES.get(kind, kind), where, {}))
        elif "=" in line and sections:
            key, _, value = line.partition("=")
            sections[-1].options.setdefault(key.strip(), value.strip())
        elif line:
            raise CheckpointError(
                f"{where}: expected [section] or key=value. Is it a Darknet .cfg?"
            )
    if not sections or sections[0].kind not in ("net", "network"):
        raise CheckpointError(f"{label} does not start with [net]. Is it a Darknet .cfg?")
    return sections


def _norm(channels: int, present: int = True) -> Layer:
    return dict.fromkeys(_NORM, (channels,)) if present else {}


def _convolution(shape: Shape, normalised: int) -> Layer:
    return {"biases": shape[:1], **_norm(shape[0], normalised), "weights": shape}


def _connected(outputs: int, inputs: int, normalised: int) -> Layer:
    return {"biases": (outputs,), "weights": (outputs, inputs), **_norm(outputs, normalised)}


def _tensors(section: _Section, size: _Size, dialect: Dialect) -> Layer:
    if section.number("dontload", 0):
        return {}
    normalised = section.number("batch_normalize", 0) and not section.number("dontloadscales", 0)
    if section.kind == "convolutional" and "share_index" not in section.options:
        side, groups = section.number("size", 1), max(1, section.number("groups", 1))
        shape = (section.number("filters", 1), size.channels // groups, side, side)
        layer = _convolution(shape, normalised)
        if section.number("flipped", 0):
            layer[f"weights{FLIPPED}"] = layer.pop("weights")
        return layer
    if section.kind == "connected":
        return _connected(section.number("output", 1), math.prod(size), normalised)
    if section.kind == "batchnorm":
        biases: Layer = {"biases": (size.channels,)} if dialect.batchnorm_has_biases else {}
        return biases | _norm(size.channels)
    if section.kind == "local":
        out, side = _output(section, size, []), section.number("size", 1)
        kernels = (out.height * out.width, out.channels, size.channels, side, side)
        return {"biases": tuple(out), "weights": kernels}
    if section.kind == "shortcut" and "per_" in (kind := section.options.get("weights_type", "")):
        count = len(section.numbers("from")) + 1
        return {"weights": (count, size.channels) if kind == "per_channel" else (count,)}
    if section.kind in ("implicit_add", "implicit_mul"):
        return {"weights": (section.number("filters", 128),)}
    return {
        f"{part}.{name}": shape
        for part, layer in _recurrent(section, size, normalised, dialect).items()
        for name, shape in layer.items()
    }


def _recurrent(
    section: _Section, size: _Size, normalised: int, dialect: Dialect
) -> dict[str, Layer]:
    """The layers inside a recurrent one; none for any other kind."""
    outputs, inputs = section.number("output", 1), math.prod(size)
    if section.kind in _GATES:
        is_original = dialect.original_gru if section.kind == "gru" else dialect.original_lstm
        return {
            gate: _connected(
                outputs, inputs if gate.startswith(("u", "input")) else outputs, normalised
            )
            for gate in _GATES[section.kind][is_original].split()
        }
    # The original's [rnn] needs no `hidden`: its state is as wide as its output.
    is_original = section.kind == "rnn" and dialect.original_gru
    hidden = section.number("hidden", outputs if is_original else 1)
    first = size.channels if section.kind == "crnn" else inputs
    parts = {"input": (hidden, first), "self": (hidden, hidden), "output": (outputs, hidden)}
    if section.kind == "rnn":
        return {part: _connected(*sizes, normalised) for part, sizes in parts.items()}
    if section.kind == "crnn":
        side, groups = section.number("size", 3), max(1, section.number("groups", 1))
        shapes = {part: (out, wide // groups, side, side) for part, (out, wide) in parts.items()}
        return {part: _convolution(shape, normalised) for part, shape in shapes.items()}
    return {}


def _output(section: _Section, size: _Size, outputs: list[_Size]) -> _Size:
    kind, side = section.kind, section.number("size", 1)
    if kind in ("convolutional", "local"):
        padding = side // 2 if section.number("pad", 0) else section.number("padding", 0)
        return _slide(section, size, section.number("filters", 1), 2 * padding - side)
    if kind in ("maxpool", "local_avgpool"):
        side = section.number("size", section.number("stride", 1))
        if section.number("maxpool_depth", 0):
            return size._replace(channels=section.number("out_channels", 1))
        return _slide(section, size, size.channels, section.number("padding", side - 1) - side)
    if kind == "route":
        joined = [_earlier(section, index, outputs) for index in section.numbers("layers")]
        channels = sum(part.channels for part in joined) // max(1, section.number("groups", 1))
        return joined[0]._replace(channels=channels)
    if kind == "scale_channels":
        return _earlier(section, section.number("from"), outputs)
    if kind in ("upsample", "reorg", "reorg3d", "reorg_old"):
        step = max(1, section.number("stride", 2 if kind == "upsample" else 1))
        if kind != "upsample" and not section.number("reverse", 0):
            return _Size(size.channels * step**2, size.height // step, size.width // step)
        channels = size.channels if kind == "upsample" else size.channels // step**2
        return _Size(channels, size.height * step, size.width * step)
    if kind == "crop":
        return _Size(size.channels, section.number("crop_height"), section.number("crop_width"))
    if kind == "crnn":
        return size._replace(channels=section.number("output", 1))
    if kind in ("connected", "rnn", *_GATES):
        return _Size(section.number("output", 1), 1, 1)
    if kind in ("implicit_add", "implicit_mul"):
        return _Size(section.number("filters", 128), 1, 1)
    if kind == "avgpool":
        return _Size(size.channels, 1, 1)
    if kind in (*_SAME_SIZE, "shortcut", "batchnorm"):
        return size
    raise CheckpointError(
        f"{section.where}: the layout of a [{kind}] layer is not known, so no later weight can be "
        "placed. Remove it and what follows from a copy of the .cfg, and open with partial=True."
    )


def _slide(section: _Section, size: _Size, channels: int, margin: int) -> _Size:
    height = (size.height + margin) // section.stride("y") + 1
    return _Size(channels, height, (size.width + margin) // section.stride("x") + 1)


def _earlier(section: _Section, index: int, outputs: list[_Size]) -> _Size:
    if not -len(outputs) <= index < len(outputs):
        raise CheckpointError(f"{section.where}: there is no earlier layer {index}. Correct it.")
    return outputs[index]


def from_target(target: Mapping[str, Tensor], channels_last: bool, label: str) -> list[Layer]:
    """Each kernel, with its bias or the batch norm after it, is taken for one Darknet layer."""
    modules = list(_modules(target))
    layers: list[Layer] = []
    while modules:
        name, shapes = modules.pop(0)
        kernels = [shape for shape in shapes if len(shape) > 1]
        if len(kernels) != 1 or len(kernels[0]) not in (2, 4):
            raise CheckpointError(
                f"{label} cannot be cut by the target: {name!r} is neither a convolution, a dense "
                "layer nor the batch norm after one. Give the model's .cfg with cfg=."
            )
        shape = kernels[0]
        if channels_last:
            shape = (shape[3], shape[2], *shape[:2]) if len(shape) == 4 else shape[::-1]
        normalised = bool(modules) and modules[0][1] == [shape[:1]] * 4
        if normalised:
            modules.pop(0)
        if len(shape) == 4:
            layer = _convolution(shape, normalised)
        else:
            layer = _connected(shape[0], shape[1], normalised)
        layers.append({f"{len(layers)}.{part}": sizes for part, sizes in layer.items()})
    return layers


def _modules(target: Mapping[str, Tensor]) -> Iterator[tuple[str, list[Shape]]]:
    weights = (tensor for tensor in target.values() if tensor.shape and is_float(tensor.dtype))
    for module, tensors in groupby(weights, lambda tensor: re.sub(r"[./][^./]*$", "", tensor.name)):
        yield module, [tensor.shape for tensor in tensors]
