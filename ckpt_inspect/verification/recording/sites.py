"""Where in the user's code a module was called."""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import NamedTuple

_OURS = __name__.partition(".")[0]


class Site(NamedTuple):
    """`owner` is the class of the `self` whose method made the call, if a method did."""

    code: CodeType
    line: int
    owner: type | None


def calling_site(framework: str) -> Site | None:
    """From within a hook: the innermost frame of the model that is not the framework's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _package(frame) == _OURS:
        frame = frame.f_back
    while frame is not None and (_package(frame) == framework or _is_wrapper(frame)):
        frame = frame.f_back
    if frame is None or _package(frame) == _OURS:
        return None
    code = frame.f_code
    is_method = code.co_argcount > 0 and "." in code.co_qualname.rpartition("<locals>.")[2]
    return Site(code, frame.f_lineno, _class_of(frame) if is_method else None)


def _class_of(frame: FrameType) -> type | None:
    # Not from `f_locals`, whose snapshot would keep the frame's tensors alive.
    found = frame.f_globals.get(frame.f_code.co_qualname.partition(".")[0])
    return found if isinstance(found, type) else None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_wrapper(frame: FrameType) -> bool:
    return frame.f_code.co_name == "__call__"
