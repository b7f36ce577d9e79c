"""Moved to `kernels.casting`."""

from .kernels.casting import Cast, Loss, Losses, needs_cast_op

__all__ = ["Cast", "Loss", "Losses", "needs_cast_op"]
