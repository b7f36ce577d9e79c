"""Static views: HTML for notebooks and reports, text for terminals."""

from .checkpoint_view import checkpoint_html
from .mapping_view import mapping_html

__all__ = ["checkpoint_html", "mapping_html"]
