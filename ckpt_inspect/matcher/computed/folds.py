"""Move values between a kernel and the batch norm after it, where the two sides divide them
differently. Every fold leaves the pair's output at inference unchanged."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...entries import Candidate, Derived, Doubt, Entry
from ...naming.families import split_leaf
from ...ops import Op
from ...ops.fitting import plain_fits
from ...tensor import Tensor
from .. import vocabulary
from ..assign.batch_norms import kernels_of_norms, stated_kernel
from ..assign.ordering import is_sorted
from ..emit.entries import entry_for
from ..layer import KERNELS, Layer, Pair, Side


class Folds:
    """`entries` gives those that change, and adds what they take to `derived`."""

    def __init__(
        self, target: Side, source: Side, pairs: Sequence[Pair], entries: Mapping[str, Entry]
    ) -> None:
        self.derived: list[Derived] = []
        self._target, self._source, self._pairs, self._entries = target, source, pairs, entries
        self._partner = {
            a: b for p in pairs for a, b in ((p.target, p.source), (p.source, p.target))
        }
        self._norm_after = _norms_after_kernels(target) | _norms_after_kernels(source)
        self._has_transposed = any(_is_transposed(*pair) for pair in self._norm_after.items())
        self._used = {name for entry in entries.values() for name in entry.sources}

    def entries(self) -> Iterator[Entry]:
        for pair in self._pairs if self._norm_after else ():
            ours, theirs = pair.target, pair.source
            if ours.kind not in KERNELS or ours.rows or theirs.rows or not theirs.is_as_stored:
                continue
            kernel = self._entries.get(ours.main.name)
            if kernel is None or kernel.sources not in _as_is_or_folded(theirs.main):
                continue
            our_norm, their_norm = self._norm_after.get(ours), self._norm_after.get(theirs)
            if their_norm and their_norm not in self._partner:
                if our_norm is None and "bias" in ours.tensors:
                    yield from self._norm_into_kernel(pair, their_norm, kernel)
            elif our_norm and our_norm not in self._partner:
                if their_norm is None and "bias" in theirs.tensors:
                    yield from self._neutral_norm(pair, our_norm, kernel)
            elif "bias" in theirs.tensors and "bias" not in ours.tensors:
                yield from self._bias_into_mean(pair, our_norm, their_norm, kernel)

    def _bias_into_mean(
        self, pair: Pair, our_norm: Layer | None, their_norm: Layer | None, kernel: Entry
    ) -> Iterator[Entry]:
        """Either side can show which norm follows the kernel. If both do, they must agree."""
        bias = pair.source.tensors["bias"]
        found = {our_norm, self._partner.get(their_norm) if their_norm else None} - {None}
        norm = found.pop() if len(found) == 1 else None
        mean = self._partner[norm].tensors.get("mean") if norm else None
        entry = (
            self._entries.get(norm.tensors["mean"].name)
            if norm and "mean" in norm.tensors
            else None
        )
        if not (mean and entry) or entry.sources != (mean.name,) or bias.name in self._used:
            return
        if bias.shape == mean.shape:
            folded = self._derive(mean, "folded", [mean.name, bias.name], Op("subtract"))
            formula = f"{pair.target.label} has no bias, so this is the mean minus {bias.name}."
            entry = replace(entry, sources=(folded,)).noted(formula)
            shown = [(pair.target, our_norm), (pair.source, their_norm)]
            yield _as_doubtful_as(kernel, _doubted(entry, [self._only_by_order(*shown)]))

    def _norm_into_kernel(self, pair: Pair, norm: Layer, kernel: Entry) -> Iterator[Entry]:
        source, wanted = pair.source, pair.target.tensors["bias"]
        parts = {param: tensor.name for param, tensor in norm.tensors.items()}
        is_transposed, unclear = self._transposition(source)
        channels = source.axes[1::-1] if is_transposed else source.axes[:2]
        axes = [axis for axis in channels if source.main.shape[axis] == norm.main.size]
        ways = plain_fits([norm.main.shape], wanted.shape)
        if "variance" not in parts or not axes or not ways or self._used & set(parts.values()):
            return
        if kernel.is_settled and kernel.sources == (source.main.name,):
            return
        epsilon, doubt = _epsilon(self._source, norm)
        factor = self._derive(
            norm.tensors["variance"],
            "factor",
            [parts[param] for param in ("variance", "weight") if param in parts],
            Op("batch_norm_factor", epsilon=epsilon),
        )
        main = source.main
        folded = self._derive(main, "folded", [main.name, factor], Op("multiply", axis=axes[0]))
        mean, bias = norm.tensors["mean"], source.tensors.get("bias")
        centre = mean.name
        if bias:
            centre = self._derive(mean, "folded", [mean.name, bias.name], Op("subtract"))
        shift = self._derive(mean, "scaled", [centre, factor], Op("multiply"))
        if "bias" in parts:
            shift = self._derive(
                norm.tensors["bias"], "folded", [parts["bias"], shift], Op("subtract")
            )
        else:
            shift = self._derive(mean, "negated", [shift], Op("scale", factor=-1))
        how = f"{norm.label} is folded in, with f = gamma / sqrt(variance + {epsilon:g}):"
        doubts = [
            doubt,
            unclear,
            self._parallel_branch(source),
            self._only_by_order((source, norm)),
        ]
        entry = replace(kernel, sources=(folded,))
        yield _doubted(entry, doubts).noted(f"{how} the kernel times f.")
        entry = entry_for(wanted, Candidate((shift,), ways[0]), "", *doubts)
        yield _as_doubtful_as(kernel, entry).noted(f"{how} beta + (bias - mean) * f.")

    def _only_by_order(self, *shown: tuple[Layer, Layer | None]) -> Doubt:
        for kernel, norm in shown:
            is_stated = norm and any(stated_kernel(x, norm) for x in (self._target, self._source))
            if norm and (is_stated or _are_named_alike(kernel, norm)):
                return Doubt("encoding", "")
        return Doubt("encoding", "Only the order says that this norm alone follows the kernel.")

    def _transposition(self, kernel: Layer) -> tuple[bool, Doubt]:
        """Whether it is a transposed convolution, which its shape hides if it keeps the width."""
        is_live = kernel.label in self._source.checkpoint.description.modules
        is_hidden = kernel.kind == "conv" and kernel.shape[0] == kernel.shape[1]
        if is_live or kernel.has("deconv") or not is_hidden:
            return kernel.has("deconv"), Doubt("orientation", "")
        text = "If it is a transposed convolution, as others are, the factor belongs on axis 1."
        return False, Doubt("orientation", text * self._has_transposed)

    def _parallel_branch(self, kernel: Layer) -> Doubt:
        """A reparametrised block adds several branches into one kernel."""
        for other in self._source.layers:
            is_near = other.path[:-2] == kernel.path[:-2] and other.shape[:1] == kernel.shape[:1]
            if is_near and other.kind in KERNELS and other not in self._partner:
                text = f"{other.label} is unused, and may be a branch that belongs in this kernel."
                return Doubt("encoding", text)
        return Doubt("encoding", "")

    def _neutral_norm(self, pair: Pair, norm: Layer, kernel: Entry) -> Iterator[Entry]:
        """The source's kernel has the norm folded in, so the target's norm only adds the bias."""
        bias = pair.source.tensors["bias"]
        has_own_bias = "bias" in pair.target.tensors
        carrier = norm.tensors.get("bias", norm.tensors["mean"])
        ways = plain_fits([bias.shape], carrier.shape)
        # An export folds what it can. Any other source with batch norms lacks this one by design.
        is_export = self._source.framework in vocabulary.FOLDS_NORMS
        others = [x for x in self._source.layers if "mean" in x.tensors]
        if not ways or any(
            not is_export or (x.shape == norm.shape and x not in self._partner) for x in others
        ):
            return
        unlike = Doubt("source", "" if is_export else "The source may be a model without norms.")
        epsilon, doubt = _epsilon(self._target, norm)
        why = (
            f"The source has no norm after {pair.source.label}, as when it is folded in. So this "
            f"one only adds the bias: gamma 1, mean 0, variance 1 - {epsilon:g}. That holds for "
            "inference, and training would normalise again."
        )
        doubts = [unlike, self._only_by_order((pair.target, norm))]
        for param, tensor in norm.tensors.items():
            value = 1 - epsilon if param == "variance" else vocabulary.NEUTRAL_VALUES[param]
            way = Candidate((), (Op("fill", value=value, shape=tensor.shape),))
            if tensor is carrier and not has_own_bias:
                negation = () if param == "bias" else (Op("scale", factor=-1),)
                way = Candidate((bias.name,), ways[0] + negation)
            entry = entry_for(tensor, way, "", *doubts, *[doubt] * (param == "variance"))
            yield _as_doubtful_as(kernel, entry).noted(why)

    def _derive(self, like: Tensor, suffix: str, sources: Sequence[str], op: Op) -> str:
        self.derived.append(Derived(f"{like.name}:{suffix}", tuple(sources), (op,)))
        return self.derived[-1].name


def _as_is_or_folded(tensor: Tensor) -> list[tuple[str]]:
    return [(tensor.name,), (f"{tensor.name}:folded",)]


def _norms_after_kernels(side: Side) -> dict[Layer, Layer]:
    """A kernel that two norms claim gets neither."""
    if not any("mean" in layer.tensors for layer in side.layers):
        return {}
    if not (side.in_run_order or is_sorted(side)):
        side = replace(
            side, layers=sorted(side.layers, key=lambda x: x.position), in_run_order=True
        )
    claims: dict[Layer, list[Layer]] = {}
    layers = side.layers
    for at, (norm, index) in enumerate(zip(layers, kernels_of_norms(side), strict=True)):
        if (
            index < 0
            and stated_kernel(side, norm) is None
            and at
            and side.in_run_order
            and _is_transposed(layers[at - 1], norm)
        ):
            index = at - 1
        kernel = layers[index]
        # A norm that opens the next block also follows a kernel, but so does the shortcut.
        is_beside = kernel.path[:-1] == norm.path[:-1] or kernel.indices == norm.indices
        is_inside = norm.path[:-1] == kernel.path or stated_kernel(side, norm)
        is_plain = norm.tensors.keys() <= vocabulary.NEUTRAL_VALUES.keys()
        follows = 0 <= index < (at if side.in_run_order else len(layers))
        if is_plain and ((follows and is_beside) or (index >= 0 and is_inside)):
            claims.setdefault(kernel, []).append(norm)
    return {kernel: norms[0] for kernel, norms in claims.items() if len(norms) == 1}


def _is_transposed(kernel: Layer, norm: Layer) -> bool:
    """A transposed convolution has its outputs on the second axis."""
    is_pair = kernel.kind == "conv" and "mean" in norm.tensors and _are_named_alike(kernel, norm)
    return is_pair and kernel.shape[1:2] == norm.shape != kernel.shape[:1]


def _are_named_alike(kernel: Layer, norm: Layer) -> bool:
    if norm.path[:-1] == kernel.path:
        return True
    if norm.path[:-1] != kernel.path[:-1]:
        return False
    if kernel.templates[-1:] == norm.templates[-1:] == ("",):  # neighbours in a sequence
        return norm.numbers[-1] == kernel.numbers[-1] + 1
    return norm.numbers == kernel.numbers


def _epsilon(side: Side, norm: Layer) -> tuple[float, Doubt]:
    module = split_leaf(norm.tensors["mean"].name)[0][:-1]
    if (stated := side.checkpoint.description.batch_norm_epsilon(module)) is not None:
        return stated, Doubt("encoding", "")
    usual = vocabulary.BATCH_NORM_EPSILONS.get(side.framework, vocabulary.USUAL_EPSILON)
    text = f"No file gives the norm's epsilon, so the framework's default of {usual:g} is taken."
    return usual, Doubt("encoding", text)


def _doubted(entry: Entry, doubts: Sequence[Doubt]) -> Entry:
    for doubt in doubts:
        entry = entry.doubted(doubt) if doubt.text else entry
    return entry


def _as_doubtful_as(kernel: Entry, entry: Entry) -> Entry:
    if "pairing" not in kernel.doubts:
        return entry
    return entry.doubted(Doubt("source", f"It depends on {kernel.target}, which is a guess."))
