"""The frameworks that a checkpoint can belong to, and the ways their names are spelled."""

from __future__ import annotations

import unicodedata

FRAMEWORKS = (
    *("torch", "mindspore", "tensorflow", "keras", "flax", "paddle", "darknet", "numpy", "onnx"),
    *("gguf", "unknown"),
)
_SPELLINGS = {
    **{"pytorch": "torch", "pt": "torch", "ms": "mindspore", "tf": "tensorflow", "jax": "flax"},
    **{"paddlepaddle": "paddle", "pd": "paddle", "np": "numpy", "": "unknown"},
}


def framework_name(spelling: object) -> str | None:
    name = unicodedata.normalize("NFKC", str(spelling)).strip().lower()
    name = _SPELLINGS.get(name, name)
    return name if name in FRAMEWORKS else None
