from typing import NamedTuple

import pytest

from ckpt_inspect.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder."""

    def run(line, *more):
        try:
            status = main([*line.split(), *more])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CKPT_INSPECT_KEY", raising=False)
    monkeypatch.setenv("CKPT_INSPECT_DEBUG", "1")
    return run
