"""What `convert` checks, what it takes along, and what it reports."""

import subprocess
import sys

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.conversion import mapped, progress
from tests.builders import TRANSPOSE, entry, values_of
from tests.conversion.builders import files_in, random_bits, shrink_blocks, stored, weights

SHAPE = (64, 48)
OVERRIDES = {"accept_review": True, "allow_unmapped": True}
MAPPING = ci.Mapping(
    [
        entry("sure", SHAPE[::-1], "w0", TRANSPOSE),
        entry("<guess>", SHAPE, "w1", dtype="float16", status="review", why="Two fit."),
        entry("missing", (2,), status="unmapped"),
        entry("head", (3,), status="keep"),
        entry("ones", (2,), (), {"op": "fill", "value": 1, "shape": [2]}, status="confirmed"),
    ]
)


@pytest.mark.parametrize(
    ("given", "needed"),
    [
        ({}, "2 entries .*--accept-review.*--allow-unmapped.*\n.*<guess>: review.*\n.*missing"),
        ({"accept_review": True}, "One entry .*--allow-unmapped"),
        ({"allow_unmapped": True}, "One entry .*--accept-review"),
    ],
)
def test_open_entries_are_refused(tmp_path, given, needed):
    with pytest.raises(ci.CheckpointError, match=needed):
        ci.convert(weights(), MAPPING, tmp_path / "new" / "a.ckpt", **given)
    assert files_in(tmp_path) == {}


def test_the_report_accounts_for_every_tensor(tmp_path):
    path = MAPPING.save(tmp_path / "mapping.json")
    report = ci.convert(weights(3), path, tmp_path / "a.ckpt", **OVERRIDES)
    assert report.written == tuple(ci.open(report.path)) == ("sure", "<guess>", "ones")
    assert (list(report.left_out), list(report.unused)) == (["missing", "head"], ["w2"])
    assert report.let_through == {"<guess>": "review. Two fit.", "missing": "unmapped."}
    assert report.nbytes == report.path.stat().st_size
    frame = report.to_frame()
    assert list(frame.target) == [*MAPPING, ""]
    assert list(frame.outcome) == ["written"] * 2 + ["left out"] * 2 + ["written", "unused"]
    assert "Targets: 3 written, 2 left out. Sources: 2 used, 1 unused." in str(report)
    assert "<guess>: review. Two fit." in str(report)
    assert "&lt;guess&gt;" in report._repr_html_()
    assert "<guess>" not in report._repr_html_()


def test_keep_takes_the_value_of_the_target(tmp_path):
    target = {"head": np.arange(3, dtype=np.float32), "missing": np.zeros(2, np.float32)}
    report = ci.convert(weights(), MAPPING, tmp_path / "a.ckpt", target=target, **OVERRIDES)
    result = values_of(report.path)
    assert (result["head"].tolist(), result["ones"].tolist()) == ([0, 1, 2], [1, 1])
    assert list(report.left_out) == ["missing"]
    with pytest.raises(ci.CheckpointError, match=r"head: it is kept as \[3\]"):
        mapped(ci.open(weights()), MAPPING, ci.open({"head": np.zeros(4, np.float32)}))


def test_a_target_that_the_mapping_does_not_cover_is_reported(tmp_path):
    target = {"t": np.zeros(2, np.float32), "new": np.zeros(2, np.float32)}
    mapping = ci.Mapping([entry("t", SHAPE, "w0")])
    assert ci.convert(weights(1), mapping, tmp_path / "a.ckpt", target=target).notes == (
        "In the target but not in the mapping: new.",
        "Of another shape in the target: t.",
    )


def test_all_problems_come_at_once_before_anything_is_written(tmp_path):
    mapping = ci.Mapping([entry("a", SHAPE, "w9"), entry("b", (1, 1), "w0")])
    with pytest.raises(ci.CheckpointError, match=r"a: the source has no 'w9'.*\n.*b: 'w0' is"):
        ci.convert(weights(), mapping, tmp_path / "new" / "a.ckpt")
    assert files_in(tmp_path) == {}


LISTING = {"tensors": [{"name": "w", "shape": [2], "dtype": "float32"}]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"out": "a.onnx"}, r"End it in one of \.ckpt"),
        ({"out": None}, "must be a local path"),
        ({"out": "folder.ckpt", "force": True}, "is not a file"),
        ({"out": "file/a.ckpt"}, "Cannot write file/a.ckpt"),
        ({"out": "a" * 300 + ".ckpt"}, "shorter name"),
        ({"out": "a.pth", "crc": True}, r"Only a \.ckpt"),
        ({"key": bytes(16), "crc": True}, "both a CRC and encryption"),
        ({"key": bytes(16), "cipher": "rot13"}, "one of AES-GCM"),
        ({"key": "sixteen letters!"}, "bytes object"),
        ({"mapping": {"a": "b"}}, "not a dict"),
        ({"mapping": ci.Mapping([entry("a", (1,), status="keep")])}, "would hold no tensor"),
        ({"source": LISTING}, "is a listing"),
        ({"source": {"w": random_bits("float8_e5m2", (2,))}}, r"no float8_e5m2.*\.pth or \.safe"),
        ({"source": {"\udc80": np.ones(2)}}, "not valid text"),
        ({"source": {"w" * 70_000: np.ones(2)}, "out": "a.npz"}, "Rename it"),
        ({"dtype": "int8"}, "floating-point"),
        ({"metadata": {"w0": 1}}, "no tensor's name"),
        ({"metadata": {"when": object()}}, "'when' is not a number"),
        ({"side_files": ["vocab.txt"]}, r"side file vocab\.txt"),
        ({"side_files": None}, "side_files must be"),
        ({"side_files": [3]}, "side_files must be"),
        ({"cancel": True}, "cancel must be a threading.Event"),
        ({"key": bytes(16), "cipher": ["AES-GCM"]}, "cipher must be"),
        ({"source": 3}, "source: Cannot open a int"),
        ({"source": ci.Mapping([entry("a", (1,), "w0")])}, "source: This is a Mapping"),
        ({"target": 3}, "target: Cannot open a int"),
        ({"client": 4}, r"Client or an address|\[dask\]"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder.ckpt").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(ci.CheckpointError, match=message):
        ci.convert(**{"source": weights(), "mapping": None, "out": "a.ckpt", **changes})
    assert list(files_in(tmp_path)) == ["file", "folder.ckpt"]


def test_an_empty_vector_is_left_out_of_a_ckpt_and_reported(tmp_path):
    report = ci.convert({"none": np.ones(0), "one": np.ones(1)}, None, tmp_path / "a.ckpt")
    assert list(ci.open(report.path)) == ["one"]
    assert "scalar" in report.left_out["none"]


def test_plain_values_are_carried_set_or_reported(tmp_path):
    source = stored(tmp_path / "a.pth", weights(1), metadata={"epoch": np.int64(3), "by": "me"})

    def values(name, **options):
        return ci.open(ci.convert(source, None, tmp_path / name, **options).path).metadata

    assert "not carried over: epoch, by" in str(ci.convert(source, None, tmp_path / "b.ckpt"))
    assert values("c.pth") == {}
    assert values("d.pth", metadata=True) == {"epoch": 3, "by": "me"}
    assert values("e.pth", metadata={"epoch": 4}) == {"epoch": 4}
    assert values("f.safetensors") == {"format": "pt", "epoch": "3", "by": "me"}
    assert values("g.safetensors", metadata=False) == {"format": "pt"}


def test_numbers_appended_to_a_ckpt_are_carried_or_set(tmp_path):
    source = stored(tmp_path / "a.ckpt", weights(2), metadata={"epoch": 3}, shard_size=1)
    renamed = ci.Mapping([entry("t", SHAPE, "w0")])
    carried = ci.convert(source, renamed, tmp_path / "b.pth", metadata=True)
    assert ci.open(carried.path).metadata == {"epoch": 3}
    changed = ci.convert(source, None, tmp_path / "c.ckpt", metadata={"epoch": 4})
    assert values_of(changed.path)["epoch"] == 4


def test_side_files(tmp_path):
    source = stored(tmp_path / "model" / "a.safetensors", weights(1))
    for name in ("vocab.txt", "config.json", "README.md"):
        (tmp_path / "model" / name).write_text(name)
    out = tmp_path / "out"
    report = ci.convert(source, None, out / "b.ckpt", side_files=True)
    assert [path.name for path in report.files] == ["b.ckpt", "config.json", "vocab.txt"]
    assert (out / "vocab.txt").read_text() == "vocab.txt"
    ci.convert(source, None, out / "c.ckpt", side_files=True)  # equal copies are no clash
    ci.convert(source, None, tmp_path / "model" / "b.ckpt", side_files=True)
    (out / "README.md").write_text("mine")
    before = files_in(out)
    with pytest.raises(ci.CheckpointError, match=r"README\.md exists already"):
        ci.convert(source, None, out / "d.ckpt", side_files=[tmp_path / "model" / "README.md"])
    assert files_in(out) == before


def test_progress_rises_to_the_size_of_the_file(tmp_path, monkeypatch):
    shrink_blocks(monkeypatch, span=4096)
    calls = []
    report = ci.convert(weights(), None, tmp_path / "a.pth", progress=lambda *c: calls.append(c))
    assert len(calls) > 10
    assert calls == sorted(calls)
    assert calls[-1] == (report.path.stat().st_size,) * 2


def test_a_terminal_gets_a_bar(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_BAR_AFTER_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    ci.convert(weights(), None, tmp_path / "a.pth", progress=False)
    assert capsys.readouterr().err == ""
    ci.convert(weights(), None, tmp_path / "b.pth")
    assert "b.pth:" in capsys.readouterr().err


def test_converting_imports_nothing_heavy(tmp_path):
    stored(tmp_path / "a.pth", weights())
    script = (
        "import sys, ckpt_inspect as ci; ci.convert('a.pth', None, 'b.ckpt'); print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True
    )
    heavy = {"torch", "mindspore", "pandas", "scipy", "matplotlib", "distributed", "tqdm"}
    assert not heavy & set(done.stdout.decode().split())
