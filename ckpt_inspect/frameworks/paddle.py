"""Live Paddle models."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..dtypes import Array, dtype_name, numpy_dtype
from ..errors import CheckpointError
from .module_tree import ModuleTreeAdapter, reporting, shadow
from .protocol import Observer, Slot, Undo

_SETTINGS = {"ksize": "kernel_size"}


class Paddle(ModuleTreeAdapter):
    name = package = "paddle"
    model_kind = "a Paddle Layer"
    forward = "forward"
    suffixes = (".pdparams",)
    gelu_layer_approximate = (False, True)
    dense_output_axis = 1

    @classmethod
    def is_model(cls, thing: object) -> bool:
        return isinstance(thing, cls.library().nn.Layer)

    @classmethod
    def is_tensor(cls, thing: object) -> bool:
        return isinstance(thing, cls.library().Tensor)

    @classmethod
    def to_array(cls, tensor: Any) -> Array:
        if not tensor._is_initialized() and tensor.size:
            raise CheckpointError("A Paddle tensor made under LazyGuard has no values yet.")
        # For bfloat16 and float8, Paddle gives the bits as integers.
        return tensor.numpy().view(numpy_dtype(dtype_name(tensor.dtype)))

    def to_tensor(self, array: Array) -> Any:
        first = next(iter(self.slots.values()), None)
        return self._tensor(array, first and first.tensor.place)

    def _tensor(self, array: Array, place: Any) -> Any:
        paddle, array = self.library(), np.array(array, order="C")
        if array.dtype.name.startswith(("bfloat", "float8")):
            return paddle.to_tensor(array.astype(np.float32), place=place).astype(array.dtype.name)
        return paddle.to_tensor(array, place=place)

    def named_modules(self) -> Iterable[tuple[str, Any]]:
        # A recurrent layer holds its weights itself, and again in cells that it may not call.
        layers = list(self.model.named_sublayers(include_self=True))
        base = self.library().nn.layer.rnn.RNNBase
        inner = {id(x) for _, one in layers if isinstance(one, base) for x in one.sublayers()}
        return ((path, layer) for path, layer in layers if id(layer) not in inner)

    def settings(self, module: Any) -> dict[str, Any]:
        own = {name.lstrip("_"): value for name, value in vars(module).items()}
        return {_SETTINGS.get(name, name): value for name, value in own.items()}

    def read_slots(self) -> dict[str, Slot]:
        owners: dict[int, list[str]] = {}
        for path, layer in self.modules.items():
            for tensor in (*layer._parameters.values(), *layer._buffers.values()):
                owners.setdefault(id(tensor), []).append(path)
        return {
            name: Slot(
                tensor,
                tuple(tensor.shape),
                dtype_name(tensor.dtype),
                tuple(owners.get(id(tensor), ())),
                is_trainable=not tensor.stop_gradient,
                has_values=tensor._is_initialized(),
            )
            for name, tensor in self.model.state_dict().items()
        }

    def replace(self, tensor: Any, array: Array, *, borrow: bool = False) -> Undo:
        # It can write in place, since `to_array` never shares a tensor's memory.
        old = tensor.detach().clone()
        tensor.set_value(self._tensor(array, tensor.place))
        return lambda: tensor.set_value(old)

    def load_file(self, path: Path) -> None:
        missing, _ = self.model.set_state_dict(self.library().load(str(path)))
        if missing:
            raise CheckpointError(f"Paddle did not load {', '.join(missing[:5])}")

    def watch(self, module: Any, path: str, observer: Observer) -> Iterator[Undo]:
        yield shadow(module, "forward", reporting(module.forward, path, observer))

    @contextmanager
    def running(self) -> Iterator[None]:
        paddle = self.library()
        translator = paddle.jit.dy2static.program_translator.ProgramTranslator()
        with paddle.no_grad(), ExitStack() as undo:
            undo.callback(paddle.set_rng_state, paddle.get_rng_state())
            undo.callback(paddle.jit.enable_to_static, translator.enable_to_static)
            paddle.jit.enable_to_static(False)  # no values can be seen inside a static graph
            yield
