import json

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.formats import listing
from tests.formats.builders import written

SOURCE = ci.open({"层.w": np.ones((3, 4), np.float16), "step": np.array(1)}, framework="mindspore")
TEXT = listing.dumps(SOURCE)


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        "```json\n// copied from a notebook\n" + TEXT + "```",
        TEXT.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        "\n" * 500 + json.dumps(json.loads(TEXT), indent="\t", sort_keys=True),
        TEXT.replace("shape", "Shape")
        .replace("tensors", "TENSORS")
        .replace("mindspore", "MindSpore"),
        TEXT.replace("float16", "torch.half").replace("int64", "Int64"),
        TEXT.replace("[3, 4]", '"(3, 4)"').replace("[]", '"torch.Size([])"'),
        TEXT.replace("[3, 4]", '[3.0, "4"]'),
    ],
    ids=range(11),
)
def test_as_people_save_it(data, tmp_path):
    assert listing.dumps(ci.open(written(tmp_path / "m.json", data))) == TEXT


def test_as_a_dict_and_without_values():
    checkpoint = ci.open(json.loads(TEXT))
    assert listing.dumps(checkpoint) == TEXT
    with pytest.raises(ci.CheckpointError, match="holds no values"):
        checkpoint["step"].read()


def test_quantised_types_can_be_listed():
    assert ci.open(json.loads(TEXT.replace("float16", "Q4_K")))["层.w"].dtype == "q4_k"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("int64", "itn64", "line 3 .*Did you mean 'int64'"),
        ("[3, 4]", "[3, -4]", "line 2 .*whole numbers"),
        ("[3, 4]", "[3, 4.5]", "line 2 .*whole numbers"),
        ("[3, 4]", "[true]", "line 2 .*whole numbers"),
        ("[]", "null", "line 3 .*whole numbers"),
        ("step", "层.w", "line 3 .*listed twice"),
        ('"dtype": "int64"', '"dtpye": "int64"', "line 3 .*no \"dtype\". It has 'dtpye'"),
        ('"name": "step", ', "", 'line 3 .*no "name"'),
        ("},\n", "}\n", "line 3, column 1"),
        ("mindspore", "mindspor", "Did you mean 'mindspore'"),
        ('"tensors"', '"version": 2, "tensors"', "version 2. Upgrade"),
        ("tensors", "tensor", 'neither a listing \\(with "tensors"\\)'),
    ],
)
def test_a_mistake_gets_its_line(old, new, cause, tmp_path):
    with pytest.raises(ci.CheckpointError, match=cause):
        ci.open(written(tmp_path / "m.json", TEXT.replace(old, new)))
