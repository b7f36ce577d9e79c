"""Tell the framework from tensor names, for containers that any framework can fill."""

from __future__ import annotations

import re
from collections.abc import Iterable

# In order: the first framework that has all the words of one of its sets.
_TELLTALES = (
    ("torch", ({"running_var"}, {"num_batches_tracked"}, {"in_proj_weight"})),
    ("paddle", ({"_variance"}, {"w_0"})),
    ("flax", ({"kernel", "scale"}, {"kernel", "embedding"})),
    ("tensorflow", ({"kernel"}, {"depthwise_weights"}, {"weights", "moving_variance"})),
    ("mindspore", ({"weight", "moving_variance"}, {"embedding_table"})),
)


def framework_of(names: Iterable[str]) -> str | None:
    last_words = {re.split(r"[./]", name.removesuffix(":0"))[-1] for name in names}
    for framework, word_sets in _TELLTALES:
        if any(words <= last_words for words in word_sets):
            return framework
    return None
