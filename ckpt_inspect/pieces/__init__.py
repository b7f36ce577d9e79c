"""Tensors that are stored in pieces, as parallel training saves them."""

from .assembling import assembled, assembled_flat, assembly_of, concatenated, cut_of
from .piece import Deferred, Piece

__all__ = [
    "Deferred",
    "Piece",
    "assembled",
    "assembled_flat",
    "assembly_of",
    "concatenated",
    "cut_of",
]
