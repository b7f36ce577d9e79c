"""Figures without pyplot: safe on any thread, and freed like any other object."""

from __future__ import annotations

import base64
import io
import warnings
from typing import Any

from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.text import Text

from .markup import plot, view
from .units import shortened

# Told apart without full colour vision.
BLUE, ORANGE, RED, GREEN = "#0072b2", "#e69f00", "#d55e00", "#009e73"
_WIDE_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Microsoft YaHei"),
    *("PingFang SC", "Arial Unicode MS"),
)


class NotebookFigure(Figure):
    """Shows in a notebook even where pyplot was never imported."""

    def draw(self, renderer: Any) -> None:
        for text in self.findobj(Text):
            if not text.get_text().isascii():
                text.set_fontfamily([*rcParams["font.family"], *_fallback_fonts()])
        super().draw(renderer)

    def _repr_mimebundle_(self, **unused: object) -> dict[str, str]:
        """As HTML too, which can follow the notebook's theme."""
        png = base64.b64encode(self._repr_png_()).decode()
        return {"image/png": png, "text/html": view(plot(png, self.get_suptitle() or "Plot"))}

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # no installed font has it
            self.savefig(buffer, format="png")
        return buffer.getvalue()


def _fallback_fonts() -> list[str]:
    """Matplotlib's own font has no Chinese, Japanese or Korean."""
    installed = {font.name for font in fontManager.ttflist}
    return [name for name in _WIDE_FONTS if name in installed]


def new_figure(width: float, height: float) -> NotebookFigure:
    return NotebookFigure(figsize=(width, height), layout="constrained", facecolor="white")


def label(text: str, limit: int = 48) -> str:
    """A name for an axis or a title. Matplotlib would read dollar signs as mathematics."""
    return shortened(text, limit).replace("$", r"\$")
