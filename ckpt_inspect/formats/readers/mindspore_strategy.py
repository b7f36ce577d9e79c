"""A MindSpore strategy file holds no weights. Opening one says what it is."""

from __future__ import annotations

from ...checkpoint import Checkpoint
from ...errors import CheckpointError
from ..input_file import InputFile
from ..mindspore import strategy

recognises = strategy.is_strategy


def read(file: InputFile) -> Checkpoint:
    part = strategy.read_part(file)
    stages = f" in each of {len(part.stages)} pipeline stages" if len(part.stages) > 1 else ""
    raise CheckpointError(
        f"{file.label} is a MindSpore strategy, not a checkpoint: it holds no weights, but says "
        f"how {len(part.names):,} tensors are cut over {part.stage_ranks:,} ranks{stages}. Open "
        "the folder that holds rank_0, and give this file as strategy= (--strategy)."
    )
