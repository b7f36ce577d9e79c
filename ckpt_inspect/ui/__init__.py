"""The workbench: a widget over the same calls that scripts use."""

from typing import TYPE_CHECKING, Any

__all__ = ["workbench"]

if TYPE_CHECKING:
    from .entry import workbench


def __getattr__(name: str) -> Any:  # the command line imports `starter`, and needs no widgets
    if name != "workbench":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .entry import workbench

    return workbench
