"""Get past one stop, by changing the layers before it and running their module again.

A move is kept if it brings the wrong value closer to one of the source's, so many equal branches
are sorted one swap at a time.
"""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from . import experts, moves
from .choosing import Chooser
from .enumerating import assignments
from .layers import Layer
from .moves import Move
from .steps import Step, Stop, each_layer_once, position_after
from .trials import Trials, Verdict

CLOSER = 0.995  # the share of the distance that a change of sources may leave
MUCH_CLOSER = 0.75  # the same for a layout, since a wrong one can help by chance
DECISIVE = 0.6  # a move that leaves less is kept without trying the rest
LAST_KERNELS = 4  # whose layout is in doubt
RECENT_GROUPS = 6  # that are tried before any layout
INNER_TRIALS = 40  # to sort out the inside of a branch that has moved
SIDESTEPS = 6
FIRST_TRIALS = 150  # of moves that help, before every assignment is tried


class Stage(NamedTuple):
    """A greedy stage keeps the first move that helps, and an exhaustive one the best of all.

    Others keep the best, or the first that is decisive.
    """

    moves: Iterable[Move]
    gain: float = CLOSER
    is_greedy: bool = False
    group: object = None
    is_exhaustive: bool = False


class Budget:
    def __init__(self, trials: int, deadline: float) -> None:
        self.trials, self.deadline = trials, deadline

    def spend(self) -> bool:
        self.trials -= 1
        return self.trials >= 0 and time.monotonic() < self.deadline


class Search:
    """`settled` holds what earlier values have shown right: groups of layers, and blind layers.

    With `only`, it changes no other layers than these.
    """

    def __init__(
        self, trials: Trials, budget: Budget, settled: set[object], only: Collection[Layer] = ()
    ) -> None:
        self.trials, self.chooser, self.budget = trials, trials.chooser, budget
        self.settled, self.only = settled, only
        self._useless: set[object] = set()
        self._near_misses: list[tuple[float, Move, Verdict]] = []
        self._is_regrouped = False  # the last gain was among many orders of fused parts
        self._tried: set[object] = set()
        self._inner_trials, self._is_cut_short = INNER_TRIALS, False

    def find(self) -> Verdict | None:
        """The run that passes. If there is none, `trials` holds the closest."""
        trials, budget = self.trials, self.budget
        start, later = trials.saved(), max(budget.trials - FIRST_TRIALS, 0)
        budget.trials -= later
        passed = self._climb()
        is_spent, budget.trials = budget.trials <= 0, max(budget.trials, 0) + later
        if passed or not later or trials.is_only_shuffled:
            return passed
        climbed = trials.saved()
        trials.restore(start)
        self._inner_trials = max(INNER_TRIALS, later // 8)
        self._is_cut_short &= not self.only
        listed = islice(assignments(trials), later // 2)
        if passed := self._run(Stage(listed, is_exhaustive=True)):
            return passed
        if climbed.distance < trials.distance:
            trials.restore(climbed)
            if not (is_spent or self._is_cut_short):
                return None
        if self._is_cut_short:  # what seemed settled may only have needed more trials
            self.settled, self._useless = set(), set()
        return self._climb()

    def _climb(self) -> Verdict | None:
        while self.budget.trials > 0:
            if self.trials.is_only_shuffled:
                return None
            before = self.trials.distance
            self._near_misses.clear()
            for stage in self._stages():
                if passed := self._run(stage):
                    return passed
                if self.trials.distance < before:
                    break
            else:
                return None if self.only else self._sidestep()
        return None

    def _run(self, stage: Stage) -> Verdict | None:
        best: tuple[Move, Verdict] | None = None
        is_rebuffed, liked = True, self.chooser.liked
        ordered = sorted(stage.moves, key=lambda move: -liked.get(move.trait, 0))
        if stage.is_greedy:  # go on where the last round ended
            ordered.sort(key=lambda move: frozenset(move.edits) in self._tried)
        for move in ordered:
            if move.topic in self._useless:
                continue
            if not self.budget.spend():
                self.budget.trials, is_rebuffed = 0, False
                break
            self._tried.add(frozenset(move.edits))
            move, verdict = self._try(move)
            if verdict.has_passed:
                self._keep(move, verdict)
                return verdict
            if verdict.is_early and move.topic is not None and not _is_at_head_norm(verdict):
                self._useless.add(move.topic)
            is_rebuffed &= verdict.is_early
            if not verdict.is_early and not moves.is_permuting(move):
                self._near_misses.append((verdict.distance, move, verdict))
            gain = min(stage.gain, MUCH_CLOSER) if moves.can_help_by_chance(move) else stage.gain
            bound = min(best[1].distance if best else math.inf, gain * self.trials.distance)
            if verdict.distance < bound:
                best = move, verdict
                is_decisive = verdict.distance < DECISIVE * self.trials.distance
                if stage.is_greedy or (is_decisive and not stage.is_exhaustive):
                    break
        if best:
            self._is_regrouped = len(ordered) > 12 and not stage.is_greedy
            self._keep(*best)
        elif is_rebuffed and stage.group is not None:
            self.settled.add(stage.group)
        return None

    def _try(self, move: Move) -> tuple[Move, Verdict]:
        """When two branches change places, the choices inside them are open again."""
        verdict, edits = self.trials.run(move.edits), move.edits
        is_thorough = self._inner_trials > INNER_TRIALS
        while not verdict.has_passed and (stop := verdict.outcome.stop) and stop.values:
            steps = verdict.outcome.steps
            moved = {s.anchor for s in steps if s.layer in move.edits}
            others = [s for s in steps if s.anchor not in moved and s.layer not in edits]
            guessed = {s.layer for s in others if s.is_guess}
            changed = {s.layer for s in others if s.choice != self.chooser.plan.get(s.layer)}
            if not verdict.is_early and not (guessed and is_thorough):
                self._is_cut_short |= bool(guessed)
                break
            guessed |= changed if is_thorough else set()  # for their layouts
            if not guessed:
                self._is_cut_short |= bool(changed)
                break
            budget = Budget(min(self._inner_trials, self.budget.trials), self.budget.deadline)
            self.budget.trials -= budget.trials
            passed = Search(Trials(self.chooser, steps, stop, edits), budget, set(), guessed).find()
            self.budget.trials += max(budget.trials, 0)
            if passed is None:
                self._is_cut_short = True
                break
            inside = (s for s in passed.outcome.steps if s.layer in guessed and s.choice)
            edits = edits | {step.layer: step.choice for step in inside if step.choice}
            verdict = self.trials.run(edits)
        return move._replace(edits=edits), verdict

    def _keep(self, move: Move, verdict: Verdict) -> None:
        self.trials.adopt(verdict, move.edits)
        if move.trait is not None:
            self.chooser.like(move.trait)

    def _sidestep(self) -> Verdict | None:
        """A swap and a layout may both be needed, where neither helps alone."""
        misses = sorted(self._near_misses, key=lambda miss: miss[0])[:SIDESTEPS]
        for _, first, verdict in misses:
            for move in self._rotations(verdict.outcome.steps):
                if not self.budget.spend():
                    return None
                move = move._replace(edits=first.edits | move.edits)
                if (found := self.trials.run(move.edits)).has_passed:
                    self._keep(move, found)
                    return found
        return None

    def _stages(self) -> Iterator[Stage]:
        steps = each_layer_once(self.trials.steps)
        steps = [step for step in steps if not self.only or step.layer in self.only]
        groups = (stage for stage in map(self._reassigning, groups_of(steps)) if stage)
        blind = [s for s in steps if not s.uses and s.layer not in self.settled]
        last = steps[-LAST_KERNELS:]
        is_blind_first = any(step.event >= last[0].frame.event for step in blind) if last else False
        first = next(groups, None)
        near = self._nearest(steps)
        if self._is_regrouped and not self.only:
            yield Stage(self._rotations(near), MUCH_CLOSER)
        yield from self._blind_stages(blind) if is_blind_first else ()
        first, rest = self._split(first)
        yield from [first] if first else ()
        if any(isinstance(trait, str) for trait in self.chooser.liked):
            usual = (move for move in self._layouts(near) if move.trait in self.chooser.liked)
            yield Stage(usual, MUCH_CLOSER)
        yield from self._blind_stages(blind) if not is_blind_first else ()
        may_permute = not self.only or self.budget.trials > INNER_TRIALS
        is_enclosed = 0 < len(near) < len(steps) and len(groups_of(near)) == 1
        if may_permute and is_enclosed:
            yield Stage(self._layouts(near), MUCH_CLOSER)
        yield from [rest] if rest else ()
        yield from islice(groups, RECENT_GROUPS)
        if may_permute and not is_enclosed:
            yield Stage(self._layouts(steps), MUCH_CLOSER)
        yield from groups
        if may_permute and is_enclosed and not set(last_kernels(steps)) <= set(near):
            yield Stage(self._layouts(steps), MUCH_CLOSER)

    def _split(self, stage: Stage | None) -> tuple[Stage | None, Stage | None]:
        """In a large group, the moves of the layers that feed the value itself, and the others."""
        if stage is None or not stage.is_greedy:
            return stage, None
        found = list(stage.moves)
        layers = {layer for move in found for layer in move.edits}
        readers = ((s, self.trials.first_reader(s)) for s in self.trials.steps if s.layer in layers)
        feeding = {step.layer for step, reader in readers if reader and not reader.is_early}
        if self.trials.steps[-1].layer not in feeding:  # a router, with experts to sort
            return stage, None
        direct = [move for move in found if not feeding.isdisjoint(move.edits)]
        others = [move for move in found if feeding.isdisjoint(move.edits)]
        return Stage(direct, is_greedy=True), stage._replace(moves=others, group=None)

    def _nearest(self, steps: list[Step]) -> list[Step]:
        """Those in the call that made the value. A trial of any other runs much more again."""
        inside = [step for step in steps if step.event >= self.trials.stop.frame.event]
        if not last_kernels(inside):
            return steps
        rivals = (group for group in groups_of(inside) if group[0].layer.matrices)
        first = min((step.event for step in next(rivals, inside)), default=0)
        return [step for step in inside if step.event >= first]

    def _reassigning(self, group: list[Step]) -> Stage | None:
        key = frozenset((step.layer, step.choice) for step in group)
        if key in self.settled:
            return None
        found = [*moves.swaps(group), *moves.refusions(group)]
        found += moves.other_sources(self.chooser, group, self.trials.steps)
        is_large = len(group) > moves.MOST_PERMUTED
        if len(group) > 3 or (len(group) > 1 and isinstance(group[0].anchor, tuple)):
            found = self._with_bundles(group, found)
        return Stage(found, CLOSER, is_large, key) if found else None

    def _with_bundles(self, group: list[Step], found: list[Move]) -> list[Move]:
        """A layer that an earlier value has checked can only move with the rest of its bundle."""
        bundles: dict[object, list[Step]] = {}
        unchecked = set()
        for step in group:
            reader = self.trials.first_reader(step)
            bundles.setdefault(reader, []).append(step)
            if reader is None or not reader.is_early:
                unchecked.add(step.layer)
        read = [bundle for reader, bundle in bundles.items() if reader is not None]
        together = [*moves.bundle_swaps([bundle for bundle in bundles.values() if bundle[1:]])]
        checked = [bundle for bundle in read if unchecked.isdisjoint(s.layer for s in bundle)]
        together += moves.to_free_sources(checked, self.trials.steps)
        alone = unchecked | {bundle[0].layer for bundle in read if not bundle[1:]}
        singles = [move for move in found if alone.issuperset(move.edits) or move.trait]
        singles = [m for m in singles if alone.intersection(m.edits)]
        return [*singles, *together] if len(read) > 1 and unchecked else [*together, *singles]

    def _blind_stages(self, blind: list[Step]) -> Iterator[Stage]:
        suspects = self.trials.influencing(blind, self.settled)
        filled = [step for step in suspects if step.filling]
        if whole := list(experts.swaps(filled)):
            yield Stage(whole, is_greedy=True)
            return  # one matrix of many moves the value too little to be judged alone
        yield Stage([*moves.swaps(filled), *moves.refusions(filled)])
        fixed = [s for s in self.trials.steps if s.uses or s.layer in self.settled]
        position = position_after(self.trials.steps)
        for step in suspects[::-1]:
            yield Stage(moves.blind_changes(self.chooser, step, position, fixed))

    def _layouts(self, steps: Sequence[Step]) -> Iterator[Move]:
        kernels = [s for s in last_kernels(steps)[::-1] if not self.trials.is_checked(s)]
        for step in kernels:
            yield from moves.resplits(step, self.trials.channels, usual=True)
        yield from self._rotations(steps)
        for step in kernels:
            yield from moves.resplits(step, self.trials.channels, usual=False)
        for step in kernels[:2]:
            yield from moves.output_orders(step, None)

    def _rotations(self, steps: Sequence[Step]) -> Iterator[Move]:
        kernels = [s for s in last_kernels(steps) if len(s.layer.shapes[0]) == 2]
        kernels = [s for s in kernels if not self.trials.is_checked(s)]
        norms = [s for s in steps[-2 * LAST_KERNELS :] if s.filling and not s.layer.matrices]
        hints = _head_numbers(self.chooser, self.trials.stop)
        return moves.rotations(kernels, norms, self.trials.channels, hints)


def _is_at_head_norm(verdict: Verdict) -> bool:
    """It checks one part of a fused qkv, so other groupings may still pass it."""
    stop = verdict.outcome.stop
    return bool(stop and stop.layer and not stop.layer.matrices and stop.values[""].ndim == 4)


def last_kernels(steps: Sequence[Step]) -> list[Step]:
    kernels = [step for step in steps if step.filling and step.layer.matrices == 1]
    return kernels[-LAST_KERNELS:]


def groups_of(steps: Sequence[Step]) -> list[list[Step]]:
    """Layers that had one input, the latest first."""
    by_anchor: dict[object, list[Step]] = {}
    for step in steps:
        if step.anchor is not None:
            by_anchor.setdefault(step.anchor, []).append(step)
    return sorted(by_anchor.values(), key=lambda group: -group[-1].event)


def _head_numbers(chooser: Chooser, stop: Stop) -> list[int]:
    """Head counts and sizes among the attributes of the modules around a stop."""
    modules = (chooser.target.trace.modules[frame.path] for frame in stop.frame.lineage())
    settings = (item for module in modules for item in module.settings.items())
    return [n for name, n in settings if "head" in name and type(n) is int and n > 0]
