"""The trace file: an .npz of numbered arrays and one JSON index. It holds no pickle."""

from __future__ import annotations

import json
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...atomic import replacing
from ...dtypes import Array, numpy_dtype
from ...errors import CheckpointError
from ...frameworks import Module
from ...overwriting import TRACE
from ...text import parse_json
from .calls import Call, Weight, calls_from_arrays

FORMAT, VERSION = "ckpt-inspect-trace", 1
INDEX = "__trace__"


class Contents(NamedTuple):
    calls: list[Call]
    modules: dict[str, Module]
    weights: dict[str, Weight]
    label: str
    framework: str
    keywords: list[str]
    samples: dict[str, list[float]]


def write_trace(trace: Contents, path: Path) -> Path:
    arrays = {id(a): a for call in trace.calls for a in (*call.inputs, *call.outputs.values())}
    keys = {identity: str(number) for number, identity in enumerate(arrays)}
    numbers = {call: number for number, call in enumerate(trace.calls)}
    index = {
        "format": FORMAT,
        "version": VERSION,
        "label": trace.label,
        "framework": trace.framework,
        "calls": [
            {
                "path": call.path,
                "parent": call.parent and numbers[call.parent],
                "inputs": [keys[id(array)] for array in call.inputs],
                "outputs": {place: keys[id(array)] for place, array in call.outputs.items()},
            }
            for call in trace.calls
        ],
        "modules": {name: asdict(module) for name, module in trace.modules.items()},
        "weights": {name: weight._asdict() for name, weight in trace.weights.items()},
        "keywords": trace.keywords,
        "samples": trace.samples,
        "dtypes": {keys[i]: a.dtype.name for i, a in arrays.items() if not _is_native(a)},
    }
    stored: dict[str, Any] = {
        keys[identity]: array if _is_native(array) else array.astype(np.float32)
        for identity, array in arrays.items()
    }
    stored[INDEX] = np.frombuffer(json.dumps(index).encode(), np.uint8)
    with replacing(path, TRACE) as temporary, temporary.open("wb") as handle:
        np.savez(handle, **stored)
    return path


def _is_native(array: Array) -> bool:
    return not array.dtype.name.startswith(("bfloat", "float8"))


def read_trace(path: Path) -> Contents:
    try:
        with path.open("rb") as handle, np.load(handle, allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise CheckpointError(
            f"{path} is not a whole trace, which is an .npz of plain arrays ({error}). "
            "Record and save it again."
        ) from error
    try:
        if INDEX in arrays:
            return _indexed(arrays)
        return Contents(calls_from_arrays(arrays), {}, {}, path.name, "unknown", [], {})
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise CheckpointError(
            f"{path} has a damaged index ({error!r}). Record and save it again."
        ) from error


def _indexed(arrays: dict[str, Array]) -> Contents:
    index = parse_json(arrays.pop(INDEX).tobytes().decode(), "the index")
    if (index["format"], index["version"]) != (FORMAT, VERSION):
        raise CheckpointError(
            f"it is {index['format']} version {index['version']}, and this release reads "
            f"{FORMAT} version {VERSION}. Upgrade ckpt-inspect."
        )
    if any(array.dtype.kind not in "biufc" for array in arrays.values()):
        raise ValueError("an array does not hold numbers")
    for key, dtype in index.get("dtypes", {}).items():
        arrays[key] = arrays[key].astype(numpy_dtype(dtype))
    calls: list[Call] = []
    for written in index["calls"]:
        parent = calls[written["parent"]] if calls else None
        inputs = [arrays[key] for key in written["inputs"]]
        outputs = {place: arrays[key] for place, key in written["outputs"].items()}
        calls.append(Call(str(written["path"]), parent, inputs, outputs))
    if calls[0].path or not calls[0].outputs:
        raise ValueError("the first call must be the model's own: an empty path, and outputs")
    modules = {
        path: Module(str(m["kind"]), dict(m["settings"]), bool(m["standard"]))
        for path, m in index.get("modules", {}).items()
    }
    weights = {
        name: Weight(tuple(map(int, w["shape"])), str(w["dtype"]), tuple(map(str, w["owners"])))
        for name, w in index.get("weights", {}).items()
    }
    label, framework = (str(index.get(key, "unknown")) for key in ("label", "framework"))
    keywords = list(map(str, index.get("keywords", ())))
    samples = {name: list(map(float, some)) for name, some in index.get("samples", {}).items()}
    return Contents(calls, modules, weights, label, framework, keywords, samples)
