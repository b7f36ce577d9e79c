"""The steps of a training run that keeps each in a folder of its own."""

from __future__ import annotations

import re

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
