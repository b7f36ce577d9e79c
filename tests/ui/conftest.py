import logging

import pytest

from tests.ui import pairs
from tests.ui.screen import Screen


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch, caplog):
    """Journals and outputs land in the test's folder, and no action may fail with a bug."""
    monkeypatch.chdir(tmp_path)
    yield
    assert not [r.exc_text for r in caplog.get_records("call") if r.levelno >= logging.ERROR]


@pytest.fixture
def bench():
    return pairs.bench()


@pytest.fixture
def screen(bench):
    return Screen(bench)
