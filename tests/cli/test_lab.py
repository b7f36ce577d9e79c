import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

from tests.builders import noise, saved


def test_a_missing_file_is_refused_before_anything_starts(cli):
    status, _, err = cli("lab absent.pth other.ckpt")
    assert (status, "absent.pth" in err, list(Path().iterdir())) == (1, True, [])


def test_jupyterlab_serves_a_notebook_on_the_pair_and_spares_an_older_one(tmp_path):
    pytest.importorskip("jupyterlab")
    source, target = (saved(tmp_path / name, {"w": noise(2)}) for name in ("a.pth", "b.ckpt"))
    (tmp_path / "ckpt-inspect.ipynb").write_text("mine")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    folders = {f"JUPYTER_{n}_DIR": str(tmp_path / n) for n in ("CONFIG", "DATA", "RUNTIME")}
    token = os.urandom(16).hex()
    command = [sys.executable, "-m", "ckpt_inspect", "lab", "a.pth", "b.ckpt", "--no-browser"]
    command += ["--port", str(port), "--ip", "127.0.0.1", "--ServerApp.port_retries=0"]
    command += ["--LabApp.extension_manager=readonly"]
    environment = os.environ | folders | {"JUPYTER_TOKEN": token}
    address = f"http://127.0.0.1:{port}/api/contents/ckpt-inspect-2.ipynb?token={token}"
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            notebook = _fetched(address, server)["content"]
        finally:
            server.terminate()
    code = "".join(cell["source"] for cell in notebook["cells"])
    assert all(text in code for text in ("ci.workbench", source.name, target.name))
    assert (tmp_path / "ckpt-inspect.ipynb").read_text() == "mine"


def _fetched(address, server):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        try:
            with direct.open(address, timeout=30) as reply:
                return json.load(reply)
        except OSError:
            time.sleep(0.2)
    pytest.fail("JupyterLab did not answer")
