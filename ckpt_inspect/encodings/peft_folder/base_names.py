"""Find an adapter's tensors in the base, whose file may name them with one prefix more or less."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable

from ...errors import CheckpointError
from ..lora.config import PEFT_PREFIX
from ..lora.layers import unwrapped

_OLD_SPELLINGS = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}
_MODEL = re.compile(r"(?<![^.])model\.")


def model_name(key: str) -> str:
    """The name in the model that the adapter was trained on."""
    return unwrapped(key.removeprefix(PEFT_PREFIX))


class BaseNames:
    """Transformers loads `h.0` into `transformer.h.0`, and `bert.encoder` into `encoder`.

    One prefix is never exchanged for another: `bert.` against `roberta.` means another base.
    """

    def __init__(self, base: Collection[str], wanted: Iterable[str]) -> None:
        self._base, names = base, set(wanted)
        shifts = Counter(("", "") for name in names if name in base)
        shifts.update((start, "") for name in names for start, end in _cuts(name) if end in base)
        shifts.update(("", start) for key in base for start, end in _cuts(key) if end in names)
        most = max(shifts.values(), default=0)
        best = [shift for shift, count in shifts.items() if count == most]
        if len(best) > 1 and ("", "") not in best:
            places = " and ".join(repr(added or dropped) for dropped, added in best[:4])
            raise CheckpointError(
                f"The adapter fits the base in several places: {places}. Take one of them out "
                "with ci.extract, and open that with the adapter."
            )
        self._dropped, self._added = best[0] if len(best) == 1 else ("", "")
        # Transformers has moved the level "model" of multimodal models, but not in their files.
        self._without_model: dict[str, list[str]] = {}
        for key in base:
            self._without_model.setdefault(_MODEL.sub("", key), []).append(key)

    def find(self, name: str) -> str | None:
        shifted = self._added + name.removeprefix(self._dropped)
        old = [shifted.removesuffix(n) + o for n, o in _OLD_SPELLINGS.items() if name.endswith(n)]
        moved = self._without_model.get(_MODEL.sub("", shifted), [])
        candidates = (shifted, *old, name, *(moved if len(moved) == 1 else ()))
        return next((key for key in candidates if key in self._base), None)

    def new(self, name: str) -> str:
        """The name for a tensor that the base lacks."""
        return name.removeprefix(self._dropped)


def _cuts(name: str) -> Iterable[tuple[str, str]]:
    """Each prefix that could be a wrapper's, with the rest. No wrapper has a number."""
    for match in re.finditer(r"\.", name):
        if name[: match.start()].rpartition(".")[2].isdigit():
            return
        yield name[: match.end()], name[match.end() :]
