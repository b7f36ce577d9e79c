"""What an adapter must offer: `Adapter` for a source, `TargetAdapter` for a target too."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ..description import Document
from ..dtypes import Array, Shape
from ..errors import CheckpointError

Undo = Callable[[], object]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Slot(NamedTuple):
    """One weight of a model. Tied names share one `tensor`, which then has several `owners`."""

    tensor: Any
    shape: Shape
    dtype: str
    owners: tuple[str, ...]  # paths of the modules that hold it
    is_trainable: bool = True
    has_values: bool = True
    is_int4_pairs: bool = False


@dataclass(frozen=True)
class Module:
    """A layer, container or graph node. `standard` says that the framework defines its class."""

    kind: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    standard: bool = False

    @property
    def is_training(self) -> bool:
        return bool(self.settings.get("use_batch_statistics", self.settings.get("training")))


class Observer(Protocol):
    """Is told of each module call, in order of execution. Calls may nest."""

    def start(self, path: str, arguments: Arguments) -> None: ...

    def end(self, path: str, output: Any) -> Any:
        """Returns None, or a value that the run should use instead of `output` if it can."""


class Adapter(ABC):
    """Reads and records one live model. A subclass in this package that sets `name` is found.

    Its file must import without the framework, so it reaches the framework through `library()`.
    """

    name: ClassVar[str]  # as in `Checkpoint.framework`
    package: ClassVar[str]  # the adapter is consulted only once the user has imported this
    model_kind: ClassVar[str]  # for error messages: "a torch Module"
    model_suffix: ClassVar[str] = ""  # of the files that `load_model` takes

    # How the framework spells the fixes that `verify` advises.
    eval_call: ClassVar[str] = "eval()"
    gelu_layer_approximate: ClassVar[tuple[object, object]] = ("none", "tanh")  # exact, tanh

    # The axis that holds the outputs in the weights of its own dense and convolution layers.
    dense_output_axis: ClassVar[int] = 0
    kernel_output_axis: ClassVar[int] = 0

    def __init__(self, model: Any) -> None:
        self.model = model
        self.label = type(model).__name__

    @classmethod
    def library(cls) -> Any:
        return sys.modules.get(cls.package) or import_module(cls.package)

    @classmethod
    def is_imported(cls) -> bool:
        return sys.modules.get(cls.package) is not None

    @classmethod
    @abstractmethod
    def is_model(cls, thing: object) -> bool: ...

    @classmethod
    def load_model(cls, path: Path) -> Any:
        """The model that a file holds whole. No code from the file may run."""
        raise NotImplementedError

    @classmethod
    def is_tensor(cls, thing: object) -> bool:
        return isinstance(thing, np.ndarray)

    @classmethod
    def to_array(cls, tensor: Any) -> Array:
        """The values of an activation or of a slot's tensor, without a copy if possible."""
        return np.asarray(tensor)

    @classmethod
    def incomplete(cls, tensor: Any) -> str:
        """If this process holds only a share of the tensor, a sentence that says so."""
        return ""

    def to_tensor(self, array: Array) -> Any:
        """A copy of the values, on the model's device."""
        return np.array(array, order="C")

    def device_of(self, tensor: Any) -> Any:
        """None if `to_tensor` would put it in the right place."""
        return None

    def to_tensor_on(self, device: Any, array: Array) -> Any:
        """A model can span devices, and keep some tensors on the CPU, such as lengths."""
        return self.to_tensor(array)

    @cached_property
    def slots(self) -> dict[str, Slot]:
        return self.read_slots()

    @abstractmethod
    def read_slots(self) -> dict[str, Slot]:
        """The weights, under the names that the framework saves them with."""

    @abstractmethod
    def describe(self) -> dict[str, Module]:
        """Every module that `record` can report, by path. The model's own path is empty."""

    @abstractmethod
    def record(self, arguments: Arguments, observer: Observer) -> Any:
        """Run the model and return its output. Report every call but the model's own.

        A framework without hooks may report the calls after the run.
        """

    def documents(self) -> dict[str, Document]:
        """What the model says of itself, for the checkpoint's `description`."""
        return {}

    def former_names(self) -> dict[str, str]:
        """The slot's name for each other one that a mapping of the model's file may hold."""
        return {}

    def accepts(self, arguments: Arguments) -> bool:
        """Whether the model's inputs have these positions and names."""
        return True

    def by_input_name(self, arguments: Arguments, names: Sequence[str]) -> dict[str, Any]:
        """For a graph, whose inputs have these names. A lone input may come under any name."""
        args, kwargs = list(arguments[0]), dict(arguments[1])
        if args and isinstance(args[-1], Mapping):
            kwargs |= args.pop()
        if len(names) == len(kwargs) == 1 and not args:
            args, kwargs = list(kwargs.values()), {}
        given = dict(zip(names, args, strict=False)) | kwargs
        if len(args) + len(kwargs) != len(names) or given.keys() != set(names):
            got = [f"{len(args)} by position"] * bool(args) + list(map(str, kwargs))
            raise CheckpointError(
                f"{self.label} takes the inputs {', '.join(names)}, "
                f"but was given {', '.join(got) or 'none'}."
            )
        return given

    def running(self) -> AbstractContextManager[object]:
        """Eager execution without gradients. Global modes and random state are restored after."""
        return nullcontext()

    def is_training(self) -> bool:
        """Whether any module is in train mode."""
        return False

    def evaluating(self) -> AbstractContextManager[object]:
        """Every module in eval mode. Each gets its own mode back after."""
        return nullcontext()


class TargetAdapter(Adapter):
    """Also changes the model's weights and runs part of it again, as loading and repair need."""

    suffixes: ClassVar[tuple[str, ...]] = ()  # of the files that `load_file` takes, the usual first

    @abstractmethod
    def replace(self, tensor: Any, array: Array, *, borrow: bool = False) -> Undo:
        """Give a slot's tensor new values of its shape and dtype, without writing its old memory.

        With `borrow`, the tensor may use the array's memory instead of a copy.
        """

    def keeping_memory(self, tensors: Iterable[Any]) -> AbstractContextManager[object]:
        """If the block ends well, what `replace` gave these tensors moves into their old memory."""
        return nullcontext()

    @abstractmethod
    def replay(self, path: str, arguments: Arguments, observer: Observer, watched: str) -> Any:
        """Run the module at `path` and return its output. Report the calls of `watched`.

        The observer ends the run early by raising, and that exception must pass through.
        """

    def rerun(
        self, path: str, arguments: Arguments, observer: Observer, watched: Collection[str]
    ) -> Any:
        """Like `replay`, for several modules inside the one at `path`. Others may be reported too.

        It can be called from an observer, in the middle of another run.
        """
        if path:
            return self.replay(path, arguments, observer, next(iter(watched), path))
        return self.record(arguments, observer)

    def load_file(self, path: Path) -> None:
        """Load a checkpoint as the framework's users do. It may write the tensors' memory."""
        raise CheckpointError(f"No loader is known for {self.model_kind}.")
