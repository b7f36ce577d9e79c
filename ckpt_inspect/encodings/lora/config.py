"""An adapter's `adapter_config.json`: its scaling, and whether it is LoRA at all."""

from __future__ import annotations

import math
import re
from functools import cached_property
from typing import Any

from ...description import Description, Document
from ...errors import CheckpointError
from ...ops.arguments import NUMBER

FILE = "adapter_config.json"
PEFT_PREFIX = "base_model.model."

_VARIANTS = ("alora_invocation_tokens", "layer_replication", "target_parameters")
# Any other option that is called use_* or *_config is taken to change the formula.
_UNDERSTOOD = re.compile(
    r"use_(rslora|dora)|(loftq|eva|corda|astra|lora_ga|megatron|runtime)_config"
)


class Config:
    def __init__(self, description: Description, adapter: str = "") -> None:
        """peft saves each adapter but the default one in a folder of its name."""
        own = f"{adapter}/{FILE}"
        has_own = re.fullmatch(r"[\w-]+", adapter) and adapter != "default"
        self.file = own if has_own and description.document(own) else FILE
        self.options: Document = description.document(self.file)
        self._unreadable = description.unreadable.get(self.file, "")

    @cached_property
    def unsupported(self) -> str:
        """The method or option that keeps the adapter from being W + s B A, if there is one."""
        method = str(self.options.get("peft_type") or "LORA").upper().removeprefix("PEFTTYPE.")
        if method != "LORA":
            return f"{method} (peft_type in {self.file})"
        for key, value in self.options.items():
            is_switch = key.startswith("use_") or key.endswith("_config")
            if value and (key in _VARIANTS or (is_switch and not _UNDERSTOOD.fullmatch(key))):
                return f"LoRA with {key}"
        return ""

    def scale(self, layer: str, rank: int) -> float:
        """Raises a CheckpointError that says what the file must say, if it does not."""
        alpha = self._for_layer("lora_alpha", "alpha_pattern", layer)
        stated = self._for_layer("r", "rank_pattern", layer)
        if alpha is None:
            raise CheckpointError(
                self._unreadable
                or "The weights do not hold the adapter's alpha. Put its adapter_config.json "
                f'beside them, or write one: {{"r": {rank}, "lora_alpha": ALPHA}}.'
            )
        if not NUMBER.accepts(alpha):
            raise CheckpointError(f"The alpha in {self.file} must be a number, not {alpha!r}.")
        if stated not in (None, rank):
            raise CheckpointError(
                f"The adapter has rank {rank}, but {self.file} says {stated!r}, so it may "
                "describe another. Put the right one there."
            )
        return float(alpha) / (math.sqrt(rank) if self.options.get("use_rslora") else rank)

    def _for_layer(self, key: str, patterns: str, layer: str) -> Any:
        name = layer.split(PEFT_PREFIX, 1)[-1]
        fitting = (value for pattern, value in self._patterns[patterns] if pattern.match(name))
        return next(fitting, self.options.get(key))

    @cached_property
    def _patterns(self) -> dict[str, list[tuple[re.Pattern[str], Any]]]:
        """As in peft, the first expression that matches the end of a layer's name holds."""
        compiled = {}
        for key in ("alpha_pattern", "rank_pattern"):
            try:
                written = (self.options.get(key) or {}).items()
                compiled[key] = [(re.compile(rf"(.*\.)?({p})$"), value) for p, value in written]
            except (re.error, AttributeError):
                raise CheckpointError(
                    f"{key} in {self.file} must map regular expressions to numbers."
                ) from None
        return compiled


def live_module(description: Description, path: str) -> Document:
    """What a module of a live model says of itself. Empty for a file."""
    return description.modules.get(path, {})


def active_adapters(description: Description, path: str, names: list[str]) -> tuple[list[str], str]:
    """Which of a model's adapters act on a layer, and the question to ask if that is a guess."""
    live = live_module(description, path)
    if "active_adapters" in live:
        return list(live["active_adapters"]), ""
    if len(names) == 1:
        return names, ""
    stated = description.document(FILE).get("active_adapters")
    if isinstance(stated, list) and all(name in names for name in stated):
        return list(dict.fromkeys(stated)), ""
    taken = "default" if "default" in names else names[0]
    return [taken], (
        f"The file holds the adapters {', '.join(map(repr, names))}, and only {taken!r} was "
        f'taken. To choose, add "active_adapters": ["{taken}"] to {FILE} beside it.'
    )
