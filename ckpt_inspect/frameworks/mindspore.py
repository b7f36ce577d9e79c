"""Live MindSpore models."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..description import LOADING, Document
from ..dtypes import Array, dtype_name, numpy_dtype
from ..errors import CheckpointError
from .module_tree import ModuleTreeAdapter
from .protocol import Observer, Slot, Undo

STRIP = 64  # columns of a transposed matrix to copy at once, so that they stay in the cache


class MindSpore(ModuleTreeAdapter):
    name = package = "mindspore"
    model_kind = "a MindSpore Cell"
    forward = "construct"
    suffixes = (".ckpt", ".safetensors")
    eval_call = "set_train(False)"
    gelu_layer_approximate = (False, True)

    @classmethod
    def is_model(cls, thing: object) -> bool:
        return isinstance(thing, cls.library().nn.Cell)

    @classmethod
    def is_tensor(cls, thing: object) -> bool:
        return isinstance(thing, cls.library().Tensor)

    @classmethod
    def to_array(cls, tensor: Any) -> Array:
        array = tensor.asnumpy()
        # MindSpore registers a bfloat16 of its own with NumPy.
        is_bfloat16 = tensor.dtype == cls.library().bfloat16
        return array.view(numpy_dtype("bfloat16")) if is_bfloat16 else array

    def to_tensor(self, array: Array, *, borrow: bool = False) -> Any:
        ms = self.library()
        if array.dtype.name == "bfloat16":
            return ms.Tensor(np.asarray(array, np.float32, order="C"), ms.bfloat16)
        if array.ndim < 2 or not array.size:
            return ms.Tensor(np.asarray(array, order="C"))
        if borrow and array.flags.c_contiguous:
            return ms.Tensor.from_numpy(array)
        copy = np.empty(array.shape, array.dtype)
        step = STRIP if array.ndim == 2 and not array.flags.c_contiguous else array.shape[1]
        for start in range(0, array.shape[1], step):
            copy[:, start : start + step] = array[:, start : start + step]
        return ms.Tensor.from_numpy(copy)

    def named_modules(self) -> Iterable[tuple[str, Any]]:
        return self.model.cells_and_names()

    def read_slots(self) -> dict[str, Slot]:
        """Checkpoints hold a parameter's own name, which need not be its attribute path."""
        ms, model = self.library(), self.model
        owners: dict[int, list[str]] = {}
        for path, cell in self.modules.items():
            for _, tensor in (
                *cell.parameters_and_names(expand=False),
                *cell.named_buffers(recurse=False),
            ):
                owners.setdefault(id(tensor), []).append(path)
        by_path = dict(model.parameters_and_names())
        tensors = {parameter.name: parameter for parameter in by_path.values()}
        if len(tensors) < len(by_path):  # MindSpore renames them like this on the first call
            tensors = by_path
        saved = model.state_dict()
        tensors |= {name: buffer for name, buffer in model.named_buffers() if name in saved}
        return {
            name: Slot(
                tensor,
                tuple(tensor.shape),
                "int8" if tensor.dtype == ms.qint4x2 else dtype_name(tensor.dtype),
                tuple(owners[id(tensor)]),
                is_trainable=isinstance(tensor, ms.Parameter) and bool(tensor.requires_grad),
                has_values=not tensor.is_meta,
                is_int4_pairs=tensor.dtype == ms.qint4x2,
            )
            for name, tensor in tensors.items()
        }

    def documents(self) -> dict[str, Document]:
        ms, faults = self.library(), {}
        names = Counter(parameter.name for parameter in self.model.get_parameters())
        if shared := [name for name, count in names.items() if count > 1] or self._once_shared():
            faults["names"] = (
                f"Until the Cell first runs, several parameters are named {shared[0]!r}, as "
                "auto_prefix=False leaves them, and load_param_into_net fills them wrongly or not "
                "at all. Use net.load_state_dict(ms.load_checkpoint(path)), or ci.load_into."
            )
        if buffers := [n for n, s in self.slots.items() if not isinstance(s.tensor, ms.Parameter)]:
            faults["buffers"] = (
                f"load_param_into_net passes over buffers such as {buffers[0]!r}. After it, call "
                "net.load_state_dict(values, strict=False) with those, or use ci.load_into."
            )
        return {**super().documents(), LOADING: faults}

    def _once_shared(self) -> list[str]:
        """The first call names parameters by their paths if they clash, which hides the clash."""
        if any(p.name != path for path, p in self.model.parameters_and_names()):
            return []
        nn = self.library().nn
        containers = (nn.SequentialCell, nn.CellList, nn.CellDict)  # these number their children
        for cell in self.modules.values():
            if not cell._auto_prefix and not isinstance(cell, containers):
                inner = (path for child in cell.cells() for path, _ in child.parameters_and_names())
                if shared := [name for name, count in Counter(inner).items() if count > 1]:
                    return shared
        return []

    def replace(self, tensor: Any, array: Array, *, borrow: bool = False) -> Undo:
        ms, assign = self.library(), tensor.assign_value
        if isinstance(tensor, ms.Parameter):
            tensor.init_data()
            assign = tensor.set_data
        old = ms.Tensor(tensor)
        is_int4 = tensor.dtype == ms.qint4x2
        assign(ms.Tensor(array, ms.qint4x2) if is_int4 else self.to_tensor(array, borrow=borrow))
        return lambda: assign(old)

    def load_file(self, path: Path) -> None:
        ms = self.library()
        state = ms.load_checkpoint(str(path), format=path.suffix[1:].lower())
        parameters = {parameter.name for parameter in self.model.get_parameters()}
        missing, _ = ms.load_param_into_net(
            self.model, {name: state[name] for name in state if name in parameters}, True
        )
        if missing:
            raise CheckpointError(f"MindSpore did not load {', '.join(missing[:5])}")
        if buffers := {name: state[name] for name in state if name not in parameters}:
            self.model.load_state_dict(buffers, strict=False)

    def watch(self, module: Any, path: str, observer: Observer) -> Iterator[Undo]:
        yield module.register_forward_pre_hook(
            lambda _, args, kwargs: observer.start(path, (args, kwargs)), with_kwargs=True
        ).remove
        yield module.register_forward_hook(
            lambda _, args, output: observer.end(path, output)
        ).remove

    @contextmanager
    def running(self) -> Iterator[None]:
        """Hooks see nothing inside a compiled graph, so graph mode and `jit` are turned off."""
        ms = self.library()
        with ExitStack() as undo:
            undo.callback(ms.set_rng_state, ms.get_rng_state())
            if (mode := ms.get_context("mode")) != ms.PYNATIVE_MODE:
                undo.callback(ms.set_context, mode=mode)
                ms.set_context(mode=ms.PYNATIVE_MODE)
            if "MS_JIT" in os.environ:
                undo.callback(os.environ.update, MS_JIT=os.environ["MS_JIT"])
            else:
                undo.callback(os.environ.pop, "MS_JIT")
            os.environ["MS_JIT"] = "0"
            with suppress(AttributeError):  # a later version may lack it, and is only slower
                self._run_ops_at_once(undo)
            yield

    def _run_ops_at_once(self, undo: ExitStack) -> None:
        """Hooks read every result, and spinning for MindSpore's op queue costs more than the op.

        Of the public switches, one cannot be undone and the other warns on each use.
        """
        context = self.library().context
        state, switch = context._context(), context.ms_ctx_param.pynative_synchronize
        undo.callback(state.set_param, switch, state.get_param(switch))
        state.set_param(switch, True)
