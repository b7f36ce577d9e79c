"""What a live model knows that its weights do not show, as the documents of a `Description`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..description import Document


def documents(model: Any, modules: Mapping[str, Any]) -> dict[str, Document]:
    facts = {path: _facts(module) for path, module in modules.items()}
    found: dict[str, Document] = {"modules": {path: f for path, f in facts.items() if f}}
    config: Any = getattr(model, "config", None)
    if hasattr(type(config), "model_type") and hasattr(type(config), "to_dict"):  # Transformers'
        found["config.json"] = config.to_dict()
    adapters: Any = next((own for m in modules.values() if (own := vars(m).get("peft_config"))), {})
    for name, config in adapters.items() if isinstance(adapters, dict) else ():
        folder = "" if name == "default" else f"{name}/"  # as peft saves them
        found[f"{folder}adapter_config.json"] = config.to_dict()
    return found


def _facts(module: Any) -> dict[str, Any]:
    own, facts = vars(module), dict[str, Any]()
    if isinstance(own.get("eps"), float | int):
        facts["eps"] = float(own["eps"])
    if "kernel_size" in own:  # a transposed convolution has its outputs on another axis
        facts["kind"] = type(module).__name__
    if "_active_adapter" in own and "_disable_adapters" in own:  # a layer or a wrapper of peft
        is_off = own["_disable_adapters"] or own.get("merged_adapters")
        active = own["_active_adapter"]  # older wrappers of peft have one name
        facts["active_adapters"] = (
            [] if is_off else [active] if isinstance(active, str) else [*active]
        )
        if isinstance(own.get("scaling"), dict):
            facts["scaling"] = dict(own["scaling"])
    elif "merge_weights" in own and "scaling" in own:  # of loralib
        facts["active_adapters"] = [] if own.get("merged") else [""]
        facts["scaling"] = {"": own["scaling"]}
    if "scaling" in facts and "fan_in_fan_out" in own:
        facts["fan_in_fan_out"] = bool(own["fan_in_fan_out"])
    return facts
