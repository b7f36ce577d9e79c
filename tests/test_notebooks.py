"""The example notebooks run on real pretrained weights, and show what their text says."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
# For a piece of a cell's code, a pattern that its output must match.
EXPECTED = {
    "01_resnet18.ipynb": {
        "ci.workbench": r"1 unmapped",
        "ci.convert": r"102 written \(2 kept\), 0 left out",
        "load_param_into_net": r"0 parameters missing, 0 unexpected",
        "ci.verify": r"^The port agrees.*\nTested: the weights of .*resnet18.ckpt",
    },
    "02_quantised.ipynb": {
        "ci.workbench": r"2 unmapped",
        "ci.convert": r"(?s)104 written \(2 kept\), 0 left out.*config\.json",
        "ci.diff": r"^39 changed, 65 same. The largest relative difference is 17\.0%",
    },
    "03_repair.ipynb": {
        "inputs, broken)": r"(?s)^The port diverges at blocks.0.attention.query.*passes with it",
        "net, inputs, repaired)": r"^The port agrees",
        "careless, inputs, repaired)": r"epsilon=1e-05",
        "ci.compare_traces": r"^The port diverges at blocks.0.attention_norm",
    },
    "04_nameless.ipynb": {
        "ci.propose": r"\d+ review",
        "ci.port": r"^The port agrees.*\nWrote .* 101 of 101 entries confirmed",
        "guessed": r"dense_0.weight +stack.1.linears.0.weight +stack.1.linears.1.weight +confirmed",
    },
}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all, since importing the frameworks takes longer than most of the notebooks."""
    home = tmp_path_factory.mktemp("notebooks")
    shutil.copytree(FOLDER / "networks", home / "networks")
    manager = KernelManager()
    manager.start_kernel(cwd=home)
    yield manager
    manager.shutdown_kernel()
    shutil.rmtree(home)


def shown(cell):
    """Without what goes to stderr, which is progress bars and the frameworks' logs."""
    outputs = (one for one in cell.outputs if one.get("name") != "stderr")
    texts = (one.get("text") or one.data.get("text/plain", one.data) for one in outputs)
    return "\n".join(map(str, texts))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_notebook_runs_and_its_quick_cells_can_be_run_again(name, kernel):
    cells = [c for c in nbformat.read(FOLDER / name, as_version=4).cells if c.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "commit it without outputs"
    sources = ["%reset -f\n!rm -rf output\nimport pandas; pandas.options.display.width = 200"]
    for cell in cells:
        is_slow = re.search(r"ci\.(verify|port|record)\(|GPT2\(|Model\(", cell.source)
        sources += [cell.source] * (1 if is_slow else 2)
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    client = NotebookClient(notebook, km=kernel, timeout=900)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    if name == "03_repair.ipynb":
        page = str(
            next(cell.outputs for cell in notebook.cells if "inputs, broken)" in cell.source)
        )
        assert "names the cause, blocks.0.attention.query" in page
        assert "first shows: the input of blocks.0.attention.output" in page
    for code, pattern in EXPECTED[name].items():
        outputs = [shown(cell) for cell in notebook.cells if code in cell.source]
        assert outputs and all(re.search(pattern, text, re.MULTILINE) for text in outputs), outputs
