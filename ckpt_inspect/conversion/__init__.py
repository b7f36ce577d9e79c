"""Stream a source through a mapping into a file."""

from .converting import convert
from .plan import mapped
from .report import Report

__all__ = ["Report", "convert", "mapped"]
