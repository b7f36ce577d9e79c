"""Functions that are copied into exported scripts. They may use NumPy and the frameworks only."""

from __future__ import annotations

import argparse
import json
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..ops.kinds.elementwise import cast

Arrays = dict[str, Any]


def as_array(value: Any) -> Any:
    """NumPy lacks bfloat16 and float8, so they travel as float32, which holds them exactly."""
    kind = str(value.dtype).lower()
    if "bfloat16" in kind or "float8" in kind:
        value = value.float() if hasattr(value, "float") else value.astype("float32")
    if hasattr(value, "asnumpy"):
        return value.asnumpy()
    return value.numpy(force=True) if kind.startswith("torch") else np.asarray(value)


def flattened(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(item, f"{name}.{key}" if name else str(key))
    elif hasattr(value, "dtype"):
        yield name, as_array(value)


def read_torch(path: Path) -> Arrays:
    import torch

    with torch.serialization.safe_globals([argparse.Namespace]):
        return dict(flattened(torch.load(path, map_location="cpu", weights_only=True)))


def read_mindspore(path: Path) -> Arrays:
    import mindspore

    return dict(flattened(mindspore.load_checkpoint(str(path))))


def read_safetensors(path: Path) -> Arrays:
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        names = file.keys()
        if not any(file.get_slice(name).get_dtype().startswith(("BF", "F8")) for name in names):
            return {name: file.get_tensor(name) for name in names}
    from safetensors.torch import load_file

    return dict(flattened(load_file(path)))


def read_numpy(path: Path) -> Arrays:
    return dict(np.load(path)) if path.suffix == ".npz" else {path.stem: np.load(path)}


def read_paddle(path: Path) -> Arrays:
    import paddle

    arrays = dict(flattened(paddle.load(str(path), return_numpy=True)))
    for name, array in arrays.items():
        if array.dtype == np.uint16:  # how Paddle stores bfloat16
            arrays[name] = (array.astype(np.uint32) << 16).view(np.float32)
    return arrays


def read_tensorflow(path: Path) -> Arrays:
    import tensorflow as tf

    reader = tf.train.load_checkpoint(str(path).removesuffix(".index"))
    arrays = flattened({key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()})
    return {key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"): array for key, array in arrays}


def read_keras(path: Path) -> Arrays:
    import h5py

    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


def read_flax(path: Path) -> Arrays:
    from flax.serialization import msgpack_restore

    return dict(flattened(msgpack_restore(path.read_bytes())))


def read_onnx(path: Path) -> Arrays:
    import onnx

    tensors = onnx.load(path).graph.initializer
    return {tensor.name: as_array(onnx.numpy_helper.to_array(tensor)) for tensor in tensors}


def read_gguf(path: Path) -> Arrays:
    import gguf

    return {
        t.name: gguf.dequantize(t.data, t.tensor_type) if t.data.dtype == np.uint8 else t.data
        for t in gguf.GGUFReader(path).tensors
    }


def read(path: Path, readers: dict[str, Callable[[Path], Arrays]]) -> Arrays:
    """One file, a shard index, or a folder of shards or arrays."""
    files = [path]
    if path.is_dir():
        kinds = (sorted(path.glob(f"*{end}")) for end in (".index.json", *filter(None, readers)))
        files = next(filter(None, kinds), files)
    if files[0].name.endswith(".index.json"):
        shards = json.loads(files[0].read_bytes())["weight_map"].values()
        files = [files[0].with_name(name) for name in sorted(set(shards))]
    arrays: Arrays = {}
    for file in files:
        reader = readers.get(file.suffix, readers.get(""))
        if reader is None:
            raise ValueError(f"this script reads only {', '.join(readers)}")
        found = reader(file)
        if found.keys() & arrays.keys():
            sys.exit(f"{path} holds several checkpoints. Name one.")
        arrays |= found
    return arrays


def checked(name: str, shape: tuple[int, ...], dtype: str, array: Any) -> Any:
    if array.shape != shape:
        sys.exit(f"{name} would be {array.shape}, not {shape}. Is this the right source?")
    result = np.asarray(cast(array, dtype), order="C")
    if result.dtype.kind in "iub":
        lost = not np.array_equal(result, array)
    else:
        lost = not np.array_equal(np.isfinite(result), np.isfinite(array))
    if lost:
        sys.exit(f"{name} has values that {dtype} cannot hold.")
    return result


def write(arrays: Arrays, dtypes: dict[str, str], path: Path) -> None:
    narrow = any(arrays[name].dtype.name != dtype for name, dtype in dtypes.items())
    if path.suffix == ".ckpt":
        import mindspore

        rows = []
        for name, array in arrays.items():
            dtype = getattr(mindspore, dtypes[name].replace("bool", "bool_"))
            rows.append({"name": name, "data": mindspore.Tensor(array, dtype)})
        mindspore.save_checkpoint(rows, str(path))
    elif path.suffix in (".pth", ".pt", ".bin") or (path.suffix == ".safetensors" and narrow):
        import torch

        state = {n: torch.tensor(a, dtype=getattr(torch, dtypes[n])) for n, a in arrays.items()}
        if path.suffix == ".safetensors":
            import safetensors.torch

            safetensors.torch.save_file(state, path, {"format": "pt"})
        else:
            torch.save(state, path)
    elif narrow or path.suffix not in (".safetensors", ".pdparams", ".npz"):
        sys.exit("Write .ckpt, .pth or .safetensors; without bfloat16, .pdparams or .npz too.")
    elif path.suffix == ".safetensors":
        import safetensors.numpy

        safetensors.numpy.save_file(arrays, path, {"format": "pt"})
    elif path.suffix == ".pdparams":
        path.write_bytes(pickle.dumps(arrays, protocol=4))
    else:
        np.savez(path, **arrays)


def main(
    tensors: Callable[[Arrays], Iterable[Any]],
    readers: dict[str, Callable[[Path], Arrays]],
    review: int,
    unmapped: int,
    adapter: str = "",
) -> None:
    parser = argparse.ArgumentParser(description="Convert a checkpoint.")
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path, help="its suffix chooses the format")
    parser.add_argument("--accept-review", action="store_true", help="use the guesses as they are")
    parser.add_argument("--allow-unmapped", action="store_true", help="leave such targets out")
    parser.add_argument("--force", action="store_true", help="replace OUT")
    if adapter:
        parser.add_argument("--merged", action="store_true", help="SOURCE includes the adapter")
    options = parser.parse_args()
    if adapter and not options.merged:
        sys.exit(
            f"SOURCE must include the adapter {adapter}. Merge it, then pass --merged:\n"
            "ckpt-inspect convert BASE --adapter FOLDER -o merged.safetensors"
        )
    source, out = options.source, options.out
    if review and not options.accept_review:
        sys.exit(f"{review} tensors are marked REVIEW. Check them, then pass --accept-review.")
    if unmapped and not options.allow_unmapped:
        sys.exit(f"{unmapped} tensors are UNMAPPED. Fill them, or pass --allow-unmapped.")
    if out.exists() and source.exists() and out.samefile(source):
        sys.exit(f"{out} is the source. Choose another name.")
    if out.exists() and not options.force:
        sys.exit(f"{out} exists. Pass --force to replace it.")
    try:
        made = list(tensors(read(source, readers)))
    except (KeyError, OSError, ValueError, RuntimeError, pickle.UnpicklingError) as error:
        cause = f"it has no tensor {error}" if isinstance(error, KeyError) else error
        sys.exit(
            f"Cannot convert {source}: {cause}\nIf it is the right file, make a plain copy of it "
            "first: ckpt-inspect convert SOURCE -o source.safetensors"
        )
    arrays = {entry[0]: checked(*entry) for entry in made}
    partial = out.with_name(f".partial-{out.name}")
    try:
        write(arrays, {name: dtype for name, _, dtype, _ in made}, partial)
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
    print(f"Wrote {len(arrays)} tensors to {out}.")
