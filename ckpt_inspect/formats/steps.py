"""The steps of a training run that keeps each in a folder of its own."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

from ..errors import CheckpointError
from .input_folder import InputFolder

# Files in which DeepSpeed, Megatron and MindFormers name the last step that was saved to the end.
_POINTERS = ("latest", "latest_checkpointed_iteration.txt")
_STEP = re.compile(
    r"(?i)((?:.*[-_.])?(?:(?:global_?)?steps?|iter|iteration|checkpoint|ckpt|epoch)[-_=]?|)"
    r"([0-9]{1,18})/"
)


def step_folders(run: InputFolder) -> list[str]:
    """In the order of their numbers. Nothing if they belong to several series."""
    found = [match for match in run.matching(_STEP) if not match[0].startswith((".", "tmp"))]
    if len({match[1] for match in found}) > 1:
        return []
    return [match[0][:-1] for match in sorted(found, key=lambda match: int(match[2]))]


def is_step(name: str) -> bool:
    return bool(_STEP.fullmatch(f"{name}/"))


def refuse_mixed(folder: InputFolder, steps: Mapping[str, object]) -> None:
    """`steps` is the step that each file gives, or None if it gives none."""
    known = {file: f"{step:.15g}" for file, step in steps.items() if isinstance(step, int | float)}
    if len(counts := Counter(known.values())) > 1:
        files = {step: file for file, step in reversed(known.items())}
        (usual, _), *_, (odd, _) = counts.most_common()
        raise CheckpointError(
            f"{folder.label} mixes steps: {files[odd]} is from step {odd}, but {files[usual]} from "
            f"step {usual}. Copy every rank's file from one step."
        )


def named_step(run: InputFolder) -> str | None:
    """The folder that the run itself calls its latest."""
    for pointer in _POINTERS:
        if pointer in run.names:
            file = run.file(pointer)
            step = file.head[:255].decode(errors="replace").strip()
            numbered = [m[0] for m in run.matching(_STEP) if m[2].lstrip("0") == step.lstrip("0")]
            found = [f"{step}/"] if f"{step}/" in run.names else numbered
            if len(found) != 1 or not step:
                raise CheckpointError(
                    f"{file.label} names the step {step!r}, but {run.label} has "
                    f"{len(found) or 'no'} such folders. Open the folder of one step."
                )
            return found[0][:-1]
    return None
