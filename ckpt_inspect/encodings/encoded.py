"""What a scheme reports about one weight that is not stored as it is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol, get_args

from ..description import Description
from ..entries import Derived, Doubt
from ..tensor import Tensor

# In the order of decoding: an adapter can lie on a pruned weight, and both on codes.
Stage = Literal["quantised", "reparametrised", "adapted"]
STAGES: tuple[Stage, ...] = get_args(Stage)


@dataclass(frozen=True)
class Encoded:
    """A weight, and the tensors that stand in its place.

    name: the weight's name in a plain model, such as `q_proj.weight`.
    scheme: such as "GPTQ, 4 bits in groups of 128". Equal schemes can exchange their parts.
    parts: by role ("codes", "scale"), the keys of the tensors that the weight replaces.
    derived: the steps that compute it; the last is the weight. With none, the first part is the
        weight under another name.
    formula: for the entry's reason, such as "(codes - zero) * scale".
    unneeded: keys of tensors that a plain model has no use for, such as an activation's scale.
    doubts: what had to be guessed. The entry is then `review`, and `ci.open` refuses.
    problem: why the weight cannot be computed, naming the tensor.
    """

    name: str
    scheme: str
    parts: Mapping[str, str]
    derived: tuple[Derived, ...] = ()
    formula: str = ""
    unneeded: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    problem: str = ""


class Scheme(Protocol):
    """A module in `schemes/`. Within a stage they run by `ORDER`, which is 0 unless it is set."""

    STAGE: Stage

    def find(self, tensors: Mapping[str, Tensor], description: Description) -> Iterable[Encoded]:
        """The weights that are stored this way.

        The keys of `tensors` are the names after the earlier stages. A tensor's own `name` is the
        one for `Derived.sources`. A listing has no values, so `storage` can be None.
        """
