"""Guess which framework wrote a checkpoint from the names of its tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

# The first framework wins that has all the last names of one of its sets.
_SIGNS = (
    ("torch", ({"running_var"}, {"num_batches_tracked"}, {"in_proj_weight"})),
    ("paddle", ({"_variance"}, {"w_0"})),
    ("flax", ({"kernel", "scale"}, {"kernel", "embedding"})),
    ("tensorflow", ({"kernel"}, {"depthwise_weights"}, {"weights", "moving_variance"})),
    ("mindspore", ({"weight", "moving_variance"}, {"embedding_table"})),
)
# Some torch models have a `gamma` too. The two frameworks store kernels alike, so this sign shows
# the layouts, but not the framework.
_LAYOUT_SIGNS = (("mindspore", ({"weight", "gamma"},)),)


def guess_framework(names: Iterable[str], *, for_layouts: bool = False) -> str | None:
    """With `for_layouts`, a framework that only stores its kernels in the same way will do."""
    last = Counter(name.removesuffix(":0").replace("/", ".").rpartition(".")[2] for name in names)
    if for_layouts and last["kernel"] <= last["weight"]:  # the majority has the other layout
        del last["kernel"]
    for framework, signs in _SIGNS + (_LAYOUT_SIGNS if for_layouts else ()):
        if any(sign <= last.keys() for sign in signs):
            return framework
    return None
