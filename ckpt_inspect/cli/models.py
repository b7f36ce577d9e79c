"""Make the model that an argument names. Only an argument runs code; no file can name a model."""

from __future__ import annotations

import importlib.util
import inspect
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import CheckpointError, nearest
from ..frameworks import is_model, is_model_file

FORMS = "file.py:NAME, package.module:NAME, or an .onnx or .keras file"
_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_CODE = re.compile(rf"(.+\.py|{_DOTTED}):({_DOTTED})(?:\(\))?")


def names_code(text: str) -> bool:
    return bool(_CODE.fullmatch(text)) and not os.path.lexists(text)


def model_from(text: str) -> Any:
    """A live model, or the path of a model's file, which `record`, `verify` and `port` take."""
    if is_model_file(text):
        return text
    if not (match := _CODE.fullmatch(text)):
        hint = f" Add the model's name, as in {text}:Net." if text.endswith(".py") else ""
        raise CheckpointError(f"{text} is no model. A MODEL is {FORMS}.{hint}")
    place, name = match.groups()
    with _running_users_code(f"Cannot import {place}", place):
        module = _from_file(place) if place.endswith(".py") else _from_folder(place, Path.cwd())
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise CheckpointError(f"{place} has no {name}.{nearest(part, dir(found))}")
        found = getattr(found, part)
    if callable(found) and not is_model(found):
        _check_takes_nothing(found, text)
        with _running_users_code(f"Cannot make {text}", place):
            found = found()
    if not is_model(found):
        raise CheckpointError(
            f"{text} gives a {type(found).__name__}. "
            "Name a model, or a class or function that makes one."
        )
    return found


def _check_takes_nothing(maker: Any, text: str) -> None:
    try:
        inspect.signature(maker).bind()
    except TypeError as error:
        raise CheckpointError(
            f"{text} needs arguments ({error}). Name a function that makes the model without any."
        ) from None
    except ValueError:  # it has no signature, so calling it will tell
        pass


def _from_file(place: str) -> ModuleType:
    if not (path := Path(place).expanduser().absolute()).is_file():
        raise CheckpointError(f"There is no file {place}.")
    parts, root = [path.stem] * (path.stem != "__init__"), path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():  # for relative imports
        parts, root = [root.name, *parts], root.parent
    if root != path.parent:
        with _importing_from(path.parent):
            return _from_folder(".".join(parts), root)
    with _importing_from(root):
        name = path.stem
        while (known := sys.modules.get(name)) is not None:
            if getattr(known, "__file__", None) == str(path):
                return known
            name += "_"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        return module


def _from_folder(name: str, folder: Path) -> ModuleType:
    with _importing_from(folder):
        return import_module(name)


_own_modules: set[str] = set()  # imported from the folder of a model


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Two ports often have files of one name, such as layers.py, and each must get its own."""
    for name in list(_own_modules):
        home = _home(name)
        if home != folder and ((folder / f"{name}.py").is_file() or (folder / name).is_dir()):
            for inner in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[inner]
    before = set(sys.modules)
    sys.path.insert(0, str(folder))  # it stays, since a model may import as it runs
    importlib.invalidate_caches()
    try:
        yield
    finally:
        new = {name for name in sys.modules.keys() - before if "." not in name}
        _own_modules.update(name for name in new if _home(name) == folder)


def _home(name: str) -> Path | None:
    """The folder that a top-level module or package lies in."""
    own = getattr(sys.modules.get(name), "__dict__", {})
    place = next(iter(own.get("__path__", ())), None) or own.get("__file__")
    return Path(place).parent if isinstance(place, str) else None


@contextmanager
def _running_users_code(failure: str, place: str) -> Iterator[None]:
    """It sees none of our arguments, prints to stderr, and does not keep Ctrl-C for itself."""
    arguments, sys.argv = sys.argv, [place]
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with redirect_stdout(sys.stderr):
            yield
    except CheckpointError:
        raise
    except (Exception, SystemExit) as error:
        raise CheckpointError(f"{failure}: {_described(error)}.") from error
    finally:
        sys.argv = arguments
        for number, handler in handlers.items():
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)


def _described(error: BaseException) -> str:
    """The error, and the last line of the user's own code that led to it."""
    said = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200].rstrip('.')}"
    libraries = (str(Path(os.__file__).parent), str(Path(__file__).parents[1]), "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries) and "site-packages" not in frame.filename:
            return f"{said} ({Path(frame.filename).name}, line {frame.lineno})"
    return said
