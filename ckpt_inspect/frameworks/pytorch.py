"""Live torch models."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ..description import Document
from ..dtypes import Array, dtype_name, numpy_dtype
from ..errors import CheckpointError
from ..module_states import DOCUMENT, ModuleStates
from .module_tree import ModuleTreeAdapter
from .protocol import Observer, Slot, Undo

# torch and NumPy share no bfloat16 or float8, so those cross as integers of the same width.
_CARRIERS = {1: "uint8", 2: "int16"}


def _needs_carrier(dtype: str) -> bool:
    return dtype.startswith(("bfloat", "float8"))


def _layer_of(path: str) -> str:
    """The modules of a parametrization compute a layer's weight, and are no layers themselves."""
    return f".{path}.".partition(".parametrizations.")[0].strip(".")


class Torch(ModuleTreeAdapter):
    name = package = "torch"
    model_kind = "a torch Module"
    forward = "forward"
    suffixes = (".pt", ".pth", ".bin", ".safetensors")

    @classmethod
    def is_model(cls, thing: object) -> bool:
        return isinstance(thing, cls.library().nn.Module)

    @classmethod
    def is_tensor(cls, thing: object) -> bool:
        return isinstance(thing, cls.library().Tensor)

    @classmethod
    def incomplete(cls, tensor: Any) -> str:
        kind = type(tensor).__name__
        is_cut = kind == "DTensor" and not all(p.is_replicate() for p in tensor.placements)
        if kind == "ShardedTensor" or (is_cut and tensor.device_mesh.size() > 1):
            return (
                f"This process holds only its own shard of a {kind}. Gather the weights on every "
                "rank, with get_model_state_dict and full_state_dict=True, or open a folder that "
                "torch.distributed.checkpoint saved."
            )
        return ""

    @classmethod
    def to_array(cls, tensor: Any) -> Array:
        torch = cls.library()
        if advice := cls.incomplete(tensor):  # gathering here would wait for the other ranks
            raise CheckpointError(advice)
        if type(tensor).__name__ == "DTensor":
            tensor = tensor.to_local()
        if tensor.is_meta:
            raise CheckpointError(
                "A tensor on the meta device has no values. Load the model first."
            )
        tensor = tensor.detach()
        if tensor.is_nested:
            tensor = tensor.to_padded_tensor(0.0)
        elif tensor.is_quantized:
            tensor = tensor.dequantize()
        elif tensor.layout != torch.strided:
            tensor = tensor.to_dense()
        tensor, dtype = tensor.cpu().resolve_conj().resolve_neg(), dtype_name(tensor.dtype)
        if _needs_carrier(dtype):
            carrier = getattr(torch, _CARRIERS[tensor.element_size()])
            return tensor.view(carrier).numpy().view(numpy_dtype(dtype))
        return tensor.numpy()

    def to_tensor(self, array: Array) -> Any:
        return self.to_tensor_on(None, array)

    def device_of(self, tensor: Any) -> Any:
        return tensor.device if self.is_tensor(tensor) else None

    def to_tensor_on(self, device: Any, array: Array) -> Any:
        if device is None:
            first = next(chain(self.model.parameters(), self.model.buffers()), None)
            device = "cpu" if first is None else first.device
        contiguous = self.library().contiguous_format
        return self._shared(array).to(device, copy=True, memory_format=contiguous)

    def _shared(self, array: Array) -> Any:
        torch = self.library()
        if not array.flags.writeable or any(stride < 0 for stride in array.strides):
            array = np.array(array, order="C")
        if _needs_carrier(array.dtype.name):
            carried = torch.from_numpy(array.view(_CARRIERS[array.itemsize]))
            return carried.view(getattr(torch, array.dtype.name))
        return torch.from_numpy(array)

    def named_modules(self) -> Iterable[tuple[str, Any]]:
        return ((path, m) for path, m in self.model.named_modules() if _layer_of(path) == path)

    def read_slots(self) -> dict[str, Slot]:
        nn = self.library().nn
        owners: dict[int, list[str]] = {}
        for path, module in self.model.named_modules():
            for tensor in chain(module.parameters(recurse=False), module.buffers(recurse=False)):
                if nn.parameter.is_lazy(tensor):
                    raise CheckpointError(
                        f"{path or 'The model'} is a lazy module without shapes. "
                        "Run the model once."
                    )
                owners.setdefault(id(tensor), []).append(_layer_of(path))
        state, self._states = self.model.state_dict(keep_vars=True), ModuleStates()
        self._states.note("", state, getattr(state, "_metadata", {}))
        return {
            name: Slot(
                tensor,
                tuple(tensor.shape),
                "float32" if tensor.is_quantized else dtype_name(tensor.dtype),
                () if tensor.is_quantized else tuple(owners.get(id(tensor), ())),
                is_trainable=isinstance(tensor, nn.Parameter),
                has_values=not tensor.is_meta,
            )
            for key, value in state.items()
            for name, tensor in self._tensors_in(key, value)
        }

    def documents(self) -> dict[str, Document]:
        found = super().documents()  # reads the slots, and the states with them
        return {**found, DOCUMENT: vars(self._states)}

    def _tensors_in(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        """A quantised layer keeps its weights in a tuple or a packed object, named as in a file."""
        if self.is_tensor(value):
            yield name, value
        elif isinstance(value, self.library().ScriptObject):
            yield from self._tensors_in(name, value.__getstate__()[0])
        elif isinstance(value, tuple | list) and "_extra_state" not in name:
            for number, part in enumerate(value):
                yield from self._tensors_in(f"{name}.{number}", part)

    def replace(self, tensor: Any, array: Array, *, borrow: bool = False) -> Undo:
        old, new = tensor.data, self._shared(array)
        fits = borrow and old.is_cpu and old.stride() == new.stride()
        tensor.data = new if fits else self.library().empty_like(old).copy_(new)
        return lambda: setattr(tensor, "data", old)

    @contextmanager
    def keeping_memory(self, tensors: Iterable[Any]) -> Iterator[None]:
        """Views of a weight, such as a tied decoder or a flat buffer, then show its new values."""
        torch, homes = self.library(), dict[int, list[tuple[Any, Any]]]()
        for tensor in {id(tensor): tensor for tensor in tensors}.values():
            if tensor.layout == torch.strided and type(tensor.data) is torch.Tensor:
                sharers = homes.setdefault(tensor.untyped_storage().data_ptr(), [])
                sharers.append((tensor, tensor.data))
        yield
        for sharers in homes.values():
            # Weights that overlap but were given different values stay apart, as do broadcast ones.
            with suppress(RuntimeError), torch.inference_mode():
                for tensor, old in sharers:
                    old.copy_(tensor.data)
                is_kept = len(sharers) == 1 or all(torch.equal(t.data, old) for t, old in sharers)
                for tensor, old in sharers if is_kept else ():
                    tensor.data = old

    def load_file(self, path: Path) -> None:
        if path.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            state = load_file(path)
        else:
            state = self.library().load(path, map_location="cpu", weights_only=True)
        self.model.load_state_dict(state, strict=True)

    def watch(self, module: Any, path: str, observer: Observer) -> Iterator[Undo]:
        with suppress(RuntimeError):  # TorchScript takes no hooks, so only its parent is recorded
            yield module.register_forward_pre_hook(
                lambda _, args, kwargs: observer.start(path, (args, kwargs)), with_kwargs=True
            ).remove
            yield module.register_forward_hook(
                lambda _, args, output: observer.end(path, output)
            ).remove

    @contextmanager
    def running(self) -> Iterator[None]:
        torch = self.library()
        # The fast path of the transformer layers passes ragged tensors, or skips their children.
        attention = getattr(torch.backends, "mha", None)
        was_fast = attention and attention.get_fastpath_enabled()
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        try:
            if attention:
                attention.set_fastpath_enabled(False)
            with torch.no_grad(), torch.random.fork_rng(list(devices)), self._exact():
                yield
        finally:
            if attention:
                attention.set_fastpath_enabled(was_fast)

    @contextmanager
    def _exact(self) -> Iterator[None]:
        """On a GPU, float32 products can round as float16 does (TF32), which hides faults.

        From 2.9, torch has two sets of switches for it, and raises if it finds them at odds.
        """
        torch = self.library()
        backends, cudnn = torch.backends, torch.backends.cudnn
        newer = []
        if hasattr(backends, "fp32_precision"):
            newer = [backends.cuda.matmul, backends.mkldnn.matmul, cudnn.conv, cudnn.rnn]
        with ExitStack() as undo:
            for owner in newer:
                undo.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
            with suppress(RuntimeError):
                undo.callback(
                    torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
                )
                torch.set_float32_matmul_precision("highest")
            # Runs are compared with each other, so they must also pick the same kernels.
            for name, value in {
                "allow_tf32": False,
                "benchmark": False,
                "deterministic": True,
            }.items():
                with suppress(RuntimeError):
                    undo.callback(setattr, cudnn, name, getattr(cudnn, name))
                    setattr(cudnn, name, value)
            for owner in newer:
                owner.fp32_precision = "ieee"
            yield
