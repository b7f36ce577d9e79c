import json
import os
import pickle
import subprocess
import sys
import textwrap
from email.utils import formatdate
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
from safetensors.numpy import save

import ckpt_inspect as ci
from ckpt_inspect.formats.remote import failures
from tests.formats import builders
from tests.formats.builders import WEIGHTS, assert_holds, ckpt_bytes, written
from tests.formats.server import Server

LARGE = {f"layer.{number:03}": np.full((50, 50), number, np.float32) for number in range(100)}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("CKPT_INSPECT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(failures, "WAITS", (0, 0))
    server = Server(written(tmp_path / "site" / "m.ckpt", ckpt_bytes()).parent)
    yield server
    server.stop()


@pytest.mark.parametrize("ranges", [True, False])
def test_downloads_once_and_again_when_the_file_changes(server, ranges):
    server.ranges, url = ranges, f"{server.url}/m.ckpt"
    for _ in range(2):
        assert_holds(ci.open(url), WEIGHTS)
    assert (server.whole_downloads, ci.open(url).label) == (1, url)
    newer = {name: array + 1 for name, array in WEIGHTS.items()}
    written(server.folder / "m.ckpt", ckpt_bytes(newer))
    assert_holds(ci.open(url), newer)


def test_without_a_version_nothing_is_assumed(server):
    server.versions = False
    first, second = ci.open(f"{server.url}/m.ckpt"), ci.open(f"{server.url}/m.ckpt")
    assert server.whole_downloads == 2
    assert_holds(first, WEIGHTS)
    assert_holds(second, WEIGHTS)


def test_the_cache_serves_when_the_server_is_down(server):
    ci.open(f"{server.url}/m.ckpt")
    server.status = 503
    with pytest.warns(UserWarning, match="cached copy"):
        assert_holds(ci.open(f"{server.url}/m.ckpt"), WEIGHTS)


@pytest.mark.parametrize(("lengths", "ranges"), [(True, False), (False, True), (False, False)])
def test_a_broken_download_is_not_used(server, lengths, ranges):
    server.lengths, server.ranges, server.versions = lengths, ranges, False
    server.stop_after = len(ckpt_bytes({"conv.weight": WEIGHTS["conv.weight"]}))  # would parse
    with pytest.raises(ci.CheckpointError, match=r"broke off|without a length"):
        ci.open(f"{server.url}/m.ckpt")
    server.lengths, server.stop_after = True, None
    assert_holds(ci.open(f"{server.url}/m.ckpt"), WEIGHTS)


def test_a_download_continues_where_it_broke_off(server):
    size = written(server.folder / "m.ckpt", ckpt_bytes(LARGE)).stat().st_size
    server.stop_after = size // 7
    assert_holds(ci.open(f"{server.url}/m.ckpt"), LARGE)
    assert server.sent == size + 4096


@pytest.mark.parametrize("changes", [False, True])
def test_a_later_call_continues_a_download_of_the_same_version(server, changes, tmp_path):
    size = written(server.folder / "m.ckpt", ckpt_bytes(LARGE)).stat().st_size
    server.stop_after, server.upcoming = size // 2, [0, 0, 503, 503]
    with pytest.raises(ci.CheckpointError, match="HTTP 503"):
        ci.open(f"{server.url}/m.ckpt")
    values = {name: array + changes for name, array in LARGE.items()}
    written(server.folder / "m.ckpt", ckpt_bytes(values))
    server.stop_after, server.sent = None, 0
    assert_holds(ci.open(f"{server.url}/m.ckpt"), values)
    assert server.sent - 4096 == (size if changes else size - size // 2)
    assert not list(tmp_path.glob("cache/*/unfinished*"))


def test_a_busy_server_is_asked_again_and_then_named(server):
    server.upcoming = [429, 503, 0, 502]
    assert_holds(ci.open(f"{server.url}/m.ckpt"), WEIGHTS)
    server.status = 429
    with pytest.raises(ci.CheckpointError, match=r"HTTP 429 \(Too Many Requests\)"):
        ci.open(f"{server.url}/other.ckpt")


@pytest.mark.parametrize("as_date", [False, True])
def test_the_wait_that_a_server_asks_for_is_kept(server, monkeypatch, as_date):
    monkeypatch.setattr(
        failures, "time", SimpleNamespace(time=lambda: 0, sleep=(waits := []).append)
    )
    server.upcoming, server.advice = [429], {"Retry-After": formatdate(20) if as_date else "20"}
    assert_holds(ci.open(f"{server.url}/m.ckpt"), WEIGHTS)
    assert waits == [20]


@pytest.mark.parametrize(
    "path", ["/a%2fb%7E+(1)=@.ckpt?sig=x%2By%3d&r=[0]|{a}", "/a/b~%2B%281%29%3D%40.ckpt?a=~%7e,/"]
)
def test_a_signed_address_is_sent_as_typed(server, path):
    written(server.folder / "a" / "b~+(1)=@.ckpt", ckpt_bytes())
    assert_holds(ci.open(server.url + path), WEIGHTS)
    assert set(server.asked) == {path}


def test_a_proxy_gets_its_login_after_a_redirect_too(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.replace("//", "//me:secret@"))
    server.upcoming = [302, 0, 302]
    assert_holds(ci.open("http://weights.invalid/m.ckpt"), WEIGHTS)
    assert server.asked == ["http://weights.invalid/m.ckpt", "http://moved.invalid/m.ckpt"] * 2
    assert all(server.proxy_logins)


def test_a_refused_neighbour_matters_only_if_it_is_needed(server):
    server.absent = 403
    builders.tf_bundle(server.folder / "tf" / "model.ckpt")
    assert_holds(ci.open(f"{server.url}/tf/model.ckpt"), WEIGHTS)
    written(server.folder / "m.index.json", json.dumps({"weight_map": {"w": "closed.ckpt"}}))
    with pytest.raises(ci.CheckpointError, match=r"closed\.ckpt answered with HTTP 403"):
        ci.open(f"{server.url}/m.index.json")


def test_a_tampered_cache_is_replaced(server):
    written(ci.open(f"{server.url}/m.ckpt").files[0], b"x")
    assert_holds(ci.open(f"{server.url}/m.ckpt"), WEIGHTS)


def test_several_processes_share_one_download(server):
    written(server.folder / "m.ckpt", ckpt_bytes(LARGE))
    script = "import sys, ckpt_inspect as ci; assert len(ci.open(sys.argv[1])) == 100"
    runs = [
        subprocess.Popen([sys.executable, "-c", script, f"{server.url}/m.ckpt"]) for _ in range(3)
    ]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert server.whole_downloads == 1


def test_safetensors_shards_are_proposed_from_their_headers(server):
    size = written(server.folder / "a b.safetensors", save(LARGE)).stat().st_size
    index = {"weight_map": dict.fromkeys(LARGE, "a b.safetensors")}
    written(server.folder / "m.index.json", json.dumps(index))
    checkpoint = ci.open(f"{server.url}/m.index.json")
    assert len(ci.propose(checkpoint, LARGE)) == len(LARGE)
    assert checkpoint["layer.007"].read().max() == 7
    assert server.sent < size / 10
    assert_holds(pickle.loads(pickle.dumps(checkpoint)), LARGE)
    server.sent = 0
    assert_holds(ci.open(f"{server.url}/a%20b.safetensors"), LARGE)
    assert server.sent <= 4096


@pytest.mark.parametrize("count", [1, 2500 * 100])
def test_a_remote_file_that_changed_after_opening(server, count):
    written(server.folder / "m", save({"w": np.zeros(2500 * 100)}))
    checkpoint = ci.open(f"{server.url}/m")
    written(server.folder / "m", save({"w": np.ones(2500 * 100)}))
    with pytest.raises(ci.CheckpointError, match="changed after it was opened"):
        checkpoint["w"].read_flat(2000, 2000 + min(count, 200_000))


def test_companions_come_along(server):
    builders.tf_bundle(server.folder / "tf" / "model.ckpt")
    assert_holds(ci.open(f"{server.url}/tf/model.ckpt"), WEIGHTS)


@pytest.mark.parametrize(("status", "cause"), [(404, "no file"), (403, "HTTP 403"), (500, "later")])
def test_failures_do_not_show_the_secret_of_a_link(server, status, cause):
    server.status = status
    with pytest.raises(ci.CheckpointError, match=cause) as caught:
        ci.open(server.url.replace("//", "//me:secret@") + "/m.ckpt?token=secret")
    assert "secret" not in str(caught.value)


def test_a_login_is_not_passed_on_to_another_host(server):
    front = Server(server.folder)
    front.redirect = server.url
    try:
        assert_holds(ci.open(front.url.replace("//", "//me:secret@") + "/m.ckpt"), WEIGHTS)
    finally:
        front.stop()
    assert all(front.logins)
    assert not any(server.logins)


def run_with_hub(server, home, script, **more):
    """In a process of its own, since the client reads its address when it is imported."""
    hub = {"HF_ENDPOINT": server.url, "HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
    script = f"import huggingface_hub, pytest, ckpt_inspect as ci\n{textwrap.dedent(script)}"
    subprocess.run([sys.executable, "-c", script], env=os.environ | hub | more, check=True)


def test_the_hub_from_headers_then_from_the_cache(server, tmp_path):
    written(server.folder / "model.safetensors", save(LARGE))
    script = """
        from pathlib import Path
        checkpoint = ci.open("hf://org/name", progress=False)
        assert checkpoint["layer.007"].read().max() == 7
        assert not list(Path(huggingface_hub.constants.HF_HUB_CACHE).rglob("*.safetensors"))
        assert sum(tensor.read().max() for tensor in checkpoint.values()) == 4950
        huggingface_hub.constants.HF_HUB_OFFLINE = True
        assert ci.open("hf://org/name")["layer.007"].read().max() == 7
    """
    run_with_hub(server, tmp_path, script)


def test_a_hub_that_stays_busy_is_not_said_to_lack_the_model(server, tmp_path):
    server.status = 429
    script = """
        from ckpt_inspect.formats.remote import failures
        failures.WAITS = (0,)
        with pytest.raises(ci.CheckpointError, match="HTTP 429.*Try again later"):
            ci.open("hf://org/name")
    """
    run_with_hub(server, tmp_path, script)


def test_a_hub_that_is_busy_and_then_out_of_reach(server, tmp_path):
    written(server.folder / "config.json", "{}")
    written(server.folder / "uncached.ckpt", ckpt_bytes())
    server.upcoming = [429, 503]
    online = """
        assert len(ci.open("hf://org/name/m.ckpt", progress=False))
        huggingface_hub.snapshot_download("org/name", allow_patterns="config.json")
    """
    offline = """
        assert ci.open("hf://org/name/m.ckpt").label == "hf://org/name/m.ckpt"
        with pytest.raises(ci.CheckpointError, match="Only the cached files were seen"):
            ci.open("hf://org/name/uncached.ckpt")
        out = huggingface_hub.constants.HF_HOME + "/out/m.pth"
        report = ci.convert("hf://org/name/m.ckpt", None, out, side_files=True)
        assert "may be missing" in str(report)
    """
    run_with_hub(server, tmp_path, online)
    run_with_hub(server, tmp_path, offline, HF_HUB_OFFLINE="1")


def test_side_files_are_downloaded(server, tmp_path):
    for name in ("config.json", "vocab.txt", "README.md"):
        written(server.folder / name, "{}")
    server.closed = {written(server.folder / "merges.txt", "a b").name}
    report = ci.convert(f"{server.url}/m.ckpt", None, tmp_path / "web" / "m.pth", side_files=True)
    assert "refused them: merges.txt." in str(report)
    script = f"""
        report = ci.convert("hf://org/name", None, "{tmp_path}/from-hub/m.pth", side_files=True)
        assert "refused them: merges.txt." in str(report)
    """
    run_with_hub(server, tmp_path, script)
    for folder in ("web", "from-hub"):
        names = {path.name for path in (tmp_path / folder).iterdir()}
        assert names == {"m.pth", "config.json", "vocab.txt"}


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("CKPT_INSPECT_CACHE", str(tmp_path / "cache"))
    store = fsspec.filesystem("memory")
    store.pipe("/bucket/run/model.safetensors", save(LARGE))
    store.pipe("/bucket/run/config.json", b'{"hidden_size": 50}')
    store.pipe("/bucket/m.ckpt", ckpt_bytes())
    yield store
    store.rm("/bucket", recursive=True)


@pytest.mark.parametrize("path", ["run", "run/", "run/model", "run/model.safetensors"])
def test_a_store_is_listed_and_read_by_range(store, path, tmp_path):
    checkpoint = ci.open(f"memory://bucket/{path}")
    assert checkpoint.label == f"memory://bucket/{path}".rstrip("/")
    assert checkpoint["layer.007"].read().max() == 7
    assert not (tmp_path / "cache").exists()
    assert checkpoint.description.config == {"hidden_size": 50}
    assert_holds(pickle.loads(pickle.dumps(checkpoint)), LARGE)


def test_a_file_in_a_store_that_changes_or_is_missing(store):
    assert_holds(ci.open("memory://bucket"), WEIGHTS)
    checkpoint = ci.open("memory://bucket/run")
    store.pipe("/bucket/run/model.safetensors", save({n: a + 1 for n, a in LARGE.items()}))
    with pytest.raises(ci.CheckpointError, match="changed after it was opened"):
        checkpoint["layer.007"].read()
    with pytest.raises(ci.CheckpointError, match=r"Did you mean 'm\.ckpt'"):
        ci.open("memory://bucket/n.ckpt")


def test_the_cache_keeps_the_owners_of_a_store_apart(store, monkeypatch):
    def down(*_):
        raise ConnectionError

    store.pipe("/bucket/others.ckpt", ckpt_bytes(LARGE))
    paths = {"mine": "/bucket/m.ckpt", "theirs": "/bucket/others.ckpt"}
    for owner, path in paths.items():
        store.cp_file(path, f"/{owner}@host/m.ckpt")
        ci.open(f"memory://{owner}@host/m.ckpt")
        store.rm(f"/{owner}@host", recursive=True)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="cached copy"):
        patch.setattr(type(store), "info", down)
        assert_holds(ci.open("memory://mine@host/m.ckpt"), WEIGHTS)


def test_a_missing_driver_is_named(monkeypatch):
    def absent(scheme):
        raise ImportError

    with pytest.raises(ci.CheckpointError, match="htps:// addresses cannot be opened"):
        ci.open("htps://host/m.ckpt")
    monkeypatch.setattr(fsspec, "get_filesystem_class", absent)
    with pytest.raises(ci.CheckpointError, match=r"ckpt-inspect\[s3\]"):
        ci.open("s3://bucket/m.ckpt")
