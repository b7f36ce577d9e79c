"""Plant random faults in random networks, and mark what `verify` makes of them."""

import copy
import random
import re
from dataclasses import replace
from itertools import combinations

import torch

import ckpt_inspect as ci
from ckpt_inspect.ops import TRANSPOSE, Op
from ckpt_inspect.ops.layouts import GATES, GROUPED, PER_HEAD, ROTARY, ROW_BY_ROW, SWAPPED_PARTS
from tests.verification.faults import added, changed, swapped, unloaded
from tests.verification.ports import identity
from tests.verification.random_networks import Network, code_faults, drawn, inputs_for, with_fault
from tests.verification.torch_networks import trained

DOUBT = changed("*", lambda entry: replace(entry, status="review") if entry.is_filled else entry)
VISIBLE = 2e-3  # a fault counts if it moves the output by this share of its scale


class Case:
    """Each method gives marks: True where `verify` did as it should. None means "not counted"."""

    def __init__(self, seed):
        self.seed, self.draw, self.designs = seed, random.Random(seed), drawn(seed)
        self.source, self.inputs = (
            trained(Network(self.designs), seed),
            inputs_for(self.designs, seed),
        )
        self.result = None

    def verify(self, target, *edits):
        mapping = identity(target)
        for edit in (*edits, DOUBT):
            mapping = edit(mapping)
        self.is_visible = self.moves_output(target, mapping)
        self.result = ci.verify(self.source, target, self.inputs, mapping, progress=False)
        return self.result

    def moves_output(self, target, mapping):
        """By torch alone, so that `verify` is not its own judge."""
        target = copy.deepcopy(target)
        ci.load_into(target, self.source, mapping, accept_review=True, allow_unmapped=True)
        with torch.no_grad():
            ours, theirs = (m(torch.from_numpy(self.inputs[0])) for m in (target, self.source))
        return not (ours - theirs).abs().max() < VISIBLE * theirs.abs().max()

    def correct(self):
        result = self.verify(Network(self.designs))
        idle = {name for name in result.mapping if re.search(r"experts\.[34]|stack", name)}
        doubted = {name for name in result.unexercised if "experts." not in name}
        return {
            "no alarm": result.ok,
            "no false confirmed": idle <= result.unexercised.keys(),
            "all that mattered confirmed": doubted <= idle,
        }

    def mapping_faults(self, count=1):
        target = Network(self.designs)
        kinds = self._mapping_faults(target)
        chosen = [self.draw.choice(kinds[k]) for k in self.draw.sample(sorted(kinds), count)]
        self.planted = [name for name, _ in chosen]
        result = self.verify(target, *(edit for _, edit in chosen))
        is_repaired = result.repaired is not None and not self.moves_output(target, result.repaired)
        is_false = any(
            entry.status == "confirmed" and re.search(r"experts\.[34]", name)
            for name, entry in result.mapping.items()
        )
        return {
            "no false agrees": not result.ok if self.is_visible else None,
            "no false confirmed": not is_false,
            "mapping repaired": is_repaired if self.is_visible else None,
        }

    def code_faults(self, count=1):
        """In different blocks, or one fault in every block."""
        blocks = self.draw.sample(range(len(self.designs)), count)
        blocks = [None] if count == 1 and self.draw.random() < 0.3 else blocks
        faults = self.draw.sample(code_faults(self.designs[0], self.draw), count)
        self.planted, designs = list(zip(blocks, faults, strict=True)), self.designs
        for block, (changes, _) in self.planted:
            designs = with_fault(designs, block, changes)
        result = self.verify(Network(designs))
        causes = [d.cause for d in result.divergences]
        is_planted = re.compile("|".join(words for _, words in faults)).search
        is_named = all(any(re.search(words, cause) for cause in causes) for _, words in faults)
        return {
            "no false agrees": not result.ok if self.is_visible else None,
            "code faults named": is_named if self.is_visible else None,
            "no fault invented": not result.changes and all(map(is_planted, causes)),
        }

    def missing_block(self):
        self.planted = "one block fewer"
        result = self.verify(Network(self.designs[:-1]))
        return {
            "no false agrees": not result.ok,
            "code faults named": "no such layers" in str(result),
            "no fault invented": not result.changes and len(result.divergences) == 1,
        }

    def _mapping_faults(self, target):
        """By kind, each fault's name and edit."""
        design, kinds = self.designs[0], {}
        shapes = {n: tuple(t.shape) for n, t in target.state_dict().items() if t.ndim}

        def offer(kind, name, edit):
            kinds.setdefault(kind, []).append((f"{kind}: {name}", edit))

        for name, shape in shapes.items():
            offer("unloaded", name, unloaded(name))
            if len(shape) == 2 and shape[0] == shape[1]:
                offer("transposed", name, added(name, TRANSPOSE))
            if len(shape) == 4 and shape[-1] > 1:
                offer("flipped", name, added(name, Op("flip", axes=(2, 3))))
                offer("transposed", name, added(name, Op("transpose", axes=(0, 1, 3, 2))))
        for one, other in combinations(shapes, 2):
            if shapes[one] == shapes[other]:
                offer(f"swapped rank {len(shapes[one])}", f"{one}, {other}", swapped(one, other))
        fused = ".up" if design.mixer == "fused gated" and design.kind == "transformer" else ".no"
        layouts = {".qkv": [PER_HEAD, GROUPED], ".rnn": [GATES], fused: [ROW_BY_ROW, SWAPPED_PARTS]}
        layouts |= {".q": [ROTARY], ".k": [ROTARY]}
        for path, module in target.named_modules():
            for layout in layouts.get(path[path.rfind(".") :], ()):
                length = len(next(module.parameters()))
                for way in layout.permutations(
                    length, [design.size] if layout is GROUPED else None
                ):
                    if way.size in (0, design.size):
                        edit = changed(
                            f"{path}.*", lambda e, w=way: replace(e, ops=(*e.ops, w.op(e.shape, 0)))
                        )
                        offer("layout", f"{path}, {way.label}", edit)
        return kinds


TRIALS = {
    "correct ports": Case.correct,
    "one mapping fault": Case.mapping_faults,
    "two mapping faults": lambda case: case.mapping_faults(2),
    "one code fault": Case.code_faults,
    "two code faults": lambda case: case.code_faults(2),
    "one block fewer": Case.missing_block,
}
