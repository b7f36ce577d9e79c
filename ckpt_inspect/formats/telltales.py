"""Tell the framework from how it is spelled, or else from the names of its tensors."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable

FRAMEWORKS = (
    *("torch", "mindspore", "tensorflow", "keras", "flax", "paddle", "darknet", "numpy", "onnx"),
    *("gguf", "unknown"),
)
_SPELLINGS = {
    **{"pytorch": "torch", "pt": "torch", "ms": "mindspore", "tf": "tensorflow", "jax": "flax"},
    **{"paddlepaddle": "paddle", "pd": "paddle", "np": "numpy", "": "unknown"},
}
# In order: the first framework that has all the words of one of its sets.
_TELLTALES = (
    ("torch", ({"running_var"}, {"num_batches_tracked"}, {"in_proj_weight"})),
    ("paddle", ({"_variance"}, {"w_0"})),
    ("flax", ({"kernel", "scale"}, {"kernel", "embedding"})),
    ("tensorflow", ({"kernel"}, {"depthwise_weights"}, {"weights", "moving_variance"})),
    ("mindspore", ({"weight", "moving_variance"}, {"embedding_table"})),
)


def framework_name(spelling: object) -> str | None:
    name = unicodedata.normalize("NFKC", str(spelling)).strip().lower()
    name = _SPELLINGS.get(name, name)
    return name if name in FRAMEWORKS else None


def framework_of(names: Iterable[str]) -> str | None:
    last_words = {name.removesuffix(":0").replace("/", ".").rpartition(".")[2] for name in names}
    for framework, word_sets in _TELLTALES:
        if any(words <= last_words for words in word_sets):
            return framework
    return None
