"""Darknet's .weights: a short header, then bare float32 without names or shapes."""

from __future__ import annotations

import math
import re
import struct
import warnings

import numpy as np

from ...checkpoint import Checkpoint
from ...dtypes import Shape
from ...errors import CheckpointError
from ...storage import ByteSource, LocalFile
from ...tensor import Tensor
from ...text import decode
from .. import darknet_layers, limits
from ..darknet_layers import FLIPPED, Dialect, Layer
from ..input_file import InputFile
from ..regions import Region, c_strides, raw_tensor, view_tensor

SUFFIXES = (".weights",)
GUESSES = True
_VERSION = re.compile(rb"(\0\0\0\0[\x01\x02]|\x01\0\0\0\0)\0\0\0[\0-\x20]\0\0\0")
# What `darknet partial` writes: darknet53.conv.74 is the first 74 layers.
_BACKBONE = re.compile(r"\.conv\.\d+$")
_LONGEST_CFG = limits.Limit(1 << 20, "bytes in a .cfg")


def recognises(file: InputFile) -> bool:
    # The oldest files give version 0.0, which alone would match any blank file.
    is_oldest = file.name.endswith(".weights") and file.head.startswith(bytes(8))
    return file.source.size >= 16 and (is_oldest or bool(_VERSION.match(file.head)))


def read(file: InputFile) -> Checkpoint:
    version = struct.unpack_from("<3i", file.head)
    header = struct.Struct("<3iQ" if version[:2] >= (0, 2) else "<3iI")
    fields = zip(("major", "minor", "revision", "seen"), header.unpack_from(file.head), strict=True)
    body = file.whole.part(header.size, file.source.size - header.size)
    cfg = _cfg(file)
    layers, guide = _layers(file, cfg, Dialect.of(version), body.size)
    tensors, used = [], 0
    for layer in layers:
        if used == body.size and used and (file.options.partial or _BACKBONE.search(file.name)):
            break
        for name, sizes in layer.items():
            size = 4 * math.prod(limits.checked_shape(sizes, name, guide))
            if used + size > body.size:
                raise _mismatch(file, guide, layers, body, f"it ends before {name!r} is complete")
            tensors.append(_tensor(name, sizes, body.part(used, size)))
            used += size
    if left := body.size - used:
        if not file.options.partial or left % 4:
            raise _mismatch(file, guide, layers, body, f"{left:,} bytes are left over")
        tensors.append(raw_tensor("remainder", (left // 4,), "float32", body.part(used, left)))
    if cfg is None:
        _check_variances(tensors, file.label, guide)
    return file.checkpoint(tensors, "darknet", "darknet", dict(fields))


def _layers(
    file: InputFile, cfg: ByteSource | None, dialect: Dialect, size: int
) -> tuple[list[Layer], str]:
    """The layers, and the name of the .cfg or target that gave them."""
    like = file.options.like
    if cfg is not None:
        _LONGEST_CFG.check(cfg.size, cfg.label)
        text = decode(Region.of(cfg).read_header(), cfg.label)
        layers = darknet_layers.from_cfg(text, cfg.label, dialect)
        if _bytes_of(layers) != size:  # the fork added these biases without a new version
            dialect = dialect._replace(batchnorm_has_biases=not dialect.batchnorm_has_biases)
            others = darknet_layers.from_cfg(text, cfg.label, dialect)
            layers = others if _bytes_of(others) == size else layers
        return layers, cfg.label
    if like is None:
        raise CheckpointError(
            f"{file.label} holds Darknet weights, which carry no names or shapes. Put the model's "
            ".cfg beside it under the same name, or give cfg=PATH, or like=TARGET."
        )
    channels_last = like.framework in ("tensorflow", "keras", "flax")
    return darknet_layers.from_target(like, channels_last, file.label), f"the target {like.label}"


def _cfg(file: InputFile) -> ByteSource | None:
    if file.options.cfg is not None:
        file.companions.append(LocalFile.at(file.options.cfg))
        return file.companions[-1]
    stem = (
        _BACKBONE.sub("", file.name) if _BACKBONE.search(file.name) else file.name.rsplit(".", 1)[0]
    )
    # Training saves yolov3_final.weights and yolov3_10000.weights from yolov3.cfg.
    trained_from = re.sub(r"_(final|last|best|ema|\d+)$", "", stem)
    if named := file.companion(f"{stem}.cfg") or file.companion(f"{trained_from}.cfg"):
        return named
    others = [name for name in file.folder.names() if name.endswith(".cfg") and name != "setup.cfg"]
    return file.companion(others[0]) if len(others) == 1 and file.options.like is None else None


def _tensor(name: str, shape: Shape, values: Region) -> Tensor:
    if not name.endswith(FLIPPED):
        return raw_tensor(name, shape, "float32", values)
    strides = (1, *(shape[0] * stride for stride in c_strides(shape[1:])))
    return view_tensor(name.removesuffix(FLIPPED), shape, "float32", values, 0, strides)


def _bytes_of(layers: list[Layer]) -> int:
    return sum(4 * math.prod(shape) for layer in layers for shape in layer.values())


def _mismatch(
    file: InputFile, guide: str, layers: list[Layer], body: Region, fault: str
) -> CheckpointError:
    needed = _bytes_of(layers)
    return CheckpointError(
        f"{file.label} does not fit {guide}: {fault} (it has {body.size:,} bytes of weights, and "
        f"the layers take {needed:,}). It is cut short or belongs to another model. If one of the "
        "two is only the first layers of the other, open it with partial=True (--partial)."
    )


def _check_variances(tensors: list[Tensor], label: str, guide: str) -> None:
    """Warn of a negative variance, a sign that the layers are in the wrong order."""
    for tensor in tensors:
        if tensor.name.endswith("rolling_variance") and np.any(tensor.read() < 0):
            warnings.warn(
                f"{label} may not fit {guide}: {tensor.name!r} would be negative, so the layers "
                "are probably not those of the file, or not in its order. Give its .cfg with cfg=.",
                stacklevel=1,
            )
            return
