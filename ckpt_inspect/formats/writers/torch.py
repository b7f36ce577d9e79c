"""torch's zip format, within what `torch.load(weights_only=True, mmap=True)` accepts."""

from __future__ import annotations

import math
import pickle

from ...module_states import EXTRA_STATE, with_tensors
from ...tensor import Tensor
from ..containers.zip_writing import archive
from ..pickles.opcodes import call, items, named, pickled
from ..writer import Contents, Part, Values, Writer

_STORAGES = {
    **{"float32": "Float", "float64": "Double", "float16": "Half", "bfloat16": "BFloat16"},
    **{"int64": "Long", "int32": "Int", "int16": "Short", "int8": "Char", "uint8": "Byte"},
    **{"bool": "Bool", "complex64": "ComplexFloat", "complex128": "ComplexDouble"},
}
_UNTYPED = (
    *("uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e4m3fnuz"),
    *("float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
)
_ORDERED_DICT = call(named("collections", "OrderedDict"))


def _lay_out(contents: Contents) -> list[Part]:
    tensors = {t.name: _rebuilt(t, key) for key, t in enumerate(contents.tensors)}
    for path, state in contents.modules.extra.items():
        tensors[path + EXTRA_STATE] = with_tensors(state, tensors.pop)
    index = pickle.PROTO + b"\2" + _ORDERED_DICT + items({**tensors, **contents.metadata})
    if versions := {p[:-1]: facts for p, facts in contents.modules.versions.items()}:
        index += pickled({"_metadata": _ORDERED_DICT + items(versions)}) + pickle.BUILD
    return archive(
        [
            ("archive/data.pkl", [index + pickle.STOP]),
            ("archive/byteorder", [b"little"]),
            *((f"archive/data/{key}", [Values.of(t)]) for key, t in enumerate(contents.tensors)),
            ("archive/version", [b"3\n"]),
        ]
    )


def _rebuilt(tensor: Tensor, key: int) -> bytes:
    if tensor.dtype in _STORAGES:
        kind, count = named("torch", f"{_STORAGES[tensor.dtype]}Storage"), tensor.size
        function, dtype = "_rebuild_tensor_v2", []
    else:
        kind, count = named("torch.storage", "UntypedStorage"), tensor.nbytes
        function, dtype = "_rebuild_tensor_v3", [named("torch", tensor.dtype)]
    storage = pickled(("storage", kind, str(key), "cpu", count)) + pickle.BINPERSID
    shape = tensor.shape
    strides = tuple(math.prod(max(n, 1) for n in shape[i + 1 :]) for i in range(len(shape)))
    rebuild = named("torch._utils", function)
    return call(rebuild, storage, 0, shape, strides, False, _ORDERED_DICT, *dtype)


WRITER = Writer(
    (".pth", ".pt", ".bin", ".pth.tar"),
    (*_STORAGES, *_UNTYPED),
    _lay_out,
    default_for=("torch",),
    is_state_dict=True,
)
