"""Read the arrays that `--inputs` names."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..dtypes import Array
from ..errors import CheckpointError

_ADVICE = "Save an input with numpy.save, or named ones with numpy.savez."


def read_inputs(names: Sequence[str]) -> tuple[tuple[Array, ...], dict[str, Array]]:
    """An .npy is the next input, and an .npz holds keyword inputs, unless it gave them no names."""
    args: list[Array] = []
    kwargs: dict[str, Array] = {}
    for name in names:
        for key, array in _arrays(name).items():
            if not isinstance(array, np.ndarray) or array.dtype.kind not in "biufc":
                raise CheckpointError(f"{name} holds something other than numbers. {_ADVICE}")
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
            if key.startswith("arr_") and key[4:].isdigit():
                args.append(array)
            elif kwargs.setdefault(key, array) is not array:
                raise CheckpointError(f"The input {key} is given twice.")
    return tuple(args), kwargs


def _arrays(name: str) -> dict[str, Array]:
    try:
        with Path(name).expanduser().open("rb") as handle:
            if not handle.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise CheckpointError(f"{name} is no .npy or .npz file. {_ADVICE}")
            handle.seek(0)
            loaded = np.load(handle, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects" if "allow_pickle" in str(error) else error
        raise CheckpointError(f"Cannot read inputs from {name}: {cause}. {_ADVICE}") from error
    if not arrays or "__trace__" in arrays:
        raise CheckpointError(f"{name} holds {'a trace' if arrays else 'no arrays'}. {_ADVICE}")
    return arrays
