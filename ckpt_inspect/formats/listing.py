"""Listings: the names, shapes and dtypes of a checkpoint, as JSON that can be edited by hand."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from ..checkpoint import Checkpoint
from ..dtypes import NAMES, dtype_name
from ..errors import CheckpointError, nearest
from ..tensor import Tensor
from ..text import lower_keys
from . import limits
from .framework_names import FRAMEWORKS, framework_name

# Types that readers list but cannot compute on: quantised, packed or sparse.
_LISTED_ONLY = re.compile(
    r"[it]?q\d\w*|qu?int\d\w*|(mx|nv)fp\d\w*|float[468]_e\w+|u?int[1-7]|complex32|bits\d\w*"
    r"|sparse_\w+|type_\d+"
)
_VERSION = 1


def dumps(checkpoint: Checkpoint) -> str:
    """One tensor a line, so that listings diff well."""
    rows = ",\n".join(
        json.dumps({"name": t.name, "shape": list(t.shape), "dtype": t.dtype}, ensure_ascii=False)
        for t in checkpoint.values()
    )
    return f'{{"framework": {json.dumps(checkpoint.framework)}, "tensors": [\n{rows}\n]}}\n'


def is_listing(data: Any) -> bool:
    rows = lower_keys(data).get("tensors") if isinstance(data, dict) else data
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows[:1]):
        return False
    return "shape" in lower_keys(rows[0]) if rows else isinstance(data, dict)


def parse(data: Any, label: str, text: Callable[[], str] = str) -> tuple[list[Tensor], str | None]:
    """The tensors, and the framework if one is given. `text` gives an error's line."""
    fields = lower_keys(data) if isinstance(data, dict) else {"tensors": data}
    if isinstance(version := fields.get("version"), int) and version > _VERSION:
        raise CheckpointError(f"{label} is a listing of version {version}. Upgrade ckpt-inspect.")
    if not isinstance(fields["tensors"], list):
        raise CheckpointError(f'{label}: "tensors" must be a list, with one object a tensor.')
    limits.TENSORS.check(len(fields["tensors"]), label)
    tensors: dict[str, Tensor] = {}
    for number, row in enumerate(fields["tensors"]):
        try:
            tensor = _tensor(row)
            if tensors.setdefault(tensor.name, tensor) is not tensor:
                raise CheckpointError(f"{tensor.name!r} is listed twice. Remove or rename one.")
        except CheckpointError as error:
            raise CheckpointError(f"{label}, {_place(text(), number)}: {error}") from None
    return list(tensors.values()), _framework(fields.get("framework"), label)


def _framework(spelling: Any, label: str) -> str | None:
    if spelling is None:
        return None
    if name := framework_name(spelling):
        return name
    if hint := nearest(str(spelling).lower()[:40], FRAMEWORKS):
        raise CheckpointError(f"{label}: {spelling!r} is not a known framework.{hint}")
    return "unknown"


def _tensor(row: Any) -> Tensor:
    if not isinstance(row, dict):
        raise CheckpointError('write each tensor as {"name": ..., "shape": [...], "dtype": ...}.')
    fields = lower_keys(row)
    for key in ("name", "shape", "dtype"):
        others = set(fields) - {"name", "shape", "dtype"}
        misspelt = key not in fields and nearest(key, others)
        if key not in fields and (key != "dtype" or misspelt):
            found = f" It has {', '.join(map(repr, sorted(others)[:5]))}." if others else ""
            raise CheckpointError(f'this tensor has no "{key}".{found}')
    name = fields["name"]
    if not isinstance(name, str) or not name:
        raise CheckpointError("the name must be text in double quotes.")
    dtype = fields.get("dtype", "float32")
    dtype = dtype_name(dtype[:40] if isinstance(dtype, str) else type(dtype).__name__)
    if dtype not in NAMES and not _LISTED_ONLY.fullmatch(dtype):
        raise CheckpointError(f"{name!r} has the unknown dtype {dtype!r}.{nearest(dtype, NAMES)}")
    return Tensor(name, _shape(fields["shape"], name), dtype)


def _shape(given: Any, name: str) -> tuple[int, ...]:
    """Also as Python prints it, "(3, 4)", and with sizes such as "3" or 3.0."""
    if isinstance(given, str):
        inner = given.strip().removeprefix("torch.Size").strip("()[] ,")
        given = re.split(r"\s*[,x]\s*", inner) if inner else []
    sizes = given if isinstance(given, list | tuple) else [given]
    limits.RANK.check(len(sizes), repr(name))
    if not all(
        isinstance(size, int | float | str)
        and re.fullmatch(r"[0-9]{1,18}(\.0)?", str(size).strip())
        for size in sizes
    ):
        raise CheckpointError(
            f"the shape of {name!r} must be a list of whole numbers from 0 up, such as [10, 512]."
        )
    return limits.checked_shape([int(str(size).partition(".")[0]) for size in sizes], name, "it")


def _place(text: str, number: int) -> str:
    """Where tensor `number` starts. JSON keeps no positions, so the rows are scanned again."""
    start = re.search(r'(?i)"\s*tensors\s*"\s*:\s*\[\s*|\A\s*\[\s*', text)
    if not start:
        return f"tensor {number + 1}"
    position, decoder, gap = start.end(), json.JSONDecoder(), re.compile(r"[\s,]*")
    for _ in range(number):
        after = gap.match(text, decoder.raw_decode(text, position)[1])
        position = after.end() if after else position
    line = text.count("\n", 0, position) + 1
    return f"line {line} (tensor {number + 1})"
