"""The version, apart from the package root so that importing it makes no import cycle."""

__version__ = "0.1.0"
