"""The `ckpt-inspect` command."""

from .running import main

__all__ = ["main"]
