"""The example notebooks run top to bottom, on real pretrained weights. They assert their claims."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
EXPECTED = {
    "01_resnet18.ipynb": "The outputs agree within",
    "02_distilgpt2.ipynb": "The president of the United States",
    "03_repair.ipynb": "and the port passes with it",
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_notebook_runs(name, tmp_path, monkeypatch):
    notebook = nbformat.read(FOLDER / name, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "commit it without outputs"
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": FOLDER}}).execute()
    assert EXPECTED[name] in str([cell.get("outputs") for cell in notebook.cells])
