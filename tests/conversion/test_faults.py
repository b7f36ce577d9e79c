"""Whatever goes wrong, the old output stays, no partial file passes, and leftovers go."""

import os
import shutil
import subprocess
import sys
import threading

import pytest

import ckpt_inspect as ci
from ckpt_inspect import atomic
from ckpt_inspect.conversion.output import output_file
from ckpt_inspect.errors import CancelledError
from ckpt_inspect.overwriting import MAPPING
from tests.builders import entry, values_of
from tests.conversion.builders import bits_of, files_in, shrink_blocks, stored, transposing, weights

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX processes and links")

# For each n, a copy of the folder in which a conversion dies at its nth change to the disk.
KILLED_AT_EACH_STEP = """
import itertools, os, shutil, signal, sys
import ckpt_inspect as ci
source, convert, shard_size = ci.open("source.pth"), ci.convert, eval(sys.argv[1])
CHANGES = ("os.rename", "os.link", "os.remove", "os.mkdir", "os.rmdir")
for n in itertools.count():
    shutil.copytree("old", f"killed{n}")
    if not os.fork():
        steps = itertools.count()
        def step(*_):
            if next(steps) == n:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(lambda event, _: event in CHANGES and step())
        convert(source, None, f"killed{n}/a.ckpt", force=True, shard_size=shard_size, progress=step)
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


def run(folder, script, *arguments):
    command = [sys.executable, "-c", script, *map(repr, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.fixture
def source(tmp_path):
    return stored(tmp_path / "source.pth", weights())


@pytest.fixture
def out(tmp_path):
    """An output that exists already, alone in its folder."""
    return ci.convert(weights(seed=1), None, tmp_path / "old" / "a.ckpt").path


@posix_only
@pytest.mark.parametrize("old_shards", [None, "25kB"])
@pytest.mark.parametrize("new_shards", [None, "25kB", "40kB"])
def test_killed_at_any_moment(tmp_path, source, old_shards, new_shards):
    ci.convert(weights(seed=1), None, tmp_path / "old" / "a.ckpt", shard_size=old_shards)
    ci.convert(source, None, tmp_path / "new" / "a.ckpt", shard_size=new_shards)
    assert run(tmp_path, KILLED_AT_EACH_STEP, new_shards).stderr == ""
    whole, seen = [bits_of(weights(seed=1)), bits_of(weights())], set()
    for folder in tmp_path.glob("killed*"):
        seen.add(whole.index(bits_of(values_of(folder / "a.ckpt"))))
        ci.convert(source, None, folder / "a.ckpt", force=True, shard_size=new_shards)
        assert files_in(folder) == files_in(tmp_path / "new")
    assert seen == {0, 1}


@posix_only
def test_a_killed_first_run_resumes_without_force(tmp_path, source):
    (tmp_path / "old").mkdir()
    ci.convert(source, None, tmp_path / "new" / "a.ckpt", shard_size="25kB")
    run(tmp_path, KILLED_AT_EACH_STEP, "25kB")
    unfinished = [f for f in tmp_path.glob("killed*") if not list(f.glob("*.index.json"))]
    assert any(list(folder.glob("a-*.ckpt")) for folder in unfinished)
    for folder in unfinished:
        if len(list(folder.glob("a-*.ckpt"))) < 3:
            with pytest.raises(ci.CheckpointError):
                ci.open(folder)
        ci.convert(source, None, folder / "a.ckpt", shard_size="25kB")
        assert files_in(folder) == files_in(tmp_path / "new")


@posix_only
@pytest.mark.parametrize("direct_from", [0, output_file.DIRECT_FROM])
def test_no_room_for_the_file(tmp_path, source, out, direct_from):
    before = files_in(out.parent)
    script = f"""
import resource, ckpt_inspect as ci, ckpt_inspect.conversion.output.output_file as output_file
output_file.DIRECT_FROM = {direct_from}
resource.setrlimit(resource.RLIMIT_FSIZE, (30000, 30000))
ci.convert("source.pth", None, "old/a.ckpt", force=True)
"""
    last_line = run(tmp_path, script).stderr.splitlines()[-1]
    assert "CheckpointError: Cannot write old/a.ckpt: File too large. Choose" in last_line
    assert files_in(out.parent) == before


@posix_only
def test_read_only_folder(tmp_path, source, out):
    before = files_in(out.parent)
    script = """
import os, ckpt_inspect as ci
source = ci.open("source.pth")
ci.convert(source, None, "imports-everything.ckpt")
os.chdir("old")
if os.geteuid() == 0:  # root may write anywhere
    os.seteuid(65534)
ci.convert(source, None, "a.ckpt", force=True)
"""
    out.parent.chmod(0o555)
    errors = run(tmp_path, script).stderr
    out.parent.chmod(0o755)
    assert "Cannot write a.ckpt: Permission denied. Choose a folder you can write to." in errors
    assert files_in(out.parent) == before


@pytest.mark.parametrize("at", [0.0, 0.5, 1.0])
def test_cancel(monkeypatch, source, out, at):
    shrink_blocks(monkeypatch, span=4096)
    before, cancel, threads = files_in(out.parent), threading.Event(), threading.active_count()

    def progress(done, total):
        if done >= at * total:
            cancel.set()

    with pytest.raises(CancelledError, match=r"a\.ckpt was not written"):
        ci.convert(source, None, out, force=True, progress=progress, cancel=cancel)
    assert files_in(out.parent) == before
    assert threading.active_count() <= threads


@pytest.mark.parametrize("suffix", [".ckpt", ".pth", ".safetensors", ".pdparams", ".npz"])
def test_a_file_in_the_making_does_not_open(tmp_path, monkeypatch, source, suffix):
    shrink_blocks(monkeypatch, span=8192)
    copies = []

    def progress(done, total):
        (partial,) = (tmp_path / f".b{suffix}.partial").glob("*.partial")
        copies.append(shutil.copy(partial, tmp_path / f"{done}{suffix}"))

    ci.convert(source, None, tmp_path / f"b{suffix}", progress=progress)
    assert len(copies) > 3
    for copy in copies:
        with pytest.raises(ci.CheckpointError):
            ci.open(copy)


def test_keyboard_interrupt(source, out):
    def progress(done, total):
        raise KeyboardInterrupt

    before = files_in(out.parent)
    with pytest.raises(KeyboardInterrupt):
        ci.convert(source, None, out, force=True, progress=progress)
    assert files_in(out.parent) == before


def test_a_second_run_is_refused_and_the_first_finishes(tmp_path, source, out):
    second = []
    script = "import ckpt_inspect as ci; ci.convert('source.pth', None, 'old/a.ckpt', force=True)"
    ci.convert(
        source, None, out, force=True, progress=lambda *_: second.append(run(tmp_path, script))
    )
    assert "Another run is writing old/a.ckpt" in second[0].stderr
    assert list(files_in(out.parent)) == ["a.ckpt"]
    assert bits_of(values_of(out)) == bits_of(weights())


def test_nothing_is_replaced_without_force(tmp_path, source, out):
    before = files_in(out.parent)
    for shard_size in (None, "25kB"):
        with pytest.raises(ci.CheckpointError, match=r"exists already.*--force"):
            ci.convert(source, None, out, shard_size=shard_size)
    assert files_in(out.parent) == before
    late = tmp_path / "late.ckpt"
    with pytest.raises(ci.CheckpointError, match="another program has just created it"):
        ci.convert(source, None, late, progress=lambda *_: late.write_text("theirs"))
    assert late.read_text() == "theirs"


@posix_only
@pytest.mark.parametrize("name", ["source.pth", "soft.pth", "hard.pth", "here/source.pth"])
@pytest.mark.parametrize("given", ["file", "tensors", "target"])
def test_an_input_is_never_the_output(tmp_path, source, name, given):
    (tmp_path / "soft.pth").symlink_to("source.pth")
    (tmp_path / "hard.pth").hardlink_to(tmp_path / "source.pth")
    (tmp_path / "here").symlink_to(".")
    thing = {"file": source, "tensors": dict(source), "target": weights(seed=2)}[given]
    target = source if given == "target" else None
    with pytest.raises(ci.CheckpointError, match="is an input"):
        ci.convert(thing, None, tmp_path / name, target=target, force=True)
    assert bits_of(values_of(tmp_path / name)) == bits_of(weights())


def test_source_shards_and_the_mapping_are_inputs_too(tmp_path):
    sharded = stored(tmp_path / "a.safetensors", weights(), shard_size="25kB")
    transposing(sharded).save(tmp_path / "mapping.json").rename(tmp_path / "mapping.bin")
    before = files_in(tmp_path)
    for name, shard_size in [
        ("a.safetensors", None),
        ("a.safetensors", "1GB"),
        ("mapping.bin", None),
    ]:
        with pytest.raises(ci.CheckpointError, match="is an input"):
            ci.convert(
                sharded,
                tmp_path / "mapping.bin",
                tmp_path / name,
                shard_size=shard_size,
                force=True,
            )
    assert files_in(tmp_path) == before


@posix_only
def test_nothing_outside_the_output_is_touched(tmp_path, source):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("mine")
    (folder := tmp_path / "out").mkdir()
    (folder / "a.npz").symlink_to(tmp_path / "mine" / "notes.txt")
    (folder / ".a.npz.partial").symlink_to(tmp_path / "mine")
    (folder / "a.npz.index.json").write_text('{"weight_map": {"w": "../mine/notes.txt"}}')
    mapping = ci.Mapping([entry("../mine/w", (64, 48), "w0")])
    ci.convert(source, mapping, folder / "a.npz", force=True)
    assert list(files_in(folder)) == ["a.npz"]
    assert files_in(tmp_path / "mine") == {"notes.txt": b"mine"}


@pytest.mark.parametrize(
    ("name", "options"), [("b.pth", {}), ("b.ckpt", {"crc": True}), ("b.npz", {})]
)
@pytest.mark.parametrize("how", ["copied", "transposed", "sliced", "encrypted"])
def test_damage_that_a_checksum_covers_is_found(tmp_path, out, name, options, how):
    path = ci.convert(weights(), None, tmp_path / name, **options).path
    data = bytearray(path.read_bytes())
    data[data.index(weights()["w5"].tobytes()) + 4] ^= 1
    path.write_bytes(data)
    part = entry("t", (1, 48), "w5", {"op": "slice", "axis": 0, "start": 0, "stop": 1})
    mapping = {"transposed": transposing(path), "sliced": ci.Mapping([part])}.get(how)
    before = files_in(out.parent)
    with pytest.raises(ci.CheckpointError, match=rf"{name}.* is damaged.*checksum"):
        ci.convert(path, mapping, out, force=True, key=bytes(16) if how == "encrypted" else None)
    assert files_in(out.parent) == before


@pytest.mark.parametrize("change", ["replaced", "cut", "removed"])
def test_a_source_that_changes_midway(tmp_path, monkeypatch, source, out, change):
    shrink_blocks(monkeypatch, span=512)
    other, (path,) = stored(tmp_path / "other.pth", weights(seed=3)), source.files
    os.utime(other.files[0], (1, 1))
    actions = {
        "replaced": lambda: shutil.copy2(other.files[0], path),
        "cut": lambda: os.truncate(path, 1000),
        "removed": lambda: path.unlink(missing_ok=True),
    }
    before = files_in(out.parent)
    with pytest.raises(ci.CheckpointError, match=r"source\.pth"):
        ci.convert(source, None, out, force=True, progress=lambda *_: actions[change]())
    assert files_in(out.parent) == before


def test_keys_appear_nowhere(tmp_path):
    key = b"correct-horse-16"
    source = ci.open(ci.convert(weights(), None, tmp_path / "a.ckpt", key=key).path, key=key)
    report = ci.convert(source, None, tmp_path / "b.ckpt", key=key, shard_size="25kB")
    with pytest.raises(ci.CheckpointError, match="16, 24 or 32 bytes") as error:
        ci.convert(source, None, tmp_path / "c.ckpt", key=key + b"!")
    shown = [str(report), report._repr_html_(), report.to_frame().to_csv(), repr(vars(report))]
    for text in (*shown, str(error.value), repr(files_in(tmp_path))):
        assert key.decode() not in text
        assert key.hex() not in text
    assert bits_of(values_of(report.path, key=key)) == bits_of(weights())


def test_without_direct_writes_links_or_locks(tmp_path, monkeypatch, source):
    def unsupported(*_):
        raise OSError(22, "Invalid argument")

    ci.convert(source, None, tmp_path / "usual" / "a.pth", shard_size="25kB")
    shrink_blocks(monkeypatch, span=5000)
    for name in (
        "os.link",
        "os.pwrite",
        "os.posix_fallocate",
        *["fcntl.flock"] * (os.name != "nt"),
    ):
        monkeypatch.setattr(name, unsupported, raising=False)
    for force in (False, True):
        ci.convert(source, None, tmp_path / "plain" / "a.pth", shard_size="25kB", force=force)
        assert files_in(tmp_path / "plain") == files_in(tmp_path / "usual")


@posix_only
def test_a_private_output_stays_private(source, out):
    out.chmod(0o600)
    assert ci.convert(source, None, out, force=True).path.stat().st_mode & 0o777 == 0o600


def test_text_files_sweep_what_a_killed_run_left_but_not_a_live_one(tmp_path):
    path = tmp_path / "mapping.json"
    (tmp_path / ".mapping.json.0123abcd.partial").write_text("half")
    with atomic.replacing(path, MAPPING) as temporary:
        temporary.write_text("first")
        atomic.write_text(path, "second", MAPPING)
    assert files_in(tmp_path) == {"mapping.json": b"first"}
