"""Stream a source through a mapping into a file."""

from .converting import convert
from .plan.recipe import mapped
from .report import Report

__all__ = ["Report", "convert", "mapped"]
