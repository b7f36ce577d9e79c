"""Resolve a path to one checkpoint. The path can be a file, a prefix or a folder."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..checkpoint import Checkpoint
from ..errors import CheckpointError, nearest
from ..naming.families import natural_key
from ..naming.frameworks import guess_framework
from . import limits, registry, shards, steps
from .input_file import Folder, InputFile, Options
from .input_folder import InputFolder

# Where one folder holds the same model in several formats, the first of these is opened.
_USUAL_NAMES = (
    *("model.safetensors", "diffusion_pytorch_model.safetensors", "consolidated.safetensors"),
    *("pytorch_model.bin", "diffusion_pytorch_model.bin", "adapter_model.safetensors"),
    *("adapter_model.bin", "mindspore_model.ckpt", "model_state.pdparams", "flax_model.msgpack"),
    *("tf_model.h5", "model.weights.h5", "saved_model.pb"),
)
_INDEX = ".index.json"
# Training state that is saved beside the weights. It is opened only if there is nothing else.
_SIDECAR = re.compile(
    r".*\.pdopt|training_args\.bin"
    r"|(optimizer|scheduler|scaler|rng_state.*|random_states.*|latest_train_state)\.\w+"
)
_CHOICES_SHOWN = 8


def read_name(folder: Folder, name: str, options: Options) -> Checkpoint:
    if not name:
        return read_folder(folder, options)
    if (source := folder.file(name)) is not None:
        return _read_file(InputFile(source, name, folder, options))
    names = folder.names()
    if name in names:
        raise CheckpointError(
            f"{name} in {folder.label} is a broken link or not a regular file. Fetch it again."
        )
    if f"{name}/" in names:
        return read_folder(folder.inside(name), options)
    # A web server cannot be listed, so only the two kinds of index are tried there.
    endings = (".index", _INDEX, *(registry.readable_suffixes() if names else ()))
    found = [name + end for end in dict.fromkeys(endings) if not names or name + end in names]
    found = _without_sidecars([n for n in found if names or folder.file(n) is not None])
    if not found and (step := _named_step(InputFolder(folder, options), name)) is not None:
        return step
    if not found:
        hint = nearest(name, names[:2000]) or " Check the path."
        raise CheckpointError(f"There is no file or folder {name!r} in {folder.label}.{hint}")
    return _read_only_one(folder, found, options)


def read_folder(folder: Folder, options: Options) -> Checkpoint:
    names = [name for name in folder.names() if not name.startswith(".")]
    for usual in _USUAL_NAMES:
        for name in (usual, usual + _INDEX):
            if name in names:
                return read_name(folder, name, options)
    given = InputFolder(folder, options)
    if layout := _layout_of(given):
        with registry.parsing(folder.label):
            return layout.read(given)
    if "checkpoint" in names:  # TensorFlow's
        return read_name(folder, "checkpoint", options)
    suffixes = registry.readable_suffixes()
    weights = [name for name in names if name.endswith(suffixes)]
    weights = [name for name in names if name.endswith(_INDEX)] or _without_sidecars(weights)
    if all(map(_SIDECAR.fullmatch, weights)) and (step := steps.named_step(given)):
        return _read_step(given, step)
    if shards.are_one_series(weights):
        return shards.read_series(folder, weights, options)
    if all(name.endswith(".npy") for name in weights):
        arrays = list(_arrays(folder, 0))
        if len(arrays) > 1 or (arrays and not weights):
            return _read_arrays(folder, arrays, options)
    if all(map(_SIDECAR.fullmatch, weights)) and (found := steps.step_folders(given)):
        return _read_step(given, found[-1])
    if weights:
        return _read_only_one(folder, weights, options)
    for inner in ("params", "pytorch_model_fsdp_0"):  # Paddle's static models; Accelerate's FSDP
        if f"{inner}/" in names:
            return read_folder(folder.inside(inner), options)
    inner = ", ".join([name for name in names if name.endswith("/")][:_CHOICES_SHOWN])
    advice = f"Open one of its folders: {inner}" if inner else "Open the weights file itself."
    raise CheckpointError(f"{folder.label} holds no checkpoint that can be found. {advice}")


def own_steps(folder: Folder, options: Options) -> dict[str, Callable[[], Checkpoint]]:
    """How to read each step of a folder that is of one layout, oldest first; else nothing."""
    given = InputFolder(folder, options)
    if (layout := _layout_of(given)) is None:
        return {}
    with registry.parsing(folder.label):
        found = layout.steps(given) if hasattr(layout, "steps") else {}
    found = found or {given.name: partial(layout.read, given)}
    return {step: registry.parsing(folder.label)(read) for step, read in found.items()}


def is_sharded(folder: Folder) -> bool:
    """Whether the folder, not any of its files, is the checkpoint."""
    return _layout_of(InputFolder(folder, Options())) is not None


def _named_step(run: InputFolder, name: str) -> Checkpoint | None:
    if (layout := _layout_of(run)) is None or not hasattr(layout, "step"):
        return None
    with registry.parsing(run.label):
        return layout.step(run, name)


def _layout_of(folder: InputFolder) -> registry.Layout | None:
    with registry.parsing(folder.label):
        return next((layout for layout in registry.layouts() if layout.recognises(folder)), None)


def _read_step(run: InputFolder, step: str) -> Checkpoint:
    limits.NESTING.check(run.label.count("/") // 2, run.label)  # a step can link to its run
    checkpoint = read_folder(run.inside(step).folder, run.options)
    checkpoint.step = checkpoint.step or step
    checkpoint.files = (*checkpoint.files, *run.used)
    return checkpoint


def _read_file(file: InputFile) -> Checkpoint:
    folder, name = InputFolder(file.folder, file.options), file.name
    with registry.parsing(file.label):
        for layout in registry.layouts():
            if hasattr(layout, "instead") and (whole := layout.instead(folder, name)) is not None:
                return whole
        opened = registry.read(file)
        for layout in registry.layouts():
            if hasattr(layout, "piece") and (advice := layout.piece(folder, name, opened)):
                return opened.marked(advice)
    return opened


def _without_sidecars(names: list[str]) -> list[str]:
    return [name for name in names if not _SIDECAR.fullmatch(name)] or names


def _read_only_one(folder: Folder, names: list[str], options: Options) -> Checkpoint:
    if len(names) > 1:
        shown = ", ".join(names[:_CHOICES_SHOWN]) + ", ..." * (len(names) > _CHOICES_SHOWN)
        raise CheckpointError(
            f"{folder.label} holds {len(names)} checkpoints ({shown}). Name the one to open."
        )
    return read_name(folder, names[0], options)


def _arrays(folder: Folder, depth: int) -> Iterator[str]:
    """Files of one tensor each: .npy at any depth, or the variables of a static Paddle model."""
    limits.NESTING.check(depth, folder.label)
    names = sorted((n for n in folder.names() if not n.startswith(".")), key=natural_key)
    arrays = [name for name in names if name.endswith(".npy")]
    if not depth and not arrays and any(name.endswith((".w_0", "_weights")) for name in names):
        yield from (name for name in names if not name.endswith("/") and name != "__model__")
        return
    for name in names:
        if name.endswith(".npy"):
            yield name
        elif name.endswith("/") and not folder.is_link(name):
            yield from (name + inner for inner in _arrays(folder.inside(name), depth + 1))


def _read_arrays(folder: Folder, names: list[str], options: Options) -> Checkpoint:
    limits.TENSORS.check(len(names), folder.label)
    tensors, kinds = [], set()
    metadata: dict[str, object] = {}
    files: list[Path] = []
    for name in names:
        part = read_name(folder, name, options)
        stem = name.removesuffix(".npy")
        alone = list(part) + list(part.metadata) == [stem.rpartition("/")[2]]
        tensors += [replace(t, name=stem if alone else f"{stem}.{n}") for n, t in part.items()]
        metadata |= {stem if alone else f"{stem}.{n}": v for n, v in part.metadata.items()}
        files += part.files
        kinds.add(part.framework if part.format == "paddle" else "numpy")
    kind = kinds.pop()
    return Checkpoint(
        tensors,
        label=folder.label,
        framework=guess_framework(t.name for t in tensors) or kind,
        format=f"{kind} folder",
        metadata=metadata,
        files=files,
    )
