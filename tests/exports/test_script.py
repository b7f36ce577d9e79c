import ast
import runpy
import subprocess
import sys

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect import exports
from ckpt_inspect.ops import KINDS
from tests.builders import assert_same, entry, noise, saved, values_of
from tests.exports import every_op

OVERRIDES = ("--accept-review", "--allow-unmapped")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a mapping's script in this process, which spares importing the frameworks again."""

    def run(mapping, *arguments):
        script = exports.export(mapping, tmp_path / "convert.py")
        monkeypatch.setattr(sys, "argv", [str(script), *map(str, arguments)])
        runpy.run_path(str(script), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    return run


def test_the_example_uses_every_op():
    assert {op.name for e in every_op.mapping().entries for op in e.ops} == set(KINDS)


@pytest.mark.parametrize(
    ("framework", "source", "out"),
    [
        ("torch", "in.pth", "out.ckpt"),
        ("mindspore", "in.ckpt", "out.pth"),
        ("unknown", "in.safetensors", "out.safetensors"),
    ],
)
def test_the_script_gives_the_same_tensors_as_convert(run, framework, source, out):
    pytest.importorskip("torch"), pytest.importorskip("mindspore")
    mapping = every_op.mapping()
    mapping.source_framework = framework
    run(mapping, saved(source, every_op.source()), out, *OVERRIDES)
    ci.convert(source, mapping, f"our-{out}", accept_review=True, allow_unmapped=True)
    assert_same(values_of(out), values_of(f"our-{out}"))


def test_the_script_runs_without_our_package_or_its_dependencies(tmp_path):
    mapping = every_op.mapping().keep("summed", "scaled")
    source = {name: values for name, values in every_op.source().items() if name != "narrow"}
    np.savez(tmp_path / "in.npz", **source)
    exports.export(mapping, tmp_path / "convert.py")
    blocked = "['ckpt_inspect', 'einops', 'ml_dtypes', 'scipy', 'torch', 'mindspore']"
    start = f"import sys, runpy; sys.modules.update(dict.fromkeys({blocked}));"
    start += "runpy.run_path('convert.py', run_name='__main__')"
    command = [sys.executable, "-c", start, "in.npz", "out.npz", *OVERRIDES]
    subprocess.run(command, cwd=tmp_path, check=True)
    ci.convert(source, mapping, tmp_path / "our.npz", accept_review=True, allow_unmapped=True)
    assert_same(dict(np.load(tmp_path / "out.npz")), values_of(tmp_path / "our.npz"))


def test_nested_training_files_and_shards_are_read_under_our_names(run):
    torch = pytest.importorskip("torch")
    torch.save({"epoch": 1, "model": {"w": torch.from_numpy(noise(3))}}, "last.pt")
    saved("shards/model.safetensors", {"x": noise(90), "model.w": noise(3)}, shard_size=360)
    mapping = ci.Mapping([entry("w", (3,), "model.w")], source_framework="torch")
    for source in ("last.pt", "shards", "shards/model.safetensors.index.json"):
        run(mapping, source, "out.npz", "--force")
        assert_same(values_of("out.npz"), {"w": noise(3)})


def test_repeated_blocks_become_one_loop():
    text = exports.dumps(every_op.mapping(), ".py")
    assert text.count("for i in range(3):") == 1
    assert text.count('source[f"layers.{i + 1}.qkv"][..., 4:8].T') == 1
    assert "# REVIEW: Pairs may be neighbours." in text


def test_experts_become_a_loop_within_the_loop():
    names = sorted(f"h.{i}.experts.{j}.up.weight" for i in range(12) for j in range(4))
    text = exports.dumps(ci.Mapping(entry(name, (), name) for name in names), ".py")
    assert "for i in (0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9):\n        for j in range(4):" in text
    assert text.count("up.weight") == 2


@pytest.mark.parametrize(
    "pairs",
    [
        [(f"h.{i}.w", f"l.{j}.w") for i, j in enumerate([0, 1, 3, 2, 4, 5])],
        [(f"h.{i}.w", f"l.{3 - i}.w") for i in range(4)],
        [(f"h.{i}.w", f"l.{i}.w") for i in (0, 1, 10, 11, 2, 3)],
        [(f"h.{i:02}.w", f"l.{i:03}.w") for i in range(12)],
        [(f"h.{i}.{{i}}", f'l.{i}."\n{{exit()}}\\权') for i in range(3)],
        [(f"h.{i}.w", "l.0.w") for i in range(3)],
        [(f"h.{i}.e.{j}.up.w", f"l.{i}.x.{j + i}.up.w") for i in range(3) for j in range(2 + i)],
        [(f"h.{i}.e.{j}.up.w", f"l.{j}.x.{i}.up.w") for i in range(3) for j in range(3)],
    ],
)
def test_loops_and_odd_names_keep_every_pair(pairs):
    why = 'line\nraise SystemExit\r"""'
    mapping = ci.Mapping(entry(t, (), s, status="review", why=why) for t, s in pairs)
    script = {"__name__": "script"}
    exec(ast.unparse(ast.parse(exports.dumps(mapping, ".py"))), script)
    made = script["tensors"]({source: source for _, source in pairs})
    assert [(target, source) for target, _, _, source in made] == pairs


@pytest.mark.parametrize(
    ("change", "out", "cause"),
    [
        ({"status": "review"}, "out.npz", "--accept-review"),
        ({"dtype": "float16"}, "out.npz", "cannot hold"),
        ({"dtype": "int32"}, "out.npz", "cannot hold"),
        ({"shape": (3,)}, "out.npz", "right source"),
        ({"sources": "absent"}, "out.npz", "no tensor 'absent'"),
        ({}, "in.npz", "is the source"),
        ({}, "convert.py", "--force"),
    ],
)
def test_the_script_refuses_what_convert_refuses(run, tmp_path, change, out, cause):
    np.savez("in.npz", w=np.float32([0.5, 1e6]))
    mapping = ci.Mapping([entry(**{"target": "w", "shape": (2,), "sources": "w"} | change)])
    with pytest.raises(SystemExit, match=cause):
        run(mapping, "in.npz", out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["convert.py", "in.npz"]
