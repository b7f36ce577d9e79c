"""Read the key and open the checkpoints. A key is never an argument, which `ps` would show."""

from __future__ import annotations

import os
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

from .. import opening
from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..formats.containers.decryption import KEY_LENGTHS
from .arguments import KEY_VARIABLE

_READING = ("framework", "cfg", "partial", "dequantize", "adapter", "strategy")
_KEY_LENGTHS = {length for lengths in KEY_LENGTHS.values() for length in lengths}


def key_from(options: Namespace) -> bytes | None:
    # Neither option's value is repeated in a message: it may be the key itself, given by mistake.
    if options.key_file:
        try:
            key = Path(options.key_file).expanduser().read_bytes()
        except OSError as error:
            raise CheckpointError(f"Cannot read the --key-file: {error.strerror}.") from None
    else:
        key = os.fsencode(os.environ.get(options.key_env or KEY_VARIABLE, ""))
    if not key and (options.key_file or options.key_env):
        raise CheckpointError("The key's file or variable is empty, or the variable is not set.")
    if key.startswith(b"hex:"):
        try:
            return bytes.fromhex(key[4:].decode())
        except ValueError:
            raise CheckpointError("After 'hex:', a key has two digits for each byte.") from None
    if len(key) not in _KEY_LENGTHS:  # strip the newline that an editor adds
        key = key.removesuffix(b"\n")
    return (key if len(key) in _KEY_LENGTHS else key.removesuffix(b"\r")) or None


def opened(name: str, options: Namespace, like: Checkpoint | None = None) -> Checkpoint:
    """Open a command's first checkpoint, to which the reading options apply."""
    return opening.open(name, key=key_from(options), like=like, **reading_options(options))


def reading_options(options: Namespace) -> dict[str, Any]:
    """Those that were given, as keywords of `ci.open`."""
    return {name: value for name in _READING if (value := vars(options).get(name))}


def opened_pair(first: str, second: Any, options: Namespace) -> tuple[Checkpoint, Checkpoint]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*dequantize changes nothing")  # meant for the first
        target = opening.open(second, key=key_from(options), dequantize=options.dequantize)
    return opened(first, options, like=target), target
