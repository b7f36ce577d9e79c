"""Find a mapping from the flow of data, whatever the names. `docs/porting.md` has the method."""

from .solver import Solution, solve

__all__ = ["Solution", "solve"]
