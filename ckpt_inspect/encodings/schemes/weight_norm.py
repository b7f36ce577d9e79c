"""Weight norm stores a direction `v` and a magnitude `g`, and the weight is g * v / |v|."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from ...description import Description
from ...dtypes import Shape
from ...entries import Derived, Doubt
from ...ops import Op, Ops, Reshape, Transpose
from ...ops.fitting import squeezed
from ...tensor import Tensor
from ..encoded import Encoded, Stage
from ..parametrized import WEIGHT_NORM, parametrized

STAGE: Stage = "reparametrised"
SCHEME = "weight norm"

_WEIGHT = re.compile(r"(^|[./_])(weight|kernel|bias)(_\w+)?$")
# Flax names the magnitude after its kernel, inside the wrapper.
_FLAX = re.compile(r"(|.*?/)(?:WeightNorm_\d+/)?([^/]+/kernel)/scale")


def find(tensors: Mapping[str, Tensor], description: Description) -> Iterator[Encoded]:
    for name, parts in parametrized(tensors).items():
        if set(parts) == set(WEIGHT_NORM):
            yield _encoded(name, parts["original1"], parts["original0"], tensors)
    for magnitude in [key for key in tensors if key.endswith("/scale")]:
        if found := _FLAX.fullmatch(magnitude):
            kernel = found[1] + found[2] if found[1] + found[2] in tensors else found[0][:-6]
            if kernel in tensors:
                yield _encoded(kernel, kernel, magnitude, tensors)
    for layer in [key[:-1] for key in tensors if key.endswith("/g")]:  # TensorFlow and its add-ons
        held = (layer + leaf for leaf in ("v", "V", "layer/kernel", "kernel"))
        kernel = next((key for key in held if key in tensors), "")
        if kernel and tensors[kernel].shape[1:][-1:] == squeezed(tensors[f"{layer}g"].shape) != ():
            name = kernel if kernel.endswith("kernel") else f"{layer}kernel"
            yield _encoded(name, kernel, f"{layer}g", tensors)
    for magnitude in [key for key in tensors if key.endswith("_g")]:
        name = magnitude.removesuffix("_g")
        if (direction := f"{name}_v") in tensors:
            if _is_pair(name, tensors[direction].shape, tensors[magnitude].shape):
                yield _encoded(name, direction, magnitude, tensors)
        elif name.rpartition(".")[2] == "weight" and name not in tensors:
            problem = f"{magnitude!r} ({SCHEME}) lacks its direction, {direction!r}."
            yield Encoded(name, SCHEME, {"magnitude": magnitude}, problem=problem)


def parts_from_weight(
    target: Encoded, shape: Shape, tensors: Mapping[str, Tensor]
) -> dict[str, Ops] | None:
    """By key, the ops that make each part of a weight-normed target from its plain weight.

    `shape` is the weight's, in the target's layout, and `tensors` are the target's stored ones.
    None if the target is encoded in another way.
    """
    if not target.scheme.startswith(SCHEME) or target.problem:
        return None
    arguments = target.derived[-1].ops[0].arguments
    norm, magnitude = Op("norm", **arguments), tensors[target.parts["magnitude"]].shape
    reshape = () if norm.result_shape(shape) == magnitude else (Op("reshape", shape=magnitude),)
    return {
        target.parts["direction"]: (Op("direction", **arguments),),
        target.parts["magnitude"]: (norm, *reshape),
    }


def parts_from_parts(
    source: Encoded, target: Encoded, shape: Shape, ops: Ops, tensors: Mapping[str, Tensor]
) -> dict[str, tuple[str, Ops]] | None:
    """By the target's key, the source's and its ops, if both are normed along the same axis.

    `ops` take the source's weight, of `shape`, to the target's layout.
    """
    if not (source.scheme.startswith(SCHEME) and target.scheme.startswith(SCHEME)):
        return None
    axis, wanted = (x.derived[-1].ops[0].arguments.get("axis") for x in (source, target))
    for op in ops:
        if axis is None:
            break
        before, shape = shape, op.result_shape(shape)
        if isinstance(op, Transpose):
            axis = op.arguments["axes"].index(axis)
        elif isinstance(op, Reshape) and before[axis] > 1 and squeezed(before) == squeezed(shape):
            axis = [at for at, n in enumerate(shape) if n != 1][len(squeezed(before[:axis]))]
        elif op.name != "flip" or axis in op.arguments["axes"]:
            return None
    if axis != wanted:
        return None
    magnitude = (Op("reshape", shape=tensors[target.parts["magnitude"]].shape),)
    ways = {"direction": ops, "magnitude": magnitude}
    return {target.parts[role]: (source.parts[role], way) for role, way in ways.items()}


def _is_pair(name: str, direction: Shape, magnitude: Shape) -> bool:
    """A gate and a value are called g and v too, but they have one shape."""
    if _WEIGHT.search(name):
        return direction != magnitude or len(squeezed(direction)) < 2
    is_torchs = len(magnitude) in (0, len(direction)) and direction != magnitude
    return is_torchs and bool(_axes(direction, magnitude))


def _axes(direction: Shape, magnitude: Shape) -> list[int | None]:
    """The axes that the magnitude may run along, the likeliest first. None is for one value."""
    long = [axis for axis, n in enumerate(magnitude) if n != 1]
    if len(long) != 1:
        return [] if long else [None]
    place = long[0]
    fitting: list[int | None] = [a for a, n in enumerate(direction) if n == magnitude[place]]
    if len(magnitude) == 1:  # Paddle's
        return fitting
    if place and place == len(magnitude) - 1:  # MindSpore's Conv1d has one axis more than torch's
        place = len(direction) - 1
    return [place] if place in fitting else []


def _encoded(name: str, direction: str, magnitude: str, tensors: Mapping[str, Tensor]) -> Encoded:
    parts = {"direction": direction, "magnitude": magnitude}
    v, g = tensors[direction], tensors[magnitude]
    axes = _axes(v.shape, g.shape)
    if name.endswith("kernel") and len(v.shape) - 1 in axes:  # its outputs come last
        axes = [len(v.shape) - 1]
    if not axes:
        problem = (
            f"{magnitude!r} ({SCHEME}) is {list(g.shape)}, which fits no axis of {direction!r}, "
            f"{list(v.shape)}."
        )
        return Encoded(name, SCHEME, parts, problem=problem)
    op = Op("weight_norm") if axes[0] is None else Op("weight_norm", axis=axes[0])
    doubt = Doubt(
        "encoding",
        f"{magnitude} fits the axes {' and '.join(map(str, axes))}; axis {axes[0]} was taken. "
        "If the layer has another dim, change the axis of its weight_norm op.",
    )
    # Some ports keep the last result as a parameter, under the weight's own name.
    return Encoded(
        name,
        SCHEME + ("" if axes[0] is None else f" along axis {axes[0]}"),
        parts,
        (Derived(f"{name}:normed", (v.name, g.name), (op,)),),
        "g * v / |v|",
        unneeded=(name,) * (name in tensors and name != direction),
        doubts=(doubt,) * (len(axes) > 1),
    )
