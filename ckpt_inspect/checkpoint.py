"""An opened checkpoint."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .description import Description
from .errors import CheckpointError, UnknownNameError, nearest
from .tensor import Tensor as Tensor

if TYPE_CHECKING:
    import pandas as pd


class Checkpoint(Mapping[str, Tensor]):
    """A read-only mapping of name to tensor, in file order.

    `framework` is whose layouts the tensors follow ("torch", "mindspore", "tensorflow", "keras",
    "flax", "paddle", "darknet", "numpy", "onnx", "gguf"), or "unknown". `files` is every local
    file that it reads, which no output may replace. `step` is the step that a run's folder was
    opened at, and `adapter` names the adapter that it was opened with.
    """

    def __init__(
        self,
        tensors: Iterable[Tensor],
        *,
        label: str = "checkpoint",
        framework: str = "unknown",
        format: str = "memory",
        metadata: Mapping[str, Any] | None = None,
        files: Iterable[Path] = (),
        description: Description | None = None,
    ) -> None:
        self.label = label
        self.framework = framework
        self.format = format
        self.metadata = dict(metadata or {})
        self.files = tuple(files)
        self.step: str | None = None
        self.adapter = ""
        self.former_names: dict[str, str] = {}  # from an earlier release's names to today's
        self.remark = ""  # what it is easily mistaken for
        self.description = description or Description(header=self.metadata)
        self._tensors: dict[str, Tensor] = {}
        for tensor in tensors:
            if self._tensors.setdefault(tensor.name, tensor) is not tensor:
                raise CheckpointError(
                    f"{label} holds two tensors named {tensor.name!r}, so either could be meant. "
                    "Save it again with unique names."
                )

    def __getitem__(self, name: str) -> Tensor:
        name = name if name in self._tensors else self.former_names.get(name, name)
        if name not in self._tensors:
            raise UnknownNameError(
                f"{self.label} has no tensor {name!r}.{nearest(str(name), self._tensors)}"
            )
        return self._tensors[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        facts = f"{len(self):,} tensors, {self.framework}, {self.format}{self._adapter_note}"
        return f"<Checkpoint {self.label}: {facts}{', only a piece' * bool(self.incomplete)}>"

    def _repr_html_(self) -> str:
        from .render.checkpoint_view import checkpoint_html

        return checkpoint_html(self, self.label, self.origin, self.metadata)

    def get(self, name: str, default: Any = None) -> Any:
        return self._tensors.get(name, default)  # without the cost of suggesting a name

    @property
    def origin(self) -> str:
        """The format, and whose layouts it holds if the format does not say."""
        is_plain = self.framework in ("unknown", self.format)
        layouts = "" if is_plain else f", {self.framework} layouts"
        step = f", latest step {self.step}" if self.step else ""
        return (
            self.format
            + layouts
            + step
            + self._adapter_note
            + ", only a piece" * bool(self.incomplete)
        )

    @property
    def _adapter_note(self) -> str:
        note = f"merged with {self.adapter}" if self.adapter else self.remark
        return f", {note}" if note else ""

    @property
    def incomplete(self) -> str:
        """Empty, unless it holds one rank's share: then what it is, and what to open instead."""
        return next((t.incomplete for t in self._tensors.values() if t.incomplete), "")

    def marked(self, incomplete: str) -> Checkpoint:
        """A copy in which every tensor has this as its `incomplete`."""
        return self.with_tensors(replace(t, incomplete=incomplete) for t in self._tensors.values())

    def with_tensors(self, tensors: Iterable[Tensor]) -> Checkpoint:
        """A copy with other tensors, and the same label, files and description."""
        changed = copy.copy(self)
        changed._tensors = {tensor.name: tensor for tensor in tensors}
        return changed

    @property
    def has_values(self) -> bool:
        return all(tensor.storage is not None for tensor in self._tensors.values())

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        rows = [(t.name, t.shape, t.dtype, t.size, t.nbytes) for t in self.values()]
        return pd.DataFrame(rows, columns=["name", "shape", "dtype", "elements", "bytes"])
