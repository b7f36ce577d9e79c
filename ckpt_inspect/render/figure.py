"""Figures without pyplot: safe on any thread, and freed like any other object."""

from __future__ import annotations

import io
import warnings

from matplotlib.figure import Figure

from .units import shortened

BLUE, ORANGE, RED = "#0072b2", "#e69f00", "#d55e00"  # told apart without full colour vision


class NotebookFigure(Figure):
    """Shows in a notebook even where pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # names in any script
            self.savefig(buffer, format="png")
        return buffer.getvalue()


def new_figure(width: float, height: float) -> NotebookFigure:
    return NotebookFigure(figsize=(width, height), layout="constrained", facecolor="white")


def label(text: str, limit: int = 48) -> str:
    """A name for an axis or a title. Matplotlib would read dollar signs as mathematics."""
    return shortened(text, limit).replace("$", r"\$")
