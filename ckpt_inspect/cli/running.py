"""Run one command. Any error becomes a short message and an exit status."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from ..errors import CheckpointError
from ..overwriting import refuse_to_replace
from .arguments import parse

DEBUG_VARIABLE = "CKPT_INSPECT_DEBUG"
# The options that name an output, each with the inputs that it may be a newer version of.
_OUTPUTS = {"output": ("start",), "save_mapping": ("start", "mapping"), "plot": ()}


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    options = parse(sys.argv[1:] if argv is None else list(argv))
    try:
        with _plain_warnings(), _stopping_cleanly():
            _refuse_to_write_over_arguments(options)
            # Imported only now, so that --help and --version need not wait for NumPy.
            module = import_module(f".{options.module}", __package__)
            status = getattr(module, options.command)(options)
            sys.stdout.flush()
        return int(status or 0)
    except CheckpointError as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        return _fail("stopped.", 130)
    except BrokenPipeError:  # as in `ckpt-inspect show FILE | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
    except MemoryError:
        return _fail("out of memory.")
    except Exception as error:
        if os.environ.get(DEBUG_VARIABLE):
            raise
        return _fail(
            f"unexpected {type(error).__name__}: {str(error)[:300]}\n"
            f"This is a bug. Set {DEBUG_VARIABLE}=1 to see where it happened."
        )


def _refuse_to_write_over_arguments(options: Namespace) -> None:
    """Every other argument that names a file is an input, as is the file of `model.py:NAME`."""
    for output in _OUTPUTS.keys() & {name for name, value in vars(options).items() if value}:
        inputs = [
            Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises on ~nobody)
            for option, value in vars(options).items()
            if option not in (output, *_OUTPUTS[output])
            for text in (value if isinstance(value, list) else [value])
            if isinstance(text, str)
            for name in (text, text.rpartition(":")[0] or text)
        ]
        if (path := Path(getattr(options, output)).expanduser()).is_file():
            refuse_to_replace(path, None, inputs)


def _fail(message: str, status: int = 1) -> int:
    from ..render.units import printable

    print("ckpt-inspect:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return status


@contextmanager
def _plain_warnings() -> Iterator[None]:
    def show(message: Warning | str, *_: object, **__: object) -> None:
        _fail(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # users cannot act on these
        warnings.showwarning = show
        yield


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """A job scheduler's SIGTERM acts as Ctrl-C does, so that partial files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
