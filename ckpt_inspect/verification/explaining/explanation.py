"""Say where a divergence arose and why, from two traces alone."""

from __future__ import annotations

import math
from functools import cached_property
from itertools import islice

from ...dtypes import Array, is_float
from ...frameworks import Adapter, adapter_named
from ..comparing.alignment import BIAS_MOVED, SHUFFLED
from ..comparing.comparison import Comparison, Row
from ..comparing.tolerance import GROSS, error, is_integer, unmasked
from ..recording.calls import Call
from ..recording.trace import Trace
from . import attention, hyperparameters, signatures, symptoms
from .divergence import Divergence, Fault, named
from .gap import Gap
from .location import Location, location_before, module_location
from .pooling import pool_between

OPERANDS = 4  # earlier values that an activation's argument is looked for among
_RANDOM_OR_STATEFUL = ("dropout", "droppath", "batchnorm", "stochastic")


class Explanation:
    def __init__(self, comparison: Comparison, row: Row) -> None:
        self.comparison, self.row = comparison, row
        self.ours, self.theirs = comparison.trace, comparison.reference.trace
        self.call, self.partner = row.point.call, row.match.partner.call
        self.is_inside = row.point.side == "output" and comparison.is_layer(self.call)
        if self.is_inside:
            self.partner = self._counterpart()
        self.modules = self.ours.modules[self.call.path], self.theirs.modules[self.partner.path]
        self.where = f"in {named(self.call.path)}" if self.is_inside else str(self.gap)
        # An explanation must fit the values clearly better than the two sides fit each other.
        self.within = min(row.allowed, row.error / 4)

    def _counterpart(self) -> Call:
        """Of a layer and the norm folded into it, the layer has the settings to compare."""
        comparison = self.comparison
        entries = comparison.entries_of(self.call)
        is_derived = any(n in comparison.reference.derived for e in entries for n in e.sources)
        if is_derived and any(len(entry.shape) > 1 for entry in entries):
            return next(iter(comparison.partners(self.call, self.row.allowed)), self.partner)
        return self.partner

    @cached_property
    def gap(self) -> Gap:
        return Gap(self.comparison, self.row)

    def certain(self) -> Divergence | None:
        """A fault in the code that leaves no need to try other mappings."""
        if found := self._new_head():
            return found
        if self.is_inside:
            found = self._missing_bias(surely=True)
            return found or (None if GROSS < self.row.error < math.inf else self._layer())
        around = list(self.call.lineage())[1:] or [self.call]
        could_be_mapped = self.gap.layers or any(map(self.comparison.entries_of, around))
        found = self.train_mode() or self.activation() or self.weightless() or self._pool()
        found = found or (None if could_be_mapped else self._scale())
        return found or self._attention(surely=True)

    def best(self) -> Divergence:
        """The likeliest cause, once no other mapping has helped."""
        found = (self._missing_bias() or self._layer()) if self.is_inside else self.certain()
        found = found or self._unloaded() or self.activation() or self._scale()
        return found or self._attention() or self._scaled_argument() or self._unknown()

    def _new_head(self) -> Divergence | None:
        """A kept last layer of another width, which no source can make agree."""
        have, want = self.ours.root.first("output"), self.theirs.root.first("output")
        if have is None or want is None or have.size == want.size:
            return None
        head = next(filter(self.comparison.is_layer, reversed(self.ours.calls)), None)
        if head is None or self.row.point not in ((head, "output"), (self.ours.root, "output")):
            return None
        if {entry.status for entry in self.comparison.entries_of(head)} != {"keep"}:
            return None
        return self.divergence(
            f"{named(head.path)} is kept as a new head: the output is {list(have.shape)} where "
            f"the source's is {list(want.shape)}. To prove the whole port, verify a target that "
            "has the source's head.",
            head,
        )

    @cached_property
    def _attentions(self) -> attention.Pair | None:
        return None if self.is_inside else attention.fitted(self.comparison, self.row)

    def _attention(self, *, surely: bool = False) -> Divergence | None:
        """With `surely`, not if a permutation of q and k could make up for the difference."""
        pair = self._attentions
        if pair is None or (surely and pair.is_paired_otherwise):
            return None
        cause = pair.difference(self.where)
        return self.divergence(cause) if cause else None

    def divergence(self, cause: str, call: Call | None = None, fault: Fault = "code") -> Divergence:
        call = call or self.call
        entries = self.comparison.entries_of(call) if fault != "code" else ()
        is_inside = self.is_inside or (fault == "mapping" and self.comparison.is_layer(call))
        return Divergence(
            call.path,
            cause,
            "in the layer" if is_inside else "between layers",
            fault,
            self.partner.path,
            self.row.error,
            tuple(entry.target for entry in entries),
            *(() if fault == "mapping" else self._location(cause, call)),
        )

    def _location(self, cause: str, call: Call) -> Location:
        if self.is_inside or call is not self.call:
            return module_location(call)
        return location_before(self.ours, self.row.point, cause)

    def train_mode(self) -> Divergence | None:
        """A dropout or batch norm that ran in train mode."""
        for side, trace, suspects in (
            ("target", self.ours, [self.call] if self.is_inside else self.gap.ours),
            ("source", self.theirs, [self.partner] if self.is_inside else self.gap.theirs),
        ):
            for call in suspects:
                module = trace.modules[call.path]
                is_changed = module.kind.lower().startswith(_RANDOM_OR_STATEFUL)
                if module.is_training and is_changed and not _is_identity(call):
                    blamed = call if side == "target" else None
                    return self.divergence(in_train_mode(side, call.path, trace), blamed)
        return None

    def epsilon(self, *, from_values: bool = True) -> Divergence | None:
        reason = hyperparameters.difference(*self.modules, only=hyperparameters.EPSILON)
        entries = self.comparison.entries_of(self.call)
        from_values &= self.comparison.reference.precision.is_fine and self.row.error < math.inf
        if not reason and from_values and all(len(entry.shape) == 1 for entry in entries):
            have, want = (
                signatures.norm_epsilon(call.inputs[0], call.arrays("output")[0], self.within)
                if call.inputs and call.outputs
                else None
                for call in (self.call, self.partner)
            )
            if have is not None and want is not None and have != want:
                reason = f"its epsilon is about {have:g} where the source's is {want:g}; change it"
        return self.divergence(f"{named(self.call.path)} differs: {reason}.") if reason else None

    def activation(self) -> Divergence | None:
        if self.row.error == math.inf or self.row.match.layout == SHUFFLED:
            return None
        have, want = self._activations()
        if have == want:
            return None
        applier = next(iter(self.gap.diverging(self.within)), None)
        where, advice = f"in {applier.path}" if applier else self.where, "use the source's"
        if {have, want} == {signatures.EXACT_GELU, signatures.TANH_GELU}:
            adapter = adapter_named(self.ours.framework) if applier else Adapter
            values = adapter.gelu_layer_approximate
            advice = f"pass approximate={values[want == signatures.TANH_GELU]!r}"
        have = "missing" if have == signatures.NO_ACTIVATION else have
        cause = f"The activation {where} is {have} where the source has {want}; {advice}."
        return self.divergence(cause, applier)

    def _activations(self) -> tuple[str, str]:
        """The target's activation and the source's, by name. Equal if none is found."""
        value, expected, plain = self.row.value, self.row.match.expected, signatures.NO_ACTIVATION
        ours, theirs = ([], []) if self.is_inside else self._operands()
        have = signatures.activation(value, ours, self.within)
        want = have and signatures.activation(expected, theirs, self.within)
        if have and want and have.operands == want.operands:
            return have.function, want.function
        if extra := signatures.activation(value, [expected], self.within):
            return extra.function, plain
        lacking = signatures.activation(expected, [value], self.within)
        return plain, lacking.function if lacking else plain

    def _operands(self) -> tuple[list[Array], list[Array]]:
        """Recent values that both sides have: the target's, and the source's in the same layout."""
        size = self.row.value.size
        pairs: list[tuple[Array, Array]] = []
        agreed = {id(row.value): row.match for row in self.comparison.rows if row.agrees}
        for _, value in self.gap.earlier():
            if value.size in (size, 2 * size) and len(pairs) < OPERANDS:
                find = self.comparison.reference.find
                if match := agreed.get(id(value)) or find(value, self.row.allowed):
                    pairs.append((value, match.expected))
        return [ours for ours, _ in pairs], [theirs for _, theirs in pairs]

    def _layer(self) -> Divergence | None:
        entries = self.comparison.entries_of(self.call)
        is_loaded = all(entry.is_filled for entry in entries if is_float(entry.dtype))
        if found := self.train_mode():
            return found
        reason = hyperparameters.difference(*self.modules)
        given = self.comparison.input_row(self.row)
        theirs = self.partner.inputs[:1]
        if given and not given.match.layout and [given.value.shape] == [a.shape for a in theirs]:
            reason = reason or hyperparameters.difference(
                *self.modules, only=hyperparameters.AXIS_ORDER
            )
        if reason and (is_loaded or self.row.error == math.inf):
            return self.divergence(f"{named(self.call.path)} differs: {reason}.")
        return self.epsilon() if is_loaded else None

    def _missing_bias(self, *, surely: bool = False) -> Divergence | None:
        """With `surely`, only for a layer without a bias whose output is off by a constant."""
        own, weights = self.comparison.entries_of(self.call), self.theirs.weights
        ours = [entry for entry in own if len(entry.shape) == 1]
        theirs = [
            name
            for name in self.comparison.reference.held.get(self.partner.path, ())
            if name in weights and len(weights[name].shape) == 1 and is_float(weights[name].dtype)
        ]
        taken = self.comparison.reference.stored_sources(own)
        spare = [name for name in theirs if name not in taken]
        is_moved = self.row.match.layout == BIAS_MOVED
        if (
            is_moved
            or not own
            or not spare
            or len(ours) >= len(theirs)
            or self.row.error == math.inf
        ):
            return None
        is_offset = signatures.is_offset(self.row.value, self.row.match.expected)
        # A recurrent layer mixes its bias in, so no constant shows.
        is_buried = not ours and sum(len(entry.shape) > 1 for entry in own) > 1
        if not (is_offset and not ours if surely else is_offset or is_buried):
            return None
        argument = "has_bias" if "has_bias" in self.modules[0].settings else "bias"
        return self.divergence(
            f"{named(self.call.path)} has a missing bias: the source adds {spare[0]}; "
            f"build it with {argument}=True and map that."
        )

    def weightless(self, only: str | None = None) -> Divergence | None:
        """A pool or the like that gets the right input and gives a wrong output."""
        for call in self.gap.diverging(self.within):
            for twin in self.comparison.reference.consumers(call.inputs[0], self.row.allowed):
                if twin not in self.gap.theirs or _is_identity(twin):
                    continue
                ours, theirs = self.ours.modules[call.path], self.theirs.modules[twin.path]
                reason = None
                if only or ours.kind.lower()[:3] == theirs.kind.lower()[:3]:
                    reason = hyperparameters.difference(ours, theirs, only)
                elif call.arrays("output")[0].shape == twin.arrays("output")[0].shape:
                    reason = f"it is {ours.kind} where the source has {theirs.kind}; use that"
                if reason:
                    return self.divergence(f"{call.path} differs: {reason}.", call)
        return None

    def _pool(self) -> Divergence | None:
        """A pool that differs, told from the values, since a pooling function has no settings."""
        row = self.row
        for _, given in self.gap.earlier():
            have = pool_between(given, row.value, self.within)
            want = have and pool_between(given, row.match.expected, self.within)
            if have and want and have != want:
                kinds = {call: self.ours.modules[call.path].kind.lower() for call in self.gap.ours}
                module = next((call for call, kind in kinds.items() if "pool" in kind), None)
                where = f"in {module.path}" if module else self.where
                cause = f"There is {have} {where}, where the source has {want}; use the source's."
                return self.divergence(cause, module)
        return None

    def _scale(self) -> Divergence | None:
        """The difference is a multiple of the value (a scale) or of an earlier one (a residual)."""
        row, where = self.row, self.where
        if is_integer(row.value) or not 4 * row.allowed < row.error < math.inf:
            return None
        found, expected = unmasked(row.value, row.match.expected)
        lack = expected - found
        slack = max(row.allowed / row.error, 1e-3)
        if factor := signatures.multiple(lack, found, slack):
            return self.divergence(
                f"A scaling differs {where}: multiply the target's values by {1 + factor:.5g}."
            )
        earlier = list(self.gap.earlier())
        for point, value in earlier:
            if factor := signatures.multiple(lack, value, slack):
                what = f"the {point.side} of {named(point.call.path)}"
                have = signatures.weight_in_sum(found, value, [v for _, v in earlier], row.allowed)
                return self.divergence(_wrong_term(where, what, have, factor))
        return None

    def _unloaded(self) -> Divergence | None:
        inside = [self.call] if self.is_inside else []
        around = [] if self.is_inside else list(self.call.lineage())[1:] or [self.call]
        for call in (*self.gap.layers, *inside, *around):
            for entry in self.comparison.entries_of(call):
                # A kept tensor outside any layer is usually a table that the model computes.
                is_suspect = entry.status == "unmapped" or call not in around
                if not entry.is_filled and is_float(entry.dtype) and is_suspect:
                    how = "kept" if entry.status == "keep" else "unmapped"
                    cause = f"{entry.target} is unloaded: it is {how}, so it has the model's own"
                    return self.divergence(f"{cause} values; give it a source.", call, "mapping")
        return None

    def _scaled_argument(self) -> Divergence | None:
        """One activation on both sides, of which one scales what it is given."""
        if self.is_inside or self.row.error == math.inf:
            return None
        value, expected = self.row.value, self.row.match.expected
        for given in self._operands()[0][:2]:
            for plain, other, who in ((value, expected, "source"), (expected, value, "target")):
                applied = signatures.activation(plain, [given], self.within)
                if applied and (n := signatures.inner_factor(other, given, applied, self.within)):
                    what = f"only the {who} multiplies by {n:.4g} before {applied.function}"
                    return self.divergence(f"A scaling differs {self.where}: {what}.")
        return None

    def _setting_around(self) -> str | None:
        """A setting that differs in the nearest modules around the two calls, or just before."""
        around = zip(self.call.lineage(), self.partner.lineage(), strict=False)
        before = zip(_just_before(self.call), _just_before(self.partner), strict=False)
        for ours, theirs in (*islice(around, 3), *before):
            modules = self.ours.modules[ours.path], self.theirs.modules[theirs.path]
            is_custom = not any(module.standard for module in modules)
            if is_custom and (reason := hyperparameters.any_difference(*modules)):
                return f"{named(ours.path)} has {reason}"
        return None

    def _unknown(self) -> Divergence:
        diverging = self.gap.diverging(self.within)
        blamed = next((call for call in diverging if call.first("output") is self.row.value), None)
        where = f"in {blamed.path}" if blamed else self.where
        if blamed and error(blamed.inputs[0], self.row.match.expected) <= self.row.allowed:
            kind = self.ours.modules[blamed.path].kind
            return self.divergence(f"The source has no {kind} here; remove {blamed.path}.", blamed)
        if cause := symptoms.usual_cause(self.row, where):
            return self.divergence(cause, blamed)
        seen = symptoms.observed(self.row, self.comparison.input_row(self.row))
        if setting := self._setting_around():
            return self.divergence(f"{setting}, which may be why {where} {seen}.", blamed)
        unchecked = [call.path for call in self.gap.ours if not _is_identity(call)]
        if unchecked and not (blamed or self.is_inside):
            seen += f" (after {', '.join(unchecked[-3:])})"
        return self.divergence(f"The cause is unknown: {where}, {seen}.", blamed, "unknown")


def first_fault(comparison: Comparison) -> tuple[Row | None, Divergence | None]:
    """The first row at fault. One within the tolerance comes with the cause that exposed it."""
    first, precision = comparison.first, comparison.reference.precision
    # An error within the tolerance still counts if an epsilon or an activation explains it.
    for row in comparison.rows:
        if row is first:
            break
        if not row.agrees or row.error <= 1.5 * precision.rounding:
            continue
        given, found = comparison.input_row(row), None
        jumps = row.error > 4 * max(row.before, precision.rounding)
        if given and row.error > 1.5 * given.error:
            found = Explanation(comparison, row).epsilon(from_values=jumps)
        elif jumps and not given:
            explanation = Explanation(comparison, row)
            found = explanation.activation() or explanation.weightless(only=hyperparameters.EPSILON)
        if found:
            return row, found
    return first, None


def _wrong_term(where: str, what: str, have: float | None, lack: float) -> str:
    """A sum holds `what` with the weight `have`, if that is known, and the source `lack` more."""
    if have is not None and min(abs(have), abs(have + lack)) > 0.02:
        weights = f"by {have:.5g} where the source weighs it by {have + lack:.5g}"
        return f"A scaling differs {where}: the target weighs {what} {weights}."
    who = "source" if lack > 0 else "target"
    if abs(abs(lack) - 1) < 0.02:
        return f"A residual differs {where}: only the {who} adds {what}."
    return f"A scaling differs {where}: the {who} has {abs(lack):.5g} times {what} more."


def _just_before(call: Call) -> list[Call]:
    siblings = call.parent.children if call.parent else [call]
    return siblings[: siblings.index(call)][-1:]


def _is_identity(call: Call) -> bool:
    return bool(call.inputs) and error(call.arrays("output")[0], call.inputs[0]) == 0


def in_train_mode(side: str, path: str, trace: Trace) -> str:
    if trace.modules[path].settings.get("use_batch_statistics"):
        return f"{path} of the {side} is always in train mode; drop use_batch_statistics=True."
    switch = adapter_named(trace.framework).eval_call
    return f"The {side} is in train mode, which changes {named(path)}; call {switch} on it."
