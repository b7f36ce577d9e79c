"""The options that compute weights while reading."""

import numpy as np

import ckpt_inspect as ci
from ckpt_inspect.cli.starter_notebook import notebook
from tests.builders import values_of
from tests.encodings.quantised_files import float8, folder, scales

CODES, SCALE = float8(4, 6), scales(4, 1)
STORED = {"module.fc.weight": CODES, "module.fc.weight_scale": SCALE}
WEIGHT = CODES.astype("float32") * SCALE


def test_dequantize_reaches_convert_extract_and_diff(cli, tmp_path):
    folder(tmp_path / "fp8", STORED)
    assert cli("convert fp8 -o plain.npz --dequantize").status == 0
    np.testing.assert_equal(values_of("plain.npz"), {"module.fc.weight": WEIGHT})
    assert cli("extract fp8 -o bare.npz --dequantize").status == 0
    np.testing.assert_equal(values_of("bare.npz"), {"fc.weight": WEIGHT})
    for pair in ("fp8 plain.npz", "plain.npz fp8"):
        assert cli(f"diff {pair} --dequantize --check").status == 0


def test_dequantized_ranks_are_combined():
    ranks = [ci.open(STORED, dequantize=True)] * 2
    whole = values_of(ci.combine(*ranks, axes={"*": 1}))
    np.testing.assert_equal(whole, {"module.fc.weight": np.hstack([WEIGHT, WEIGHT])})


def test_lab_passes_them_to_its_notebook(cli):
    code = "".join(notebook("a", "b", dequantize=True, adapter="it's")["cells"][1]["source"])
    assert """ci.workbench(ci.open('a', dequantize=True, adapter="it's"), 'b')""" in code
    assert "needs a SOURCE" in cli("lab --dequantize").err
