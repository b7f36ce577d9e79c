"""Shards with an index, resuming, and a real Dask cluster."""

import json
import os
import time

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.checkpoint import Checkpoint, Tensor
from ckpt_inspect.errors import CancelledError
from ckpt_inspect.storage import Computed
from tests.builders import values_of
from tests.conversion.builders import bits_of, files_in, stored, transposing, weights


def interrupted(source, mapping, out, **options):
    def progress(done, total):
        if done > 0.7 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ci.convert(source, mapping, out, shard_size="13kB", progress=progress, **options)
    assert [path.name for path in out.parent.iterdir()] == [f".{out.name}.partial"]


@pytest.mark.parametrize("suffix", [".safetensors", ".ckpt", ".bin"])
def test_shards_keep_to_the_limit_and_open_again(tmp_path, suffix):
    arrays = {**weights(3), "large": np.ones(9000, np.float32), "last": np.ones(1, np.float32)}
    report = ci.convert(arrays, None, tmp_path / f"a{suffix}", shard_size=25_000)
    assert report.path.name == f"a{suffix}.index.json"
    assert sorted(report.files) == sorted(tmp_path.iterdir())
    index = json.loads(report.path.read_text())
    assert index["metadata"]["total_size"] == sum(array.nbytes for array in arrays.values())
    homes = [f"a-{number:05}-of-00004{suffix}" for number in (1, 1, 2, 3, 4)]
    assert index["weight_map"] == dict(zip(arrays, homes, strict=True))
    assert bits_of(values_of(report.path)) == bits_of(values_of(tmp_path)) == bits_of(arrays)


@pytest.mark.parametrize("size", [0, -5, "big", "5 parsecs", True])
def test_a_bad_shard_size(tmp_path, size):
    with pytest.raises(ci.CheckpointError, match='such as "5GB"'):
        ci.convert(weights(), None, tmp_path / "a.ckpt", shard_size=size)


@pytest.mark.parametrize("in_memory", [False, True])
def test_resume_reuses_finished_shards(tmp_path, in_memory):
    source = weights() if in_memory else stored(tmp_path / "a.pth", weights())
    mapping, out = transposing(source, "float16"), tmp_path / "out" / "b.ckpt"
    whole = ci.convert(source, mapping, tmp_path / "whole" / "b.ckpt", shard_size="13kB")
    interrupted(source, mapping, out)
    finished = {path.stat().st_mtime_ns for path in out.parent.rglob("*.shard")}
    resumed = ci.convert(source, mapping, out, shard_size="13kB")
    assert "Resumed: 2 of 3 shards" in str(resumed)
    assert finished == {path.stat().st_mtime_ns for path in resumed.files[1:3]}
    assert files_in(out.parent) == files_in(tmp_path / "whole")
    assert resumed.losses == whole.losses


@pytest.mark.parametrize("change", ["file", "memory", "mapping", "option", "shard", "key"])
def test_resume_reuses_nothing_after_a_change(tmp_path, change):
    path, out = tmp_path / "a.safetensors", tmp_path / "out" / "b.ckpt"
    stored(path, weights(shape=(48, 48)))
    source = weights(shape=(48, 48)) if change == "memory" else path
    mapping, options = transposing(source), {}
    interrupted(source, mapping, out)
    if change == "file":  # of the same size and date, as `cp -p` could leave it
        was = path.stat()
        path.write_bytes(
            stored(tmp_path / "c.safetensors", weights(6, (48, 48), 1)).files[0].read_bytes()
        )
        os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
    elif change == "memory":
        source = weights(shape=(48, 48), seed=1)
    elif change == "mapping":
        for name in mapping:
            mapping = mapping.set_ops(name, [{"op": "flip", "axes": [0]}])
    elif change == "shard":
        for shard in out.parent.rglob("*.shard"):
            shard.write_bytes(bytes(shard.stat().st_size))
    else:
        options = {"crc": True} if change == "option" else {"key": bytes(16)}
    report = ci.convert(source, mapping, out, shard_size="13kB", **options)
    fresh = ci.convert(source, mapping, tmp_path / "fresh.ckpt")
    assert "Resumed" not in str(report)
    assert bits_of(values_of(report.path, key=options.get("key"))) == bits_of(values_of(fresh.path))
    assert sorted(out.parent.iterdir()) == sorted(report.files)


def test_a_failure_says_where_finished_shards_wait(tmp_path):
    arrays = {**weights(), "w3": np.full(4, 1e9, np.float32)}
    with pytest.raises(ci.CheckpointError, match=r"overflows.*wait in .*\.b\.ckpt\.partial"):
        ci.convert(arrays, None, tmp_path / "b.ckpt", dtype="float16", shard_size=1)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(**settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def with_hook(source, name, hook):
    """The same tensors, but a worker that reads this one calls the hook first."""

    here = os.getpid()

    def load():
        if os.getpid() != here:
            hook()
        return source[name].read()

    hooked = Tensor(name, source[name].shape, source[name].dtype, Computed(load))
    return Checkpoint({**source, name: hooked}.values(), framework=source.framework)


def test_a_cluster_gives_the_same_bytes_though_a_worker_is_killed(tmp_path, client):
    source, mark = stored(tmp_path / "a.pth", weights(12)), tmp_path / "killed"

    def die_once():
        if not mark.exists():
            mark.touch()
            os.kill(os.getpid(), 9)

    mapping, options = transposing(source, "bfloat16"), {"shard_size": "13kB"}
    alone = ci.convert(source, mapping, tmp_path / "alone" / "b.safetensors", **options)
    dying, out = with_hook(source, "w7", die_once), tmp_path / "spread" / "b.safetensors"
    spread = ci.convert(dying, mapping, out, client=client, **options)
    assert mark.exists()
    assert files_in(out.parent) == files_in(tmp_path / "alone")
    assert spread.losses == alone.losses


def test_a_scheduler_address_and_a_relative_path(tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    stored("a.ckpt", weights(), crc=True)
    report = ci.convert(
        "a.ckpt", None, "b.ckpt", shard_size="25kB", client=client.scheduler.address
    )
    assert bits_of(values_of(report.path)) == bits_of(weights())


def test_an_error_on_a_worker_comes_back(tmp_path, client):
    arrays = {**weights(), "w3": np.full(4, 1e9, np.float32)}
    with pytest.raises(ci.CheckpointError, match=r"w3: .* overflows float16"):
        ci.convert(arrays, None, tmp_path / "b.ckpt", dtype="float16", shard_size=1, client=client)
    assert not list(tmp_path.glob("b*"))


def test_cancel_on_a_cluster(tmp_path, client):
    mark = tmp_path / "started"

    class Started:
        is_set = mark.exists

    def start_slowly():
        mark.touch()
        time.sleep(0.5)

    slow, out = with_hook(ci.open(weights()), "w0", start_slowly), tmp_path / "out" / "b.ckpt"
    with pytest.raises(CancelledError):
        ci.convert(slow, None, out, client=client, cancel=Started)
    time.sleep(1)
    assert files_in(out.parent) == {}
