"""Make a port of one kind, run `ci.port` on it, and check every claim against the known answer."""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ckpt_inspect as ci
from ckpt_inspect.conversion import mapped
from ckpt_inspect.frameworks import adapter_for
from ckpt_inspect.verification.recording.pytrees import leaves

from . import networks, rewritten
from .networks import BATCH, TOKENS, WORDS
from .sides import Side

KINDS = networks.KINDS | rewritten.KINDS
SECONDS = 300
PAIRS = (
    ("torch", "mindspore"),
    ("mindspore", "torch"),
    ("torch", "torch"),
    ("mindspore", "mindspore"),
)


class Port:
    """`truth` holds the right weights, which the target came with. It is given random ones."""

    def __init__(self, source, target, inputs, target_inputs=None):
        self.source, self.target, self.inputs = source, target, inputs
        self.target_inputs = inputs if target_inputs is None else target_inputs
        self.truth = {name: tensor.read() for name, tensor in ci.open(target).items()}
        adapter, random = adapter_for(target), np.random.default_rng(0)
        for slot in adapter.slots.values():
            if slot.dtype == "float32":
                adapter.replace(slot.tensor, random.uniform(0.05, 0.3, slot.shape).astype("f4"))
        self.suffix = adapter.suffixes[0]

    def wrong(self, mapping, names):
        """Those of these targets that the mapping gives other values than the right ones."""
        made = mapped(
            ci.open(self.source),
            ci.Mapping([mapping[name] for name in names], derived=mapping.derived.values()),
        )
        return [n for n in names if not np.allclose(made[n].read(), self.truth[n], 1e-4, 1e-5)]

    def agrees_with(self, path):
        """Without the solver or `verify`: the file's values, and a plain run of each model."""
        adapter, stored = adapter_for(self.target), ci.open(path)
        for name, slot in adapter.slots.items():
            adapter.replace(slot.tensor, stored[name].read().reshape(slot.shape))
        outputs = []
        for model, given in ((self.source, self.inputs), (self.target, self.target_inputs)):
            own = adapter_for(model)
            with own.running():
                if isinstance(given, dict):
                    output = model(**{name: own.to_tensor(x) for name, x in given.items()})
                else:
                    output = model(own.to_tensor(given))
                outputs.append([own.to_array(y) for _, y in leaves(output)])
        pairs = zip(*outputs, strict=True)
        return all(np.abs(a - b).max() <= 1e-3 * np.abs(a).max() for a, b in pairs)


def drawn(name, seed, frameworks=None, fault=None):
    if name not in KINDS:
        from . import libraries  # imports transformers

        return Port(*libraries.pair(name, seed))
    frameworks = frameworks or PAIRS[seed % len(PAIRS)]
    source, shape = KINDS[name](Side(frameworks[0], seed, "source"))
    target, target_shape = KINDS[name](Side(frameworks[1], seed, "target", fault))
    random = np.random.default_rng(seed)
    x = random.standard_normal(shape, "f4") if shape else random.integers(0, WORDS, (BATCH, TOKENS))
    return Port(source, target, x, x if shape == target_shape else np.moveaxis(x, -1, 1))


class Score(NamedTuple):
    solved: bool  # it agrees; or with a fault, every tensor that was used has the right source
    false_agreement: bool
    false_confirmed: list
    layers: int
    seconds: float
    cpu_seconds: float
    result: object


def score(port, has_fault=False):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, f"net{port.suffix}")
        began = time.perf_counter(), time.process_time()
        result = ci.port(
            port.source, port.target, port.inputs, out=out, progress=False, solve_seconds=SECONDS
        )
        seconds = time.perf_counter() - began[0], time.process_time() - began[1]
        is_false = (result.ok and not port.agrees_with(out)) or (out.exists() and not result.ok)
    mapping = result.mapping
    floats = [e for e in mapping.entries if e.dtype == "float32"]
    confirmed = port.wrong(mapping, [e.target for e in floats if e.status == "confirmed"])
    solved = result.ok
    if has_fault:
        names = [entry.target for entry in floats]
        solved = all(e.is_filled for e in floats) and not port.wrong(mapping, names)
    layers = len(
        {owner for slot in adapter_for(port.target).slots.values() for owner in slot.owners}
    )
    return Score(solved, is_false, confirmed, layers, *seconds, result)
