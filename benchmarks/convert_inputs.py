"""Write a source for convert.py, and its mappings: python convert_inputs.py FOLDER/model.pth"""

import sys
from pathlib import Path

import numpy as np

import ckpt_inspect as ci
from ckpt_inspect.mapping import Entry
from ckpt_inspect.ops import Op

WIDTH = 1024
LAYER = {"qkv": (3, 1), "out": (1, 1), "up": (4, 1), "down": (1, 4)}


def transformer(prefix=""):
    """303 million parameters, in the shapes of a GPT-2 with 20 layers."""
    shapes = {f"{prefix}embed.weight": (50257, WIDTH)}
    for layer in range(20):
        for name, (rows, columns) in LAYER.items():
            shapes[f"{prefix}h.{layer}.{name}.weight"] = (rows * WIDTH, columns * WIDTH)
            shapes[f"{prefix}h.{layer}.{name}.bias"] = (rows * WIDTH,)
    return shapes


SHAPES = {
    "model": transformer(),
    "subnormal": transformer(),
    "tenfold": {name: shape for i in range(10) for name, shape in transformer(f"m{i}.").items()},
    "square": {"weight": (24576, 32768)},
    "tall": {"weight": (786432, WIDTH)},
}


def values(shape, noise):
    """Rows are overlapping windows on the noise, so that no tensor takes memory."""
    if len(shape) == 1:
        return noise[: shape[0]]
    return np.lib.stride_tricks.sliding_window_view(noise, shape[1])[: shape[0]]


def entry(name, shape, change):
    turned = change == "transpose" and len(shape) == 2
    ops = (Op("transpose", axes=(1, 0)),) if turned else ()
    dtype = change if "float" in change else "float32"
    return Entry(f"net.{name}", shape[::-1] if turned else shape, dtype, (name,), ops, "sure")


def main(path):
    shapes = SHAPES[path.stem]
    deviation = 1e-5 if path.stem == "subnormal" else 0.02  # subnormal in float16
    noise = np.random.default_rng(0).normal(0, deviation, 1 << 20).astype(np.float32)
    arrays = {name: values(shape, noise) for name, shape in shapes.items()}
    for suffix in (".pth", ".ckpt", ".safetensors") if path.stem == "model" else (path.suffix,):
        ci.convert(arrays, None, path.with_suffix(suffix), progress=False)
    for change in ("rename", "transpose", "float16", "bfloat16"):
        mapping = ci.Mapping(entry(name, shape, change) for name, shape in shapes.items())
        mapping.save(path.with_suffix(f".{change}.json"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
