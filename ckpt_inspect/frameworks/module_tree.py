"""Recording and replay for models that are trees of callable modules."""

from __future__ import annotations

import inspect
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial, wraps
from typing import Any, ClassVar

from ..description import Document
from . import self_description
from .protocol import Arguments, Module, Observer, TargetAdapter, Undo

LONGEST_SETTING = 8  # integers in a tuple such as a kernel size


class ModuleTreeAdapter(TargetAdapter):
    """A subclass lists the modules and says how to watch one: by hooks, or by wrapping its call."""

    forward: ClassVar[str]  # the method whose parameters are the model's inputs

    @abstractmethod
    def named_modules(self) -> Iterable[tuple[str, Any]]:
        """Each module once, with its path. The model's own path is empty."""

    @abstractmethod
    def watch(self, module: Any, path: str, observer: Observer) -> Iterator[Undo]:
        """Have the module report its calls to the observer, and yield what removes each hook."""

    @cached_property
    def modules(self) -> dict[str, Any]:
        return dict(self.named_modules())

    def record(self, arguments: Arguments, observer: Observer) -> Any:
        return self._call("", arguments, observer, filter(None, self.modules))

    def replay(self, path: str, arguments: Arguments, observer: Observer, watched: str) -> Any:
        return self._call(path, arguments, observer, [watched])

    def rerun(
        self, path: str, arguments: Arguments, observer: Observer, watched: Collection[str]
    ) -> Any:
        return self._call(path, arguments, observer, watched)

    def _call(
        self, path: str, arguments: Arguments, observer: Observer, watched: Iterable[str]
    ) -> Any:
        with ExitStack() as hooks:
            for name in watched:
                for remove in self.watch(self.modules[name], name, observer):
                    hooks.callback(remove)
            return self.modules[path](*arguments[0], **arguments[1])

    def describe(self) -> dict[str, Module]:
        return {
            path: Module(
                type(module).__name__,
                {k: v for k, v in self.settings(module).items() if is_plain(v)},
                standard=type(module).__module__.partition(".")[0] == self.package,
            )
            for path, module in self.modules.items()
        }

    def settings(self, module: Any) -> dict[str, Any]:
        """The arguments that a module was built with, such as `eps` and `stride`."""
        return {name: value for name, value in vars(module).items() if not name.startswith("_")}

    def documents(self) -> dict[str, Document]:
        # A tensor's name need not begin with the path of its module.
        owned = ((name.rpartition(".")[0], slot.owners) for name, slot in self.slots.items())
        named = {
            p: self.modules[o[0]] for p, o in owned if o and p not in o and o[0] in self.modules
        }
        return self_description.documents(self.model, self.modules | named)

    def accepts(self, arguments: Arguments) -> bool:
        try:
            inspect.signature(getattr(self.model, self.forward)).bind(*arguments[0], **arguments[1])
        except (TypeError, ValueError):
            return False
        return True

    def is_training(self) -> bool:
        return bool(self._in_training())

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        with ExitStack() as undo:
            for module in self._in_training():
                undo.callback(setattr, module, "training", True)
                module.training = False
            yield

    def _in_training(self) -> list[Any]:
        return [module for module in self.modules.values() if getattr(module, "training", False)]


def shadow(module: Any, attribute: str, value: Any) -> Undo:
    """Give one object another attribute or method, unseen by the framework's own tracking."""
    own = vars(module)
    undo = (
        partial(own.update, {attribute: own[attribute]})
        if attribute in own
        else partial(own.pop, attribute)
    )
    own[attribute] = value
    return undo


def reporting(function: Callable[..., Any], path: str, observer: Observer) -> Callable[..., Any]:
    """The function, with its calls reported as those of the module at `path`."""

    @wraps(function)
    def reported(*args: Any, **kwargs: Any) -> Any:
        observer.start(path, (args, kwargs))
        changed = observer.end(path, output := function(*args, **kwargs))
        return output if changed is None else changed

    return reported


def is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return len(value) <= LONGEST_SETTING and all(type(item) is int for item in value)
    return type(value) in (bool, int, float, str)
