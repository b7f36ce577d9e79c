"""Both checkpoints with their weights decoded, which is what the other stages match."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ...checkpoint import Checkpoint
from ...encodings import Decoding, Encoded, decode
from ...encodings.encoded import STAGES, Stage
from ...encodings.schemes.unknown_quantisation import may_be_codes
from ...entries import Entry
from ...naming.parts import has_adapters


class DecodedSides:
    """`target` has each weight under its plain name. `source` has it under its derived name,
    which entries take, and `plain_names` gives the name that it is matched by."""

    def __init__(self, target: Checkpoint, source: Checkpoint) -> None:
        self.stored_target, self.stored_source = target, source
        self.ours = decode(target, target.description, ("quantised", "reparametrised"))
        stages = self._stages_to_decode()
        self.theirs = decode(source, source.description, stages)
        if "quantised" not in stages:
            self.ours = decode(target, target.description, ["reparametrised"])
        self.plain_names = {self.theirs.tensors[name].name: name for name in self.theirs.steps}
        self.target, self.source = target, source
        if self.ours.steps:
            self.target = target.with_tensors(
                replace(tensor, name=name) for name, tensor in self.ours.tensors.items()
            )
        if self.theirs.steps:
            self.source = source.with_tensors(self.theirs.tensors.values())

    def _stages_to_decode(self) -> list[Stage]:
        """A target with adapters, or with codes in an unknown form, takes them as stored."""
        skipped = {"adapted"} if has_adapters(self.stored_target) else set()
        loose = {
            tensor.dtype
            for name, tensor in self.ours.tensors.items()
            if may_be_codes(name, tensor) and name not in self.ours.steps
        }
        if loose and any(tensor.dtype in loose for tensor in self.stored_source.values()):
            skipped.add("quantised")
        return [stage for stage in STAGES if stage not in skipped]

    def source_steps(self, name: str) -> tuple[Encoded, ...]:
        """How a tensor of `source` is stored, innermost first. Empty for a plain one."""
        return self.theirs.steps.get(self.plain_names.get(name, ""), ())

    def source_weights(self) -> dict[str, str]:
        """For the main stored part of each encoded source weight, that weight's derived name."""
        return {main: self.theirs.tensors[name].name for main, name in _main_parts(self.theirs)}

    def target_weights(self) -> dict[str, str]:
        """For the main stored part of each encoded target weight, that weight's plain name."""
        return dict(_main_parts(self.ours))

    def names_to_rename(self) -> Checkpoint:
        """A user can rename a source weight by its stored or its plain name."""
        if not self.plain_names:
            return self.stored_source
        plain = (replace(self.source[own], name=name) for own, name in self.plain_names.items())
        return self.stored_source.with_tensors([*self.stored_source.values(), *plain])

    def as_weight_names(self, aliases: Mapping[str, str]) -> dict[str, str]:
        """Renamings from names of `source` to names of `target`."""
        ours = self.target_weights()
        own = self.source_weights() | {name: own for own, name in self.plain_names.items()}
        renamed = ((own.get(old, old), ours.get(new, new)) for old, new in aliases.items())
        return {old: new for old, new in renamed if old in self.source}

    def as_weights(self, settled: Mapping[str, Entry]) -> dict[str, Entry]:
        """Settled entries for `target`: that of a weight's main part stands for the weight."""
        if not self.ours.steps:
            return dict(settled)
        ours, theirs = self.target_weights(), self.source_weights()
        found = {n: e for n, e in settled.items() if n in self.target and n not in self.ours.steps}
        for name in ours.keys() & settled.keys():
            tensor, entry = self.target[ours[name]], settled[name]
            sources = tuple(theirs.get(source, source) for source in entry.sources)
            entry = replace(entry, target=tensor.name, shape=tensor.shape, sources=sources)
            if not entry.problem(self.source, suggest=False):
                found[tensor.name] = entry
        return found

    def explained(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Entries that take a decoded weight, with its formula and what had to be guessed."""
        for entry in entries if self.plain_names else ():
            steps = [step for name in entry.sources for step in self.source_steps(name)]
            for doubt in {s.scheme: s.doubts[0] for s in steps if s.doubts}.values():
                entry = entry.doubted(doubt)
            formulas = dict.fromkeys(step.formula for step in steps if step.formula)
            if formulas:
                yield entry.noted(f"The source is computed as {', then '.join(formulas)}.")
            elif steps:
                yield entry

    def refused(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """No target takes a part of a weight that cannot be computed, unless it is such a part."""
        problems = self._refusals()
        by_name = {encoded.name: encoded.problem for encoded in self.theirs.refused}
        own = {key for encoded in self.ours.refused for key in encoded.parts.values()}
        for entry in entries if problems else ():
            taken = (problems[name] for name in entry.sources if name in problems)
            lacking = by_name.get(entry.target, "") if entry.status == "unmapped" else ""
            problem = next(taken, lacking)
            if problem and entry.target not in own:
                yield Entry(entry.target, entry.shape, entry.dtype, why=problem)

    def _refusals(self) -> dict[str, str]:
        return {key: one.problem for one in self.theirs.refused for key in one.parts.values()}

    def unused_reasons(self) -> dict[str, str]:
        steps = (step for steps in self.theirs.steps.values() for step in steps)
        unneeded = {
            key: f"a plain model does not need it ({step.scheme})"
            for step in steps
            for key in step.unneeded
        }
        return unneeded | {key: text.rstrip(".") for key, text in self._refusals().items()}


def _main_parts(decoding: Decoding) -> Iterator[tuple[str, str]]:
    for name, steps in decoding.steps.items():
        yield next(iter(steps[0].parts.values())), name
