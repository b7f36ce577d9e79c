"""The steps that turn source tensors into a target tensor."""

from .chain import KINDS, describe, evaluate, is_join, parse_ops, result_shape
from .op import Op, OpError, Ops, OpsLike

__all__ = [
    "KINDS",
    "Op",
    "OpError",
    "Ops",
    "OpsLike",
    "describe",
    "evaluate",
    "is_join",
    "parse_ops",
    "result_shape",
]
