"""The workbench. Imports point down its folders: widget, actions, panes, frontend, state."""

from .widget.launching import workbench

__all__ = ["workbench"]
