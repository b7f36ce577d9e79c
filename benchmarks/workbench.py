"""Time the workbench in JupyterLab and Chromium: python -m benchmarks.workbench

Each time runs from a Python call or a key press to the frame after the one that shows its result.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from tests.ui.browser import jupyter

SETUP = """
import time
import ckpt_inspect as ci
from benchmarks.workbench import pair
from ckpt_inspect.ui.state import proposer

source, target = pair({tensors}, repeated={repeated})
propose = proposer.propose

def timed(*arguments, **options):
    global proposed_at, proposal_seconds
    start = time.time()
    mapping = propose(*arguments, **options)
    if options["start"] is None:
        proposed_at, proposal_seconds = time.time(), time.time() - start
    return mapping

proposer.propose = timed
bench = ci.workbench(source, target)
bench
"""
WATCH = """() => {
  window.until = (done) => new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error(`It never happened: ${done}`)), 90000);
    const look = () => requestAnimationFrame(() => (done() ? setTimeout(resolve) : look()));
    look();
  });
  window.painted = until(() => document.querySelector(".ci-row[data-row]")).then(Date.now);
}"""
PRESS = """async ([key, selector]) => {
  const text = () => document.querySelector(selector)?.textContent;
  const [before, start] = [text(), performance.now()];
  const table = document.querySelector(".ci-table");
  table.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  await until(() => text() !== before);
  return performance.now() - start;
}"""
SCROLL = """async () => {
  const table = document.querySelector(".ci-table");
  const gaps = [];
  let [last, blank] = [await new Promise(requestAnimationFrame), 0];
  for (let frame = 0; frame < 240; frame++) {
    table.scrollTop += 60;
    const now = await new Promise(requestAnimationFrame);
    gaps.push(now - last);
    last = now;
    const box = table.getBoundingClientRect();
    blank += [...table.querySelectorAll(".ci-waiting")].some(
      (row) => row.getBoundingClientRect().top < box.bottom);
  }
  return [gaps, blank];
}"""
EDITS = 7


def pair(tensors, *, repeated):
    """Listings of a model of repeated blocks, or of one whose every tensor needs its own row."""
    from ckpt_inspect.checkpoint import Checkpoint
    from ckpt_inspect.tensor import Tensor

    def side(framework, prefix, leaves):
        found = []
        for index in range(tensors // 2):
            block, layer = divmod(index, 10) if repeated else (0, index)
            name = f"{prefix}.{block}.unit{layer}"
            for leaf in leaves:
                found.append(Tensor(f"{name}.{leaf}", (8 + layer,), "float32"))
        return Checkpoint(found, label=prefix, framework=framework)

    source = side("torch", "layers", ("weight", "bias"))
    return source, side("mindspore", "blocks", ("gamma", "beta"))


def measure(lab, tensors, repeated):
    with lab.notebook(SETUP.format(tensors=tensors, repeated=repeated)) as notebook:
        page = notebook.page
        notebook.wait_for_kernel()
        page.evaluate(WATCH)
        notebook.run_all()
        painted = page.evaluate("painted")
        proposed_at, proposal_seconds = notebook.python("(proposed_at, proposal_seconds)")
        page.locator(".ci-chip[data-status=all]").click()
        page.locator(".ci-chip[data-status=all][aria-pressed=true]").wait_for()
        busy = edits(notebook)
        notebook.python("0", after="bench._pane.proposer.delay = 600")
        idle = edits(notebook)
        if repeated:
            page.evaluate(PRESS, ["ArrowRight", ".ci-body"])
            page.evaluate(PRESS, ["ArrowDown", ".ci-detail"])
        moves = [page.evaluate(PRESS, ["ArrowDown", ".ci-detail h3"]) for _ in range(EDITS)]
        gaps, blank = page.evaluate(SCROLL)
    return {
        "proposal (not counted)": f"{proposal_seconds:.1f} s",
        "proposal to first paint": f"{painted / 1000 - proposed_at:.2f} s",
        "confirm a row, median and worst": spread(idle),
        "the same while the rest is proposed again": spread(busy),
        "select the next row, median and worst": spread(moves),
        "scrolling, frame time, median and worst": spread(gaps),
        "scrolling, frames with a row missing": f"{blank} of {len(gaps)}",
    }


def edits(notebook):
    """At a person's pace, which leaves time for a proposal to begin."""
    times = []
    for _ in range(EDITS):
        notebook.page.evaluate(PRESS, ["ArrowDown", ".ci-detail h3"])
        notebook.page.wait_for_timeout(500)
        times.append(notebook.page.evaluate(PRESS, ["c", ".ci-cursor .ci-badge"]))
    notebook.python("len(bench.mapping)")
    return times


def spread(milliseconds):
    return f"{statistics.median(milliseconds):.0f} ms, {max(milliseconds):.0f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=int, default=20_000)
    tensors = parser.parse_args().tensors
    with tempfile.TemporaryDirectory() as home, jupyter(Path(home)) as lab:
        folding, flat = (measure(lab, tensors, repeated) for repeated in (True, False))
    print(f"| {tensors:,} tensors | in {tensors // 20:,} repeated blocks | each in its own row |")
    print("|---|---|---|")
    for name, value in folding.items():
        print(f"| {name} | {value} | {flat[name]} |")


if __name__ == "__main__":
    main()
