"""Write a quantised folder for dequantize.py: python dequantize_inputs.py FOLDER/float8"""

import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import ckpt_inspect as ci

BLOCK, WIDTH = 128, 4096
LAYERS = {f"layers.{i}.": (3 * WIDTH, WIDTH) for i in range(12)}  # 604 million weights
ONE_TENSOR = {"": (36864, 16384)}
RANDOM = np.random.default_rng(0)


def windows(noise, rows, columns):
    """Rows are overlapping windows on the noise, so that no tensor takes memory."""
    return np.lib.stride_tricks.sliding_window_view(noise, columns)[:rows]


def float8(rows, columns):
    noise = RANDOM.normal(0, 100, rows + columns).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
    scales = RANDOM.uniform(1e-4, 3e-4, (rows // BLOCK, columns // BLOCK)).astype(np.float32)
    return {"weight": windows(noise, rows, columns), "weight_scale_inv": scales}


def gptq(rows, columns):
    words = RANDOM.integers(-(2**31), 2**31, rows + columns, np.int32)
    return {
        "qweight": windows(words, columns // 8, rows),
        "qzeros": windows(words, columns // BLOCK, rows // 8),
        "scales": RANDOM.uniform(1e-3, 3e-3, (columns // BLOCK, rows)).astype(np.float16),
        "g_idx": RANDOM.permutation(np.arange(columns, dtype=np.int32) // BLOCK),
    }


def nf4(rows, columns):
    count = rows * columns
    state = json.dumps({"quant_type": "nf4", "blocksize": 64, "shape": [rows, columns]})
    return {
        "weight": RANDOM.integers(0, 256, (count // 2, 1), np.uint8),
        "weight.absmax": RANDOM.uniform(0.02, 0.06, count // 64).astype(np.float32),
        "weight.quant_map": np.linspace(-1, 1, 16, dtype=np.float32),
        "weight.quant_state.bitsandbytes__nf4": np.frombuffer(state.encode(), np.uint8),
    }


FLOAT8 = {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}
KINDS = {
    "float8": (float8, LAYERS, FLOAT8),
    "one-tensor": (float8, ONE_TENSOR, FLOAT8),
    "gptq": (gptq, LAYERS, {"quant_method": "gptq", "bits": 4, "group_size": BLOCK}),
    "nf4": (nf4, LAYERS, {"quant_method": "bitsandbytes"}),
}


def main(folder):
    make, shapes, config = KINDS[folder.name]
    arrays = {p + leaf: part for p, shape in shapes.items() for leaf, part in make(*shape).items()}
    folder.mkdir()
    ci.convert(arrays, None, folder / "model.safetensors", progress=False)
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
