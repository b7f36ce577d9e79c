"""Moved to `kernels.workspace`."""

from .kernels.workspace import workspace

__all__ = ["workspace"]
