"""A mapping outside the notebook: its own file, a table, a report or a script."""

from .files import SUFFIXES, dumps, export, parse, read

__all__ = ["SUFFIXES", "dumps", "export", "parse", "read"]
