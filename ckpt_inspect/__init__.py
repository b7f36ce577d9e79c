"""Map, convert and verify model weights between frameworks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .version import __version__ as __version__

# Each name is imported on first use, so the command line starts without pandas or widgets.
_HOMES = {
    "CancelledError": "errors",
    "Checkpoint": "checkpoint",
    "CheckpointError": "errors",
    "Mapping": "mapping",
    "Trace": "verification",
    "combine": "selection",
    "compare_traces": "verification",
    "convert": "conversion",
    "diff": "inspection",
    "drift": "inspection",
    "extract": "selection",
    "health": "inspection",
    "load_into": "loading",
    "open": "opening",
    "plot_tensor": "inspection",
    "port": "verification",
    "propose": "matcher",
    "record": "verification",
    "stats": "inspection",
    "verify": "verification",
    "workbench": "ui",
}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from .checkpoint import Checkpoint as Checkpoint
    from .conversion import convert as convert
    from .errors import CancelledError as CancelledError
    from .errors import CheckpointError as CheckpointError
    from .inspection import diff as diff
    from .inspection import drift as drift
    from .inspection import health as health
    from .inspection import plot_tensor as plot_tensor
    from .inspection import stats as stats
    from .loading import load_into as load_into
    from .mapping import Mapping as Mapping
    from .matcher import propose as propose
    from .opening import open as open
    from .selection import combine as combine
    from .selection import extract as extract
    from .ui import workbench as workbench
    from .verification import Trace as Trace
    from .verification import compare_traces as compare_traces
    from .verification import port as port
    from .verification import record as record
    from .verification import verify as verify


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
