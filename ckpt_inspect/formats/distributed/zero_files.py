"""What DeepSpeed's files hold: the model's description, and each rank's flat float32 weights."""

from __future__ import annotations

from typing import Any

from ...errors import CheckpointError
from ...storage import damaged
from ...tensor import Tensor
from .. import limits
from ..input_file import InputFile
from ..pickles.machine import Call
from ..pickles.objects import entries
from ..tree import flatten
from .zero_partitions import Buffer, Shapes

# These describe how the tensors are stored, so they are not kept as metadata.
_PLUMBING = (
    *("module", "optimizer", "buffer_names", "param_shapes", "shared_params"),
    *("frozen_param_shapes", "frozen_param_fragments"),
)


class _StateFile:
    def __init__(self, file: InputFile) -> None:
        from ..readers.torch import records_of  # layouts are imported for every file

        root, self._objects = records_of(file)
        self.name, self.label, self.fields = file.name, file.label, entries(root)

    def tensors(self, node: Any) -> dict[str, Tensor]:
        return {t.name: t for t in flatten(node or {}, self._objects, self.label)[0]}

    def shapes(self, node: Any) -> Shapes:
        return {
            name: limits.checked_shape(self._objects(name, size), name, self.label)
            for name, size in entries(node).items()
        }

    @property
    def groups(self) -> list[Shapes]:
        """The trained parameters of each optimizer group, in the order of their values."""
        groups = self.fields.get("param_shapes") or []
        return [self.shapes(group) for group in (groups if isinstance(groups, list) else [groups])]


class ModelFile(_StateFile):
    @property
    def module(self) -> dict[str, Tensor]:
        return self.tensors(self.fields["module"])

    @property
    def frozen_shapes(self) -> Shapes:
        return self.shapes(self.fields.get("frozen_param_shapes"))

    @property
    def frozen(self) -> dict[str, Tensor]:
        return self.tensors(self.fields.get("frozen_param_fragments"))

    @property
    def tied(self) -> dict[str, str]:
        """Each second name of a parameter, with its first."""
        shared = self.fields.get("shared_params")
        return dict(shared) if isinstance(shared, list) else entries(shared)

    @property
    def metadata(self) -> dict[str, Any]:
        plain = {key: value for key, value in self.fields.items() if key not in _PLUMBING}
        return flatten(plain, self._objects, self.label)[1]


class OptimizerFile(_StateFile):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self._state = entries(self.fields.get("optimizer_state_dict"))
        self.is_stage_3 = "fp32_flat_groups" in self._state
        flat = self._state.get(
            "fp32_flat_groups" if self.is_stage_3 else "single_partition_of_fp32_groups"
        )
        if not flat:
            raise CheckpointError(
                f"{self.label} holds none of ZeRO's float32 weights. With offloading to NVMe they "
                "lie elsewhere: save the model with save_16bit_model()."
            )
        self.buffers = [Buffer(tensor, self.name) for tensor in self.tensors(flat).values()]
        if len(self.buffers) != len(flat):
            raise damaged(self.label, "one of its partitions is not a tensor")

    @property
    def stage(self) -> int:
        stage = self._state.get("zero_stage", 3 if self.is_stage_3 else 1)
        return int(stage.args[0] if isinstance(stage, Call) else stage)  # an enum

    @property
    def partition_counts(self) -> set[int]:
        """Groups of experts are cut among fewer ranks than the others."""
        counts = self._state["partition_count"]
        return set(map(int.__index__, counts if isinstance(counts, list) else [counts]))

    def paddings(self, group: int, count: int) -> list[int]:
        """The unused values after each parameter of a group."""
        paddings = self._state.get("param_alignment_paddings")
        found = [0] * count if paddings is None else paddings[group]
        return [limits.checked_shape([size], "a padding", self.label)[0] for size in found]

    @property
    def step(self) -> float | None:
        """The inner optimizer's count of steps, wherever that optimizer keeps it."""
        inner = self._state.get("base_optimizer_state") or self._state.get("optimizer_state_dict")
        if isinstance(inner, list):  # an elastic checkpoint
            return self._number(self._state.get("base_optimizer_state_step"))
        inner = entries(inner)
        holders = [*entries(inner.get("state")).values(), *inner.get("param_groups", ())]
        steps = (self._number(entries(holder).get("step")) for holder in holders)
        return next((step for step in steps if step is not None), None)

    def _number(self, node: Any) -> float | None:
        value = self._objects("step", node) if isinstance(node, Call) else node
        if isinstance(value, Tensor) and value.size == 1:
            value = value.read().item()
        return value if isinstance(value, int | float) else None
