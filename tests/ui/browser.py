"""A Jupyter server of our own and a headless Chromium on it, for tests and benchmarks."""

import ast
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import nbformat
from jupyter_client import BlockingKernelClient
from playwright.sync_api import expect, sync_playwright

REPOSITORY = Path(__file__).parents[2]
PATIENCE = 90  # seconds; a kernel can be slow to start on a busy machine
CHROMIUM_ARGUMENTS = [
    "--no-sandbox",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
FOLDERS = (
    *("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"),
    *("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"),
)
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)


class Server:
    """Serves JupyterLab under /lab and Notebook 7 under /notebooks."""

    def __init__(self, home):
        self.home, self.root, self.token = home, home / "notebooks", secrets.token_hex(16)
        self.root.mkdir(parents=True)
        for name, values in SETTINGS.items():
            path = home / f"JUPYTERLAB_SETTINGS_DIR/@jupyterlab/{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True)
            path.write_text(json.dumps(values))
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        command = [
            *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
            *(f"--port={port}", "--ServerApp.port_retries=0", f"--ServerApp.root_dir={self.root}"),
            *("--expose-app-in-browser", "--JupyterNotebookApp.expose_app_in_browser=True"),
            "--LabApp.extension_manager=readonly",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        environment = os.environ | {name: str(home / name) for name in FOLDERS}
        environment |= {"JUPYTER_TOKEN": self.token, "PYTHONPATH": str(REPOSITORY)}
        with (home / "server.log").open("w") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def request(self, path, method="GET"):
        headers = {"Authorization": f"token {self.token}"}
        request = urllib.request.Request(self.url + path, headers=headers, method=method)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=PATIENCE) as response:
            return json.loads(response.read() or "null")

    def wait(self):
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return self.request("/api/status")
            except OSError:
                time.sleep(0.2)
        raise RuntimeError(f"Jupyter did not start:\n{(self.home / 'server.log').read_text()}")

    def stop(self):
        self.process.terminate()  # the server stops its kernels first
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class Notebook:
    """An open notebook: the page, and a side door to its kernel."""

    def __init__(self, server, page, folder):
        self.server, self.page, self.folder = server, page, folder
        self.bench = page.locator(".ci-workbench")
        self.rows = page.locator(".ci-row[data-row]")
        self.notice = page.locator(".ci-board > .ci-notice:last-child")

    def command(self, name, **arguments):
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(script, [name, arguments])

    def wait_for_kernel(self):
        self.page.wait_for_function(f"{KERNEL}?.status === 'idle'")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def run_all(self):
        self.wait_for_kernel()
        self.command("notebook:run-all-cells")
        tracebacks = self.page.locator("[data-mime-type='application/vnd.jupyter.stderr']")
        assert not [text for text in tracebacks.all_inner_texts() if "Traceback" in text]

    def restart_kernel(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")

    def python(self, expression, after=""):
        """Runs `after` in the kernel, then returns the expression's value, a literal."""
        kernel = self.page.evaluate(f"{KERNEL}.id")
        client = BlockingKernelClient()
        client.load_connection_file(self.server.home / f"JUPYTER_RUNTIME_DIR/kernel-{kernel}.json")
        client.start_channels(iopub=False, stdin=False, hb=False, control=False)
        try:
            asked = {"value": f"repr({expression})"}
            reply = client.execute(after, user_expressions=asked, reply=True, timeout=PATIENCE)
        finally:
            client.stop_channels()
        assert reply["content"]["status"] == "ok", reply["content"]
        value = reply["content"]["user_expressions"]["value"]
        assert value["status"] == "ok", value
        return ast.literal_eval(ast.literal_eval(value["data"]["text/plain"]))

    def click(self, label):
        self.page.get_by_role("button", name=label, exact=True).click()

    def row(self, text):
        return self.rows.filter(has=self.page.locator(".ci-main", has_text=text)).first

    def set_theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        light = str(name == "Light").lower()
        self.page.locator(f"body[data-jp-theme-light='{light}']").wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")


class Jupyter:
    def __init__(self, server, context):
        self.server, self.context = server, context

    @contextmanager
    def notebook(self, *cells, document=None, app="lab"):
        """Opens a notebook in a new folder. Errors in our scripts fail the block."""
        folder = self.server.root / secrets.token_hex(4)
        folder.mkdir()
        kernel = {"name": "python3", "display_name": "Python 3"}
        document = document or nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell(cell) for cell in cells],
            metadata={"kernelspec": kernel},
        )
        (folder / "port.ipynb").write_text(json.dumps(document))
        page, errors = self.context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error.stack or ""))
        route = f"lab/workspaces/{folder.name}/tree" if app == "lab" else "notebooks"
        page.goto(f"{self.server.url}/{route}/{folder.name}/port.ipynb?token={self.server.token}")
        try:
            yield Notebook(self.server, page, folder)
            assert not [stack for stack in errors if "blob:" in stack]
        finally:
            page.close()
            for session in self.server.request("/api/sessions"):
                self.server.request(f"/api/sessions/{session['id']}", "DELETE")


@contextmanager
def jupyter(home, **context_options):
    server = Server(home)
    expect.set_options(timeout=30_000)
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=find_chromium(), args=CHROMIUM_ARGUMENTS
            )
            options = {"viewport": {"width": 1400, "height": 1100}} | context_options
            context = browser.new_context(**options)
            context.set_default_timeout(PATIENCE * 1000)
            server.wait()
            yield Jupyter(server, context)
            browser.close()
    finally:
        server.stop()
