"""A small port whose mapping is given, so that the tests do not depend on what is proposed."""

import numpy as np

import ckpt_inspect as ci
from ckpt_inspect.mapping import Entry
from ckpt_inspect.ops import TRANSPOSE, Op, part

BLOCKS = 4


def arrays():
    shapes = {"embed.weight": (20, 8), "pos.weight": (6, 8)}
    for i in range(BLOCKS):
        shapes |= {
            f"layers.{i}.attn.qk.weight": (8, 16),
            f"layers.{i}.attn.out.weight": (8, 8),
            f"layers.{i}.mlp.gate.weight": (12, 8),
            f"layers.{i}.mlp.up.weight": (12, 8),
            f"layers.{i}.norm.weight": (8,),
        }
    random = np.random.default_rng(0)
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def entries():
    def entry(target, shape, sources=(), ops=(), status="sure"):
        return Entry(target, shape, "float32", sources, ops, status, f"Given as {status}.")

    yield entry("tokens.table", (20, 8), ("embed.weight",))
    yield entry("places.table", (10, 8), status="unmapped")
    for i in range(BLOCKS):
        old, new = f"layers.{i}", f"h.{i}"
        for index, name in enumerate("qk"):
            ops = part(16, 1, index, 2), TRANSPOSE
            yield entry(f"{new}.attn.{name}.weight", (8, 8), (f"{old}.attn.qk.weight",), ops)
        yield entry(f"{new}.attn.o.weight", (8, 8), (f"{old}.attn.out.weight",), status="review")
        fused = f"{old}.mlp.gate.weight", f"{old}.mlp.up.weight"
        yield entry(f"{new}.mlp.both.weight", (24, 8), fused, (Op("concat", axis=0),))
        yield entry(f"{new}.norm.gamma", (8,), (f"{old}.norm.weight",))
    yield entry("head.weight", (3, 7), status="unmapped")


def bench(**options):
    mapping = ci.Mapping(entries())
    target = {entry.target: np.zeros(entry.shape, np.float32) for entry in mapping.entries}
    return ci.workbench(arrays(), target, mapping, **options)
