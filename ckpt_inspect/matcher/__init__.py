"""Propose a mapping from names, shapes and dtypes. `proposal` runs the stages in order."""

from .proposal import propose

__all__ = ["propose"]
