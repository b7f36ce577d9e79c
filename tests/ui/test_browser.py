"""The main flows by clicks and keys, in real JupyterLab and Notebook 7."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

import ckpt_inspect as ci
from ckpt_inspect.cli import starter_notebook
from tests.ui import pairs
from tests.ui.browser import find_chromium, jupyter

pytestmark = pytest.mark.skipif(not find_chromium(), reason="needs chromium on the PATH")
BENCH = "from tests.ui import pairs\nbench = pairs.bench()\nbench"
COUNTS = "bench.mapping.counts()"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyter(tmp_path_factory.mktemp("jupyter")) as running:
        yield running


def test_a_port_is_settled_exported_and_converted_by_clicks(lab):
    with lab.notebook(BENCH) as notebook:
        page, requests = notebook.page, []
        page.on("request", lambda request: requests.append(request.url))
        notebook.run_all()
        expect(notebook.rows).to_have_count(3)
        notebook.click("Convert")
        expect(notebook.notice).to_contain_text("6 targets still open")

        page.get_by_label("Search all sources").fill("pos")
        page.locator(".ci-pick", has_text="pos.weight").click()
        page.get_by_label("Resize").select_option(label="pad with zeros")
        expect(page.locator(".ci-verdict")).to_contain_text("[10, 8] fits")
        notebook.click("Apply")
        expect(notebook.rows).to_have_count(2)

        notebook.row("attn.o.weight").locator(".ci-fold").click()
        notebook.row("h.2.attn.o.weight").click()
        expect(page.locator(".ci-detail h3")).to_have_text("h.2.attn.o.weight")
        page.get_by_label("Transpose").select_option(label="transpose")
        notebook.click("Apply")
        notebook.notice.get_by_role("button", name="Apply to 3 siblings").click()
        expect(page.locator(".ci-preview li")).to_have_count(3)
        notebook.click("Change 3 targets")
        expect(notebook.rows).to_have_count(1)
        notebook.click("Keep")
        expect(page.locator(".ci-empty")).to_contain_text("Nothing needs you")

        page.get_by_label("Output file").fill("out.ckpt")
        notebook.click("Convert")
        expect(notebook.notice).to_contain_text("out.ckpt")
        written, source = ci.open(notebook.folder / "out.ckpt"), pairs.arrays()
        transposed = source["layers.0.attn.out.weight"].T
        assert np.array_equal(written["h.0.attn.o.weight"].read(), transposed)

        with page.expect_download() as download:
            notebook.click("Download")
        saved = download.value.path().read_text()
        assert saved == notebook.python("bench.mapping.dumps()")
        notebook.python("0", after="bench.keep('*')")
        expect(page.locator(".ci-chip[data-status=keep]")).to_contain_text("23")
        with page.expect_file_chooser() as chooser:
            page.locator(".widget-upload").click()
        chooser.value.set_files(download.value.path())
        expect(notebook.notice).to_contain_text("Imported")
        assert notebook.python("bench.mapping.dumps()") == saved
        assert all(url.startswith((lab.server.url, "blob:", "data:")) for url in requests)


@pytest.mark.parametrize("app", ["lab", "notebook"])
def test_a_port_is_settled_by_keys_alone(lab, app):
    with lab.notebook(BENCH, app=app) as notebook:
        page, keys = notebook.page, notebook.page.keyboard
        notebook.run_all()
        page.locator(".ci-table").focus()
        keys.press("k")
        keys.press("o")
        expect(page.locator(".ci-detail h3")).to_have_text("h.0.attn.o.weight")
        keys.type("transpose([1, 0, 2])")
        expect(page.locator(".ci-verdict")).to_contain_text("does not fit")
        keys.press("Control+a")
        keys.type("transpose([1, 0])")
        keys.press("Control+Enter")
        expect(notebook.rows).to_have_count(1)
        for key in ("k", "z", "z", "y", "m", "m", "a", "d", "d"):
            keys.press(key)
        keys.press("r")
        expect(page.get_by_label("Source pattern").first).to_be_focused()
        keys.type("layers.{i}.norm.weight")
        keys.press("Tab")
        keys.type("h.{i}.norm.gamma")
        expect(page.locator(".ci-preview li")).to_have_count(4)
        keys.press("Enter")
        expect(notebook.notice).to_contain_text("Renamed 4 targets")
        assert notebook.python(COUNTS)["confirmed"] == 8
        assert notebook.python("bench.mapping['places.table'].status") == "keep"
        assert notebook.python("bench.mapping['h.3.attn.o.weight'].ops[0].name") == "transpose"
        # Jupyter has its own use for m, a and d.
        expect(page.locator(".jp-Cell")).to_have_count(1)
        expect(page.locator(".jp-CodeCell")).to_have_count(1)


def test_a_slip_of_the_hand_edits_nothing_else_and_a_reloaded_page_stays_current(lab):
    with lab.notebook(BENCH) as notebook:
        page, keys = notebook.page, notebook.page.keyboard
        notebook.run_all()
        identity = notebook.python("id(bench)")
        page.get_by_role("button", name="Keep", exact=True).dblclick(delay=150)
        expect(page.locator(".ci-detail h3")).to_have_text("h.0.attn.o.weight")
        page.get_by_label("Scale").focus()
        keys.press("ArrowDown")
        keys.press("Escape")
        expect(page.get_by_label("Ops")).to_have_value("")
        page.get_by_label("Ops").fill("transpose([1, 0])")
        keys.press("Shift+Enter")
        expect(notebook.notice).to_contain_text("Set the ops of 4 targets")
        assert notebook.python("id(bench)") == identity
        assert (notebook.python(COUNTS)["keep"], notebook.python(COUNTS)["confirmed"]) == (1, 4)

        notebook.command("docmanager:save")
        page.reload()
        notebook.click("Overview")
        page.locator(".ci-block", has_text="h.2.norm").click()
        expect(page.locator(".ci-detail h3")).to_have_text("h.2.norm.gamma")
        page.set_viewport_size({"width": 760, "height": 500})
        page.locator(".ci-block", has_text="h.0.norm").click()
        expect(page.locator(".ci-detail h3")).to_have_text("h.0.norm.gamma")
        keys.press("k")
        expect(notebook.notice).to_contain_text("Kept h.0.norm.gamma")
        expect(notebook.notice).to_be_in_viewport(ratio=0.9)
        expect(page.locator(".ci-saved")).to_contain_text("2 keep")
        notebook.command("docmanager:save")
        assert "2 keep" in (notebook.folder / "port.ipynb").read_text()


def test_edits_survive_a_restart_and_a_saved_notebook_shows_a_summary(lab):
    with lab.notebook(BENCH) as notebook:
        page = notebook.page
        notebook.run_all()
        notebook.row("attn.o.weight").click()
        page.keyboard.press("c")
        summary = page.locator(".ci-saved")
        expect(summary).to_contain_text("4 confirmed")
        expect(summary).to_be_hidden()
        notebook.command("docmanager:save")
        assert "4 confirmed" in (notebook.folder / "port.ipynb").read_text()

        notebook.restart_kernel()
        page.reload()
        expect(summary).to_be_visible()
        expect(page.get_by_text("model not found")).to_be_hidden()
        notebook.run_all()
        expect(page.locator(".ci-restore")).to_contain_text("4 targets")
        assert notebook.python(COUNTS)["confirmed"] == 0
        notebook.click("Restore")
        expect(page.locator(".ci-restore")).to_have_count(0)
        assert notebook.python(COUNTS)["confirmed"] == 4


def test_the_starter_notebook_opens_its_example(lab):
    with lab.notebook(document=starter_notebook.notebook()) as notebook:
        page = notebook.page
        notebook.run_all()
        notebook.click("Try the example")
        notebook.row("positions.embedding_table").click()
        notebook.click("Keep")
        expect(notebook.notice).to_contain_text("Kept positions.embedding_table")
        assert notebook.python("bench.mapping['positions.embedding_table'].status") == "keep"
        page.get_by_role("tab", name="Source").click()
        notebook.row("wte.weight").click()
        expect(page.get_by_alt_text("Histogram and heat map of wte.weight")).to_be_visible()


def test_verify_points_at_the_diverging_row_and_one_click_repairs_it(lab):
    code = "from tests.ui import live\nbench = live.bench('mindspore')\nbench"
    with lab.notebook(code) as notebook:
        notebook.run_all()
        notebook.click("Verify")
        diverging = notebook.page.locator(".ci-row[aria-selected=true]", has_text="diverges")
        expect(diverging).to_contain_text("mix.weight")
        notebook.click("Repair 1 target")
        expect(notebook.notice).to_contain_text("Repaired mix.weight")
        assert notebook.python("bench.mapping['mix.weight'].ops") == ()
        notebook.click("Verify")
        expect(notebook.notice).to_contain_text("agrees")


def test_odd_names_stay_text_far_rows_scroll_in_and_themes_and_widths_are_followed(lab):
    odd = ["<img src=x onerror=alert(1)>.weight", "模型.层.权重", "long." * 60 + "end"]
    names = odd + [f"net.w{i}.weight" for i in range(2000)]
    tensors = [{"name": name, "shape": [n + 1], "dtype": "float32"} for n, name in enumerate(names)]
    code = "import ckpt_inspect as ci\nbench = ci.workbench('l.json', 'l.json')\nbench"
    with lab.notebook(code) as notebook:
        page, table = notebook.page, notebook.page.locator(".ci-table")
        (notebook.folder / "l.json").write_text(json.dumps({"tensors": tensors}))
        notebook.run_all()
        page.locator(".ci-chip[data-status=all]").click()
        for index, name in enumerate(odd):
            expect(page.locator(f"[data-row='{index}'] .ci-name").first).to_have_text(name)
        expect(notebook.bench.locator("img")).to_have_count(0)

        page.set_viewport_size({"width": 800, "height": 1100})
        expect(notebook.rows.first).to_have_css("height", "78px")
        assert notebook.bench.evaluate("e => e.scrollWidth <= e.clientWidth")

        table.evaluate("e => { e.scrollTop = 1500 * 78; }")
        page.locator("[data-row='1501']").click()
        page.keyboard.press("k")
        expect(notebook.notice).to_contain_text(f"Kept {names[1501]}")
        assert notebook.rows.count() < 30

        notebook.set_theme("Dark")
        expect(notebook.bench).to_have_css("background-color", "rgb(33, 33, 33)")
        notebook.set_theme("Light")
