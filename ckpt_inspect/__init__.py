"""Map, convert and verify model weights between frameworks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each name is imported on first use, so the command line starts without pandas or widgets.
_HOMES = {
    "Checkpoint": "checkpoint",
    "CheckpointError": "errors",
    "Mapping": "mapping",
    "open": "opening",
    "propose": "matcher",
}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from .checkpoint import Checkpoint as Checkpoint
    from .errors import CheckpointError as CheckpointError
    from .mapping import Mapping as Mapping
    from .matcher import propose as propose
    from .opening import open as open


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
