import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save

import ckpt_inspect as ci
from tests.formats import builders
from tests.formats.builders import WEIGHTS, assert_holds, ckpt_bytes, written
from tests.formats.server import Server

LARGE = {f"layer.{number:03}": np.full((50, 50), number, np.float32) for number in range(100)}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("CKPT_INSPECT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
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
def test_a_broken_download_is_not_kept(server, lengths, ranges, tmp_path):
    server.lengths, server.ranges = lengths, ranges
    server.stop_after = len(ckpt_bytes({"conv.weight": WEIGHTS["conv.weight"]}))  # would parse
    with pytest.raises(ci.CheckpointError, match=r"broke off|without a length"):
        ci.open(f"{server.url}/m.ckpt")
    assert {path.name for path in (tmp_path / "cache").glob("*/*")} <= {"lock"}
    server.lengths, server.stop_after = True, None
    assert_holds(ci.open(f"{server.url}/m.ckpt"), WEIGHTS)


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


def test_the_hub_from_headers_then_from_the_cache(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    checkpoint = ci.open("hf://timm/resnet18.a1_in1k", progress=False)
    bias = checkpoint["fc.bias"].read()
    assert (len(checkpoint), checkpoint.framework) == (122, "torch")
    assert not list(tmp_path.iterdir())
    builders.values(checkpoint)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_equal(ci.open("hf://timm/resnet18.a1_in1k")["fc.bias"].read(), bias)
