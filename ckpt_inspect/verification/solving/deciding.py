"""Decide what one layer of the target takes, at the moment when a walk reaches it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...dtypes import Array
from ...frameworks import Arguments
from ..comparing.tolerance import is_integer, l1_norm
from .choosing import Chooser, is_alike
from .fillings import Claims, Filling, Selection
from .fitting import Fit
from .layers import Layer
from .options import wholes
from .source import Use
from .steps import Choice, Edits, Frame, Step, Stop
from .target import inputs_of, with_first_input

SLIGHT = 0.02  # a layer this close to its partner has the right weights and, say, another epsilon
HIDDEN_REACH = 8  # how far ahead in the run the module with a bare partner may begin
MOST_TRIED = 12  # candidates with one input, of which none has fitted


class Visit(NamedTuple):
    frame: Frame
    event: int
    arguments: Arguments


class Decider:
    def __init__(self, chooser: Chooser, edits: Edits) -> None:
        self.chooser, self.source, self.edits = chooser, chooser.source, edits
        self.steps: list[Step] = []
        self._first: dict[Layer, Step] = {}
        self._turns: Counter[Layer] = Counter()
        self._position = 0
        # A blind layer may be wrong, so a layer that is shown to fit takes its source from it.
        self._taken, self._taken_or_blind, self._newly_taken = Claims(), Claims(), Claims()
        self._bridged: list[tuple[Array, Use]] = []
        exchanged = {chooser.plan[layer].selection for layer in edits if layer in chooser.plan}
        for choice in edits.values():
            self._taken.add(choice.selection)
            self._taken_or_blind.add(choice.selection)
            if choice.selection not in exchanged:
                self._newly_taken.add(choice.selection)

    def add(self, step: Step) -> Step:
        self.steps.append(step)
        self._first.setdefault(step.layer, step)
        self._turns[step.layer] += 1
        if step.filling and step.layer not in self.edits and self._turns[step.layer] == 1:
            self._taken_or_blind.add(step.filling.selection)
            if step.uses:
                self._taken.add(step.filling.selection)
            if step.choice != self.chooser.plan.get(step.layer):
                self._newly_taken.add(step.filling.selection)
        if step.uses:
            self._position = max(use.end for use in step.uses)
        return step

    def bare(self, layers: Sequence[Layer], visit: Visit) -> list[Step]:
        given = [
            use for value in inputs_of(visit.arguments)[:1] for use in self.source.given(value)
        ]
        position = min((u.start for u in given if u.start > self._position), default=self._position)
        return [self._blind(x, visit, position) for x in layers if x not in self._first]

    def observed(self, layer: Layer, visit: Visit) -> list[Step] | Stop:
        inputs = inputs_of(visit.arguments)
        if not inputs or not inputs[0].size:
            return self.bare(layer.pieces or [layer], visit)
        value, earlier = inputs[0], self._first.get(layer)
        told = earlier.choice if earlier and earlier.uses else self._told(layer)
        if told and told.uses and (step := self._by_output(layer, told, visit)):
            return [self.add(step)]
        nearest = None
        for uses, anchor, is_bridged in self._inputs_like(layer, value):
            if found := self._fitted(layer, told, uses, anchor, visit, is_bridged):
                step, error = found
                if not error or (len(inputs) == 1 and self._is_tolerated(step, error)):
                    return [self.add(step)]
                nearest = nearest or step
        if (earlier and not earlier.uses) or any(piece in self._first for piece in layer.pieces):
            return []  # it is called again, and was blind the first time
        if told is None and (tied := self._tied_head(layer, value)):
            return [self._add_blind(layer, tied, visit, is_guess=False)]
        may_be_blind = layer not in self.edits or (told is not None and told.is_blind)
        if may_be_blind and (steps := self._unchecked(layer, visit, nearest is not None)):
            return steps
        if layer in self.chooser.stand_ins and layer not in self.edits:
            return [self.add(nearest)] if nearest else self.bare([layer], visit)
        is_inside = nearest is not None
        return Stop(visit.event, visit.frame, layer, {"": value}, visit.arguments, False, is_inside)

    def _told(self, layer: Layer) -> Choice | None:
        """An earlier walk's choice holds, unless this walk has given its source away."""
        if layer in self.edits:
            return self.edits[layer]
        planned = self.chooser.plan.get(layer)
        return planned if planned and self._newly_taken.allow(planned.selection) else None

    def _inputs_like(self, layer: Layer, value: Array) -> Iterator[tuple[list[Use], object, bool]]:
        """Calls of the source that count as having this input; a name for it; is it bridged."""
        related = set(self.chooser.related(layer))
        if uses := [use for use in self.source.given(value) if use.layer in related]:
            yield uses, id(self.source.sharing_input(uses[0])[0]), False
        if uses := self.source.given_rows(value, self.chooser.related(layer)):
            # Experts that each get some of the rows that all of the source's got are rivals.
            most = max((use.input for use in uses), key=np.size)
            most = most if most.size > value.size else value
            yield sorted(uses, key=lambda use: use.start), (most.size, l1_norm(most)), False
        same = (use for seen, use in self._bridged[-2:] if np.array_equal(seen, value))
        if stand_in := self.chooser.stand_ins.get(layer) or next(same, None):
            self._bridged.append((value, stand_in))
            uses = self.source.sharing_input(self._in_turn(layer, stand_in))
            yield [use for use in uses if use.layer in related], id(uses[0]), True

    def _in_turn(self, layer: Layer, use: Use) -> Use:
        """The source layer's call that corresponds to this call of the target's."""
        uses = self.source.uses[use.layer]
        return uses[min(self._turns[layer], len(uses) - 1)]

    def _fitted(
        self,
        layer: Layer,
        told: Choice | None,
        uses: list[Use],
        anchor: object,
        visit: Visit,
        is_bridged: bool,
    ) -> tuple[Step, float] | None:
        by_layer = {use.layer: use for use in sorted(uses, key=self._remoteness, reverse=True)}
        is_told = told is not None and by_layer.keys() >= set(told.selection.layers)
        is_bound = layer in self.edits or (layer in self._first and told is not None)
        is_guess = False

        def offers() -> Iterator[Selection]:
            nonlocal is_guess
            if told and is_told:
                yield told.selection
            if not is_bound:
                offered = self.chooser.among(layer, uses, self._taken)
                is_guess = len({s.layers[0].stored[0] for s in offered}) > 1 or any(
                    not s.is_plain for s in offered
                )
                yield from offered[:MOST_TRIED] if len(uses) <= MOST_TRIED else offered

        best: tuple[tuple[bool, float], Fit, tuple[Use, ...]] | None = None
        for selection in offers():
            partners = tuple(by_layer[source] for source in selection.layers)
            is_taken = not is_bound and not self._taken.allow(selection)
            if best and is_taken and not best[0][0] and best[1].error < SLIGHT:
                break
            fit = self._fit(layer, selection, partners, visit, is_bridged)
            if fit and fit.output is not None:
                rank = is_taken and bool(fit.error), fit.error
                best = (rank, fit, partners) if best is None or rank < best[0] else best
                if not fit.error or (told and selection == told.selection and fit.error < SLIGHT):
                    break
        if best is None:
            return None
        _, (filling, output, error), partners = best
        step = Step(layer, Choice(filling.selection), filling, visit.frame, visit.event, partners)
        step.anchor, step.output, step.differs = anchor, output, bool(error)
        step.is_bridged, step.is_guess, step.rivals = is_bridged, is_guess, uses
        return step, error

    def _remoteness(self, use: Use) -> tuple[bool, int]:
        return use.start < self._position, abs(use.start - self._position)

    def _fit(
        self,
        layer: Layer,
        selection: Selection,
        uses: tuple[Use, ...],
        visit: Visit,
        is_bridged: bool,
    ) -> Fit | None:
        arguments, (value, *others) = visit.arguments, inputs_of(visit.arguments)
        key = value.shape, *map(_digest, others)
        if known := self.chooser.fitter.known.get((layer, selection, uses, key)):
            return known
        if is_bridged or not self.source.agree(value, uses[0].input):
            arguments = with_first_input(arguments, self.source.laid_out_like(value, uses[0].input))
        return self.chooser.fitter.fit(layer, selection, uses, arguments, key=key)

    def _is_tolerated(self, step: Step, error: float) -> bool:
        if step.layer.pieces or step.filling is None:
            return False
        is_free = step.layer in self.edits or self._taken.allow(step.filling.selection)
        is_known = is_free and self.chooser.kind(step.layer) in self.chooser.faulty_kinds
        return error < SLIGHT or is_known or step.is_bridged

    def _by_output(self, layer: Layer, told: Choice, visit: Visit) -> Step | None:
        uses = tuple(self._in_turn(layer, use) for use in told.uses)
        key = _digest(inputs_of(visit.arguments)[0]), told.input_order
        fit = self.chooser.fitter.fit(
            layer, told.selection, uses, visit.arguments, key=key, input_order=told.input_order
        )
        if fit is None or fit.error:
            return None
        return Step(layer, told, fit.filling, visit.frame, visit.event, uses, output=fit.output)

    def _unchecked(self, layer: Layer, visit: Visit, has_partner: bool) -> list[Step]:
        """Go on blind if one side hides this layer's values inside a larger module.

        `has_partner` says that a source layer has this input, but not this output.
        """
        value, *others = inputs_of(visit.arguments)
        given = self.source.given(value)
        position = min(given, key=self._remoteness).start if given else self._position
        if layer.pieces:
            is_hidden = bool(given) or (
                not self._has_twin_near(layer, position)
                and all(self._is_hidden(x, position) for x in layer.pieces)
            )
        elif has_partner:
            is_hidden = bool(others)  # its other inputs may be what is wrong
        else:
            told = self._told(layer)
            is_hidden = (told is not None and told.is_blind) or self._is_hidden(layer, position)
        if not is_hidden:
            return []
        self._position = position
        return [self._blind(piece, visit, position) for piece in layer.pieces or [layer]]

    def _tied_head(self, layer: Layer, value: Array) -> Choice | None:
        """Where the source multiplies by its embedding table, no layer of it has this input."""
        last = self.steps[-1].output if self.steps else None
        if last is None or is_integer(value) or not self.source.agree(value, last):
            return None
        whole = list(wholes(layer, self.chooser.related(layer)))
        tables = [selection for selection in whole if self.source.is_table(selection.layers[0])]
        has_rival = any(s not in tables and self._taken.allow(s) for s in whole)
        return None if has_rival else self.chooser.blind(layer, tables)

    def _has_twin_near(self, layer: Layer, position: int) -> bool:
        """The source runs it as one module too, so an input that differs is a stop."""
        twins = (x for x in self.chooser.related(layer) if x.observed and x.pieces)
        return self._any_near((x for x in twins if not self._taken.on(x)), position)

    def _any_near(self, sources: Iterable[Layer], position: int) -> bool:
        return any(self.source.gap(x, position) < HIDDEN_REACH for x in sources)

    def _is_hidden(self, layer: Layer, position: int) -> bool:
        """Whether the nearest candidate is bare, and is not an idle twin of layers that ran."""
        bare = (x for x in self.chooser.related(layer) if not x.observed)
        if not self._any_near(bare, position):
            return False
        offered = list(filter(self._taken.allow, self.chooser.nearby(layer, position, self._taken)))
        if not offered or (first := offered[0].layers[0]).observed:
            return False
        rivals = (s.layers[0] for s in offered if is_alike(layer, s) and s.layers[0].observed)
        inside = f"{first.path}." if first.path else ""
        return not any(rival.path.startswith(inside) for rival in rivals)

    def _blind(self, layer: Layer, visit: Visit, position: int) -> Step:
        choice, is_guess = self._told(layer), False
        if choice is None or choice.arrangement is None:
            claims = self._taken_or_blind
            offered = [choice.selection] if choice else self.chooser.nearby(layer, position, claims)
            choice, is_guess = self.chooser.blind(layer, offered), len(offered) > 1
        return self._add_blind(layer, choice, visit, is_guess)

    def _add_blind(self, layer: Layer, choice: Choice | None, visit: Visit, is_guess: bool) -> Step:
        filling = choice and choice.arrangement and Filling(choice.selection, choice.arrangement)
        return self.add(Step(layer, choice, filling, visit.frame, visit.event, is_guess=is_guess))


def _digest(value: Array) -> int:
    """A norm would not do, since layouts that are tried differ only in their order."""
    return hash(value.tobytes())
