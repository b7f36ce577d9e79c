"""Rebuild the model of a .keras file, and run no code from the file."""

from __future__ import annotations

import json
import os
import re
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import CheckpointError

OLDEST_SAFE = (3, 12)  # in earlier versions, a file could get round the safe mode
# These hold code or load it. Safe mode refuses them too, unless the program has turned it off.
_CODE = ("__lambda__", "TorchModuleWrapper", "TFSMLayer")
_BACKENDS = ("tensorflow", "jax", "torch")
_ADVICE = "If you trust it, load it with Keras yourself and give the model, or file.py:NAME."


def load(path: Path) -> Any:
    _refuse_code(path)
    keras = _keras(path)
    try:
        return keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    except Exception as error:
        missing = re.search(r"Could not locate \w+ '[^']*'", str(error))
        cause = missing[0] if missing else str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise CheckpointError(f"Keras cannot rebuild {path} safely: {cause}. {_ADVICE}") from error


def _refuse_code(path: Path) -> None:
    def check(item: dict[str, Any]) -> dict[str, Any]:
        if item.get("class_name") in _CODE:
            kind = item["class_name"].strip("_")
            raise CheckpointError(f"{path} holds code (a {kind}), so it was not run. {_ADVICE}")
        return item

    try:
        with zipfile.ZipFile(path) as archive:
            json.loads(archive.read("config.json"), object_hook=check)
    except (zipfile.BadZipFile, KeyError, ValueError, RecursionError) as error:
        raise CheckpointError(
            f"{path} is not a whole Keras 3 model ({error}). Save it again with model.save."
        ) from error


def _keras(path: Path) -> Any:
    """Keras asks for TensorFlow unless it is told of another backend."""
    if "keras" not in sys.modules and not os.environ.get("KERAS_BACKEND"):
        os.environ["KERAS_BACKEND"] = next(filter(find_spec, _BACKENDS), _BACKENDS[0])
    oldest = ".".join(map(str, OLDEST_SAFE))
    needs = f"Running {path.name} needs keras>={oldest} and one of {', '.join(_BACKENDS)}"
    try:
        import keras
    except ImportError as error:
        raise CheckpointError(f"{needs}: {error}. Install them with pip.") from error
    if tuple(map(int, keras.__version__.split(".")[:2])) < OLDEST_SAFE:
        raise CheckpointError(
            f"{needs}. The safe mode of {keras.__version__} can run a file's code."
        )
    return keras
