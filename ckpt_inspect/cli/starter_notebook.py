"""The notebook that `ckpt-inspect lab` opens. notebooks/start.ipynb is `notebook()`, saved."""

from __future__ import annotations

import os
from typing import Any

_INTRODUCTION = """\
# Port a checkpoint

Run the cell below with Shift+Enter. {first_step}

1. The table opens on the rows that need you. Select one to see why.
2. **Confirm** it, take another source, or **Keep** a target that has none. Press `?` for the keys.
3. **Export** the mapping, and **Convert**."""
_CHOOSE = "Choose a source and a target, or try the example, which needs no download."
_AFTERWARDS = """\
The widget and Python stay in step, and edits are saved as you make them. In a new cell:

```python
bench.mapping.to_frame()
bench.keep("classifier.*")
bench.convert("converted.ckpt")
```"""


def notebook(
    source: str | os.PathLike[str] | None = None,
    target: str | os.PathLike[str] | None = None,
    **reading: object,
) -> dict[str, Any]:
    """The notebook as nbformat JSON: on these files, or on a chooser of files.

    `reading` are the keywords of `ci.open` for the source.
    """
    sides = [repr(os.fspath(path)) for path in (source, target) if path is not None]
    if reading:
        keywords = ", ".join(f"{name}={value!r}" for name, value in reading.items())
        sides[0] = f"ci.open({sides[0]}, {keywords})"
    arguments = ", ".join(sides)
    introduction = _INTRODUCTION.format(first_step="It opens your files." if arguments else _CHOOSE)
    code = f"import ckpt_inspect as ci\n\nbench = ci.workbench({arguments})\nbench"
    cells = [
        _cell("introduction", "markdown", introduction),
        _cell("workbench", "code", code) | {"execution_count": None, "outputs": []},
        _cell("afterwards", "markdown", _AFTERWARDS),
    ]
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    return {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}


def _cell(name: str, kind: str, text: str) -> dict[str, Any]:
    return {"cell_type": kind, "id": name, "metadata": {}, "source": text.splitlines(keepends=True)}
