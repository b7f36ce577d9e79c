"""Join the tensors of one step's rank files, as their strategy says."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...checkpoint import Checkpoint
from ...dtypes import Shape
from ...errors import CheckpointError
from ...pieces import Piece, assembled, assembly_of
from ...tensor import Tensor
from . import evidence
from .layout import Layout, MisfitError
from .strategy import Strategy

_COUNTERS = ("global_step", "step_num", "epoch_num")
_WHOLE = Layout((1,), ())


class Held(NamedTuple):
    """A tensor as one rank saved it."""

    rank: int
    tensor: Tensor
    file: str


class _Slice(NamedTuple):
    held: Held
    layout: Layout

    @property
    def tile(self) -> Shape:
        return self.layout.tile_of(self.held.rank)


@dataclass(frozen=True)
class Ranks:
    """The tensors of one step by name, and the first file of each rank.

    `most_probed` bounds the tensors whose values are sampled. `like` may give whole shapes.
    """

    label: str
    held: Mapping[str, Sequence[Held]]
    files: Sequence[str]
    most_probed: int
    like: Checkpoint | None

    def joined(self, strategy: Strategy) -> list[Tensor]:
        self._check_counters()
        self._check_names(strategy)
        slices = {name: self._slices(name, strategy) for name in self.held}
        cut = {name: found for name, found in slices.items() if found[0].layout.is_cut}
        saved_whole = self._saved_whole(cut, strategy)
        tensors = []
        for name, found in slices.items():
            if name in saved_whole:
                found = [_Slice(one.held, _WHOLE) for one in found]
            tensors.append(self._tensor(name, found, strategy))
        self._check_replicas(tensors, strategy)
        for caveat in () if saved_whole else strategy.caveats:
            _warn(caveat)
        return tensors

    def replicated(self) -> list[Tensor] | None:
        """The tensors of ranks that each hold the whole model, if their values show that."""
        self._check_counters()
        if any(len(held) < len(self.files) for held in self.held.values()):
            return None
        comparable = [held for held in self.held.values() if evidence.is_comparable(held[0].tensor)]
        found = {
            evidence.are_copies([one.tensor for one in evidence.spread(held, 4)])
            for held in evidence.spread(comparable, self.most_probed)
        }
        if False in found or True not in found:
            return None
        return [
            assembled(name, held[0].tensor.shape, map(_whole_piece, held), self.label)
            for name, held in self.held.items()
        ]

    def _check_counters(self) -> None:
        for name in _COUNTERS:
            held = [one for one in self.held.get(name, ()) if one.tensor.size == 1]
            counts = [one.tensor.read_flat(0, 1).item() for one in held]
            for one, count in zip(held[1:], counts[1:], strict=True):
                if count != counts[0]:
                    raise CheckpointError(
                        f"The ranks are not at one step: {name} is {counts[0]} in {held[0].file}, "
                        f"but {count} in {one.file}. Take all files from one save."
                    )

    def _check_names(self, strategy: Strategy) -> None:
        for number, stage in strategy.stages.items():
            if not any(name in self.held for name in stage):
                file = self.files[number * strategy.stage_ranks]
                cause = f"{file} has none of its tensors, such as {next(iter(stage))!r}"
                raise self._misfit(strategy, cause)
        if absent := [name for name in strategy.weights if name not in self.held]:
            _warn(
                f"No file of {self.label} holds {absent[0]!r}{_and_more(absent)}, which "
                f"{strategy.label} lays out. Only part of the model was saved, or files are cut."
            )

    def _slices(self, name: str, strategy: Strategy) -> list[_Slice]:
        """What other stages saved under this name is left out: they never trained it."""
        held = self.held[name]
        if name not in strategy.names:
            return [_Slice(one, _WHOLE) for one in held]
        holders = list(strategy.holders(name))
        found = [
            _Slice(one, layout) for ranks, layout in holders for one in held if one.rank in ranks
        ]
        if not found:
            expected = self.files[holders[0][0].start]
            raise self._misfit(strategy, f"{name!r} is in {held[0].file}, not in {expected}")
        return found

    def _saved_whole(self, cut: dict[str, list[_Slice]], strategy: Strategy) -> set[str]:
        """With integrated_save, each rank holds whole tensors, whatever the strategy says."""
        votes: dict[str, bool] = {}
        for name in evidence.spread(list(cut), self.most_probed):
            if (vote := _is_whole(cut[name], strategy.shapes.get(name))) is not None:
                votes[name] = vote
        if len(set(votes.values())) == 1:
            return set(cut) if all(votes.values()) else set()
        if not cut or (not votes and len(strategy.stages) > 1):  # a pipeline cannot save whole
            return set()
        wanted = {name: _by_shape(cut[name][0], self._liked_shape(name)) for name in cut}
        known = {name: vote for name, vote in wanted.items() if vote is not None}
        if not votes and len(set(known.values())) == 1:
            return set(cut) if all(known.values()) else set()
        if votes and all(name in known for name, vote in votes.items() if vote):
            return {name for name, vote in known.items() if vote}
        by_vote = {vote: name for name, vote in votes.items()}
        seen = (
            f"{by_vote[False]!r} is cut, but {by_vote[True]!r} is the same in every rank"
            if votes
            else "the values that it cuts are constant"
        )
        raise CheckpointError(
            f"Cannot tell whether {self.label} holds slices or whole tensors: by {strategy.label}, "
            f"{seen}. Check that this is its strategy, and give the whole shapes with like=."
        )

    def _liked_shape(self, name: str) -> Shape | None:
        return self.like[name].shape if self.like is not None and name in self.like else None

    def _tensor(self, name: str, slices: list[_Slice], strategy: Strategy) -> Tensor:
        first = slices[0]
        if any(one.layout is not first.layout for one in slices):
            # A tied weight may be cut differently in its other stage, and then is no replica.
            slices = [one for one in slices if one.layout.cuts == first.layout.cuts]
        try:
            shape = first.layout.whole_shape(first.held.tensor.shape)
            first.layout.check(shape)
        except MisfitError as error:
            raise self._misfit(strategy, f"{name!r} in {first.held.file} {error}") from None
        if first.layout.is_cut and strategy.shapes.get(name, shape) != shape:
            stated = list(strategy.shapes[name])
            cause = f"{name!r} is {stated}, but its slice in {first.held.file} makes {list(shape)}"
            raise self._misfit(strategy, cause)
        places = {tile: first.layout.place(shape, tile) for tile in {one.tile for one in slices}}
        pieces = []
        for one in slices:
            offset, sizes = places[one.tile]
            if one.held.tensor.shape != sizes:
                found = f"{list(one.held.tensor.shape)} in {one.held.file}, not {list(sizes)}"
                raise self._misfit(strategy, f"{name!r} is {found}")
            pieces.append(Piece(one.held.tensor, offset, one.held.file))
        if first.layout.is_cut:
            start = first.held.rank - first.held.rank % strategy.stage_ranks
            for rank in range(start, start + first.layout.ranks):
                if first.layout.tile_of(rank) not in places:
                    raise CheckpointError(
                        f"{self.files[rank]} lacks its slice of {name!r}, and no other rank has "
                        "it. The file may be cut short: copy it again."
                    )
        return assembled(name, shape, pieces, self.label)

    def _check_replicas(self, tensors: Sequence[Tensor], strategy: Strategy) -> None:
        """A strategy with too few cuts takes different slices for replicas of one."""
        judged = list(_replica_pairs(evidence.spread(tensors, self.most_probed)))
        unrelated = [(one, other) for one, other, differ in judged if differ]
        if not unrelated:
            return
        one, other = unrelated[0]
        cause = (
            f"{one.tensor.name!r}{_and_more(unrelated)} should be the same in {one.file} and "
            f"{other.file}, but the values are unrelated"
        )
        matrices = [differ for piece, _, differ in judged if len(piece.shape) > 1]
        if sum(matrices) > max(1, len(matrices) / 2):
            raise self._misfit(strategy, cause)
        _warn(f"By {strategy.label}, {cause}. The first is read. Check the strategy and ci.health.")

    def _misfit(self, strategy: Strategy, cause: str) -> CheckpointError:
        return misfit(strategy, self.label, cause)


def misfit(strategy: Strategy, label: str, cause: str) -> CheckpointError:
    return CheckpointError(
        f"The strategy {strategy.label} does not fit {label}: {cause}. "
        "Give the one that these files were saved with as strategy= (--strategy)."
    )


def _is_whole(slices: list[_Slice], stated: Shape | None) -> bool | None:
    if stated is not None:
        return bool(_by_shape(slices[0], stated))
    layout = slices[0].layout
    own = [one for one in slices if one.layout == layout]
    if len(own) < layout.ranks:  # saved without redundancy, which is never integrated
        return False
    by_tile = {one.tile: one.held.tensor for one in own}
    return evidence.are_copies(evidence.spread(list(by_tile.values()), 3))


def _by_shape(one: _Slice, whole: Shape | None) -> bool | None:
    shape = one.held.tensor.shape
    if whole == shape:
        return True
    fits = len(shape) == len(one.layout.cuts) and whole == one.layout.whole_shape(shape)
    return False if fits else None


def _replica_pairs(tensors: Sequence[Tensor]) -> Iterator[tuple[Piece, Piece, bool]]:
    for tensor in filter(evidence.is_comparable, tensors):
        if (assembly := assembly_of(tensor)) is not None and assembly.replicas:
            one, *_, other = assembly.replicas[0]
            if (differ := evidence.are_unrelated(one.tensor, other.tensor)) is not None:
                yield one, other, differ


def _whole_piece(held: Held) -> Piece:
    return Piece(held.tensor, (0,) * len(held.tensor.shape), held.file)


def _and_more(items: Sequence[object]) -> str:
    return f" (and {len(items) - 1:,} more)" if items[1:] else ""


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
