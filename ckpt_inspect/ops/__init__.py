"""The steps that turn source tensors into a target tensor."""

from .chain import describe, evaluate, is_join, parse_ops, result_shape
from .kinds.axes import TRANSPOSE, Flip, Reshape, Slice, Transpose, first_slice, part
from .kinds.elementwise import Cast
from .kinds.resizing import resizes
from .op import KINDS, Choice, Op, OpError, Ops, OpsLike

__all__ = [
    "KINDS",
    "TRANSPOSE",
    "Cast",
    "Choice",
    "Flip",
    "Op",
    "OpError",
    "Ops",
    "OpsLike",
    "Reshape",
    "Slice",
    "Transpose",
    "describe",
    "evaluate",
    "first_slice",
    "is_join",
    "parse_ops",
    "part",
    "resizes",
    "result_shape",
]
