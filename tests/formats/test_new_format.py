"""A format is added by one new file for its writer and one for its reader."""

import json
import subprocess
import sys

import numpy as np
import pytest

from ckpt_inspect.formats import registry
from tests.formats.builders import written

WRITER = """
import json

from ckpt_inspect.formats.writer import Values, Writer

def lay_out(contents):
    index = json.dumps([(t.name, t.shape, t.dtype, t.nbytes) for t in contents.tensors])
    return [b"TOY!" + index.encode() + b"\\n", *map(Values.of, contents.tensors)]

WRITER = Writer((".toy",), ("float32", "int4"), lay_out, default_for=("darknet",))
"""
READER = """
import json

from ckpt_inspect.formats.regions import raw_tensor

SUFFIXES = (".toy",)

def recognises(file):
    return file.head.startswith(b"TOY!")

def read(file):
    offset, tensors = file.head.index(b"\\n") + 1, []
    for name, shape, dtype, size in json.loads(file.head[4:offset]):
        tensors.append(raw_tensor(name, shape, dtype, file.whole.part(offset, size)))
        offset += size
    return file.checkpoint(tensors, "toy", "darknet")
"""
SETUP = """
import sys
import numpy as np
import ckpt_inspect as ci
from ckpt_inspect.cli import main
from ckpt_inspect.formats import readers, registry, writers

readers.__path__.append("readers")
writers.__path__.append("writers")
"""
WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def run(tmp_path):
    """Runs a script in a process that sees the two new files inside the package."""
    written(tmp_path / "writers" / "toy.py", WRITER)
    written(tmp_path / "readers" / "toy.py", READER)
    np.savez(tmp_path / "source.npz", w=WEIGHT)

    def run(script, *arguments):
        command = [sys.executable, "-c", SETUP + script, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_python_writes_and_opens_it(run):
    script = """
for out, shard_size in (("whole/a.toy", None), ("sharded/a.toy", 1)):
    ci.convert("source.npz", None, out, shard_size=shard_size)
for name in ("whole/a.toy", "whole/a", "whole", "sharded"):
    print(ci.open(name).format, ci.open(name)["w"].read().tolist())
print(registry.output_suffix_for("darknet"))
"""
    values = f"toy {WEIGHT.tolist()}"
    assert run(script).stdout.splitlines() == [*[values] * 3, f"sharded {values}", ".toy"]


def test_its_limits_hold_and_errors_offer_it(run):
    convert = "import ml_dtypes; ci.convert({{'w': np.zeros(2, {!r})}}, None, {!r})".format
    assert "the format has no float64" in run(convert("float64", "a.toy")).stderr
    assert "another dtype, or write .toy." in run(convert("int4", "a.ckpt")).stderr


def test_the_command_line_writes_and_opens_it(run, tmp_path):
    def command(*arguments):
        done = run("sys.exit(main(sys.argv[1:]))", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert ".toy" in command("convert", "--help")
    command("convert", "source.npz", "-o", "a.toy")
    assert json.loads(command("show", "a.toy", "--json")) == {
        "framework": "darknet",
        "tensors": [{"name": "w", "shape": [2, 3], "dtype": "float32"}],
    }
    command("convert", "a.toy", "-o", "back.npz")
    assert np.array_equal(np.load(tmp_path / "back.npz")["w"], WEIGHT)


def test_showing_a_usual_file_imports_no_other_format(run):
    run("ci.convert('source.npz', None, 'a.safetensors')")
    script = """
main(["show", "a.safetensors"])
print([name for name in sys.modules if ".readers." in name or ".writers." in name])
"""
    assert run(script).stdout.splitlines()[-1] == "['ckpt_inspect.formats.readers.safetensors']"


def test_whatever_is_written_is_found_in_a_folder():
    assert set(registry.writers()) <= set(registry.readable_suffixes())


def test_the_suffix_suggested_for_each_framework():
    usual = {"mindspore": ".ckpt", "torch": ".pth", "paddle": ".pdparams", "tensorflow": ".npz"}
    usual["flax"] = ".safetensors"
    assert {name: registry.output_suffix_for(name) for name in usual} == usual


def test_the_released_name_of_the_input_file():
    from ckpt_inspect.formats.candidate import Candidate
    from ckpt_inspect.formats.input_file import InputFile

    assert Candidate is InputFile
