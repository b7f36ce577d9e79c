"""A source, and a mapping of it that uses every op and every status."""

import ml_dtypes
import numpy as np

import ckpt_inspect as ci
from tests.builders import TRANSPOSE, entry, noise


def op(name, **arguments):
    return {"op": name, **arguments}


def source():
    blocks = {f"layers.{i}.qkv": noise(4, 12, seed=i) for i in range(1, 4)}
    others = {"a": noise(4, 6), "b": noise(4, 6, seed=1), "conv": noise(3, 3, 2, 4)}
    narrow = noise(4, 6, seed=2).astype(ml_dtypes.bfloat16)
    rest = {"grid": noise(1, 5, 3), "narrow": narrow, "count": np.array(7), "spare": noise(2)}
    codes = {"words": (noise(4, 2) * 1e8).astype("int32"), "scales": noise(2, 2)}
    codes |= {"state": np.frombuffer(b'{"offset": 0.25}', "uint8")}
    vectors = {"rows": noise(4, seed=3), "columns": noise(6, seed=4), "variance": noise(4) ** 2}
    factors = {"up": noise(4, 2, seed=5), "down": noise(2, 6, seed=6)}
    return blocks | others | rest | codes | vectors | factors


def mapping():
    blocks = [
        entry(f"h.{i}.{name}", (4, 4), f"layers.{i + 1}.qkv", cut, TRANSPOSE)
        for i in range(3)
        for name, start in zip("qkv", (0, 4, 8), strict=True)
        for cut in [op("slice", axis=-1, start=start, stop=start + 4)]
    ]
    rotary = op("rearrange", pattern="... (h d two) -> ... (h two d)", sizes={"h": 1, "two": 2})
    entries = [
        entry("conv", (4, 2, 3, 3), "conv", op("transpose", axes=[3, 2, 0, 1])),
        *blocks,
        entry("flipped", (24,), "a", op("flip", axes=[1]), op("reshape", shape=[-1])),
        entry("joined", (6, 8), ["a", "b"], TRANSPOSE, op("concat", axis=1)),
        entry("stacked", (4, 2, 6), ["a", "b"], op("stack", axis=1)),
        entry("rotary", (4, 6), "a", rotary, status="review", why="Pairs may be neighbours."),
        entry("unit", (1, 24), "a", op("rearrange", pattern="a b -> 1 (b a)")),
        entry("gates", (4, 6), "a", op("reorder", axis=1, order=[1, 0, 2]), status="confirmed"),
        entry("summed", (4, 6), ["a", "narrow"], op("sum")),
        entry("scaled", (4, 6), "narrow", op("scale", factor=0.3, offset=1), dtype="bfloat16"),
        entry("rounded", (4, 6), "a", op("cast", dtype="bfloat16")),
        entry("half", (4, 6), "a", dtype="float16"),
        entry("zeros", (3,), [], op("fill", value=0, shape=[3])),
        entry("tiled", (6, 5), "a", op("resize", shape=[6, 5], fill="tile")),
        entry("padded", (6, 6), "a", op("resize", shape=[6, 6], fill="mean")),
        entry("stretched", (7, 6), "a", op("interpolate", shape=[7, 6])),
        entry("grid", (1, 10, 3), "grid", op("regrid", axis=1, old=[2, 2], new=[3, 3], prefix=1)),
        entry("codes", (4, 21), "words", op("unpack", bits=3, word=32, axis=1), dtype="uint8"),
        entry("offset", (), "state", op("json_number", key="offset")),
        entry("dequantized", (4, 2), ["words", "scales"], op("dequantize", block=[3, 1])),
        entry("product", (4, 6), ["a", "rows"], op("multiply", axis=0)),
        entry("difference", (4, 6), ["a", "b"], op("subtract")),
        entry("factor", (4,), ["variance", "rows"], op("batch_norm_factor", epsilon=1e-5)),
        entry("merged", (4, 6), ["a", "up", "down"], op("add_product", scale=0.5)),
        entry("normed", (4, 6), ["a", "columns"], op("weight_norm", axis=1)),
        entry("magnitude", (4,), "a", op("norm", axis=0)),
        entry("direction", (4, 6), "a", op("direction", axis=0)),
        entry("spectral", (4, 6), ["a", "rows", "columns"], op("spectral_norm", axis=0)),
        entry("count", (), "count", dtype="int32"),
        entry("head", (2, 4), status="keep", why="A new head."),
        entry("lost", (2,), status="unmapped"),
    ]
    return ci.Mapping(
        entries,
        source_tensors=ci.open(source()),
        reasons={"spare": "optimizer state"},
        source_framework="torch",
        target_framework="mindspore",
    )
