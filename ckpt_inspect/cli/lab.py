"""Start JupyterLab on a notebook that opens the workbench."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from argparse import Namespace
from itertools import count
from pathlib import Path
from typing import Any

from ..atomic import write_text
from ..errors import CheckpointError, require
from ..overwriting import NOTEBOOK
from .inputs import reading_options
from .starter_notebook import notebook


def lab(options: Namespace) -> int:
    require("jupyterlab", "lab", "ckpt-inspect lab")
    source, target = (name and _located(name) for name in (options.source, options.target))
    reading = reading_options(options)
    if reading and not source:
        raise CheckpointError(f"--{next(iter(reading))} needs a SOURCE.")
    reading |= {name: _located(given) for name, given in reading.items() if given is not True}
    path = _saved(notebook(source, target, **reading))
    command = [sys.executable, "-m", "jupyterlab", str(path), *options.jupyter]
    command += [f"--{name}={value}" for name in ("port", "ip") if (value := vars(options)[name])]
    if hasattr(os, "geteuid") and os.geteuid() == 0 and "--allow-root" not in command:
        command.append("--allow-root")  # as in a container
    print(f"Opening {path.name} in JupyterLab. Run its cells to start.", flush=True)
    if os.name == "posix":  # so that signals reach the server itself
        os.execv(sys.executable, command)
    return subprocess.call(command)


def _located(name: str) -> str:
    """The absolute path or URL. A missing file is refused before JupyterLab starts."""
    if "://" in name:
        return name
    path = Path(name).expanduser().absolute()
    siblings = path.parent.iterdir() if path.parent.is_dir() else ()
    if not path.exists() and not any(p.name.startswith(f"{path.name}.") for p in siblings):
        raise CheckpointError(f"There is no file or folder {name}. Check the path.")
    return str(path)


def _saved(document: dict[str, Any]) -> Path:
    """Reuse a notebook that has the same code cells, or else save under a free name."""
    paths = (Path(f"ckpt-inspect{f'-{n}' * (n > 1)}.ipynb").absolute() for n in count(1))
    path = next(path for path in paths if not path.exists() or _holds(path, document))
    return (
        path if path.exists() else write_text(path, json.dumps(document, indent=1) + "\n", NOTEBOOK)
    )


def _holds(path: Path, document: dict[str, Any]) -> bool:
    try:
        return _code(document) <= _code(json.loads(path.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _code(document: dict[str, Any]) -> set[str]:
    return {"".join(cell["source"]) for cell in document["cells"] if cell["cell_type"] == "code"}
