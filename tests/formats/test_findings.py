"""What fuzzing found. Each opens in a child process, since a relapse would hang or crash it."""

import subprocess
import sys

from tests.formats.builders import hdf5_file, written

SCRIPT = """
import sys, ckpt_inspect as ci
try:
    print([tensor.read().shape for tensor in ci.open(sys.argv[1]).values()])
except ci.CheckpointError as error:
    print(error)
"""


def outcome(path):
    return subprocess.check_output([sys.executable, "-c", SCRIPT, path], text=True, timeout=60)


def named_layer(tmp_path):
    path = hdf5_file(tmp_path / "m.h5", attributes={"layers/dense/vars": {"name": "head"}})
    return path, bytearray(path.read_bytes())


def test_hdf5_heap_with_an_empty_free_space(tmp_path):
    path, data = named_layer(tmp_path)
    free_space = data.index(b"GCOL") + 16 + 24
    data[free_space : free_space + 16] = bytes(16)
    assert "heap of strings is malformed" in outcome(written(path, data))


def test_hdf5_string_of_an_unknown_kind(tmp_path):
    path, data = named_layer(tmp_path)
    data[data.index(b"name\0\0\0\0\x19") + 9] = 0x07
    assert outcome(written(path, data)) == "[(2,), (2, 3, 2, 2)]\n"
