"""Weights that a file stores as codes or factors: recognise them, and say how to compute them."""

from .decoding import Decoding, decode
from .encoded import Encoded

__all__ = ["Decoding", "Encoded", "decode"]
