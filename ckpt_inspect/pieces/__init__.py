"""Tensors that are stored in pieces, as parallel training saves them."""

from .assembling import assembled, assembled_flat, assembly_of, concatenated, cut_of
from .coverage import GapError
from .piece import Deferred, Piece, resolved
from .replicas import EqualReplicas, differing_replicas

__all__ = [
    "Deferred",
    "EqualReplicas",
    "GapError",
    "Piece",
    "assembled",
    "assembled_flat",
    "assembly_of",
    "concatenated",
    "cut_of",
    "differing_replicas",
    "resolved",
]
