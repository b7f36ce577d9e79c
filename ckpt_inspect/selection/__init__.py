"""Take part of a checkpoint, or make one out of several."""

from .combining import combine
from .extracting import extract

__all__ = ["combine", "extract"]
