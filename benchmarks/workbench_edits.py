"""What an edit costs the kernel on a very large pair: python -m benchmarks.workbench_edits

A time is the CPU time from the browser's message until the answer is ready to send, with the
autosave. The memory is what the history holds more after each edit.
"""

import argparse
import gc
import itertools
import statistics
import sys
import tempfile
import time
import types
from functools import partial

import ckpt_inspect as ci
from ckpt_inspect.tensor import Tensor
from tests.ui.screen import Screen

EXPERTS, REPEATS = 500, 5
SHAPES = ((256, 512), (512, 256), (256, 512))


def pair(tensors, quantised):
    """Listings of a mixture of experts. The source has one more block, as DeepSeek-V3 has."""
    blocks = tensors // EXPERTS // len(SHAPES) // (2 if quantised else 1)

    def weights(pattern, parts, blocks):
        for block, expert in itertools.product(range(blocks), range(EXPERTS)):
            for part, shape in zip(parts, SHAPES, strict=True):
                yield Tensor(pattern.format(block, expert, part), shape, "float32")

    def in_float8(tensor):
        yield Tensor(tensor.name, tensor.shape, "float8_e4m3fn")
        yield Tensor(f"{tensor.name}_scale_inv", tuple(n // 128 for n in tensor.shape), "float32")

    projections = "gate_proj", "down_proj", "up_proj"
    source = weights("model.layers.{}.mlp.experts.{}.{}.weight", projections, blocks + 1)
    source = itertools.chain.from_iterable(map(in_float8, source)) if quantised else source
    target = weights("layers.{}.ffn.experts.{}.{}.weight", ("w1", "w2", "w3"), blocks)
    return ci.Checkpoint(source, framework="torch"), ci.Checkpoint(target, framework="mindspore")


def held_by(root, *, without):
    """The bytes of all that can be reached from `root`, except through code or `without`."""
    seen, waiting, total = {id(root), id(without)}, [root], 0
    while waiting:
        total += sys.getsizeof(thing := waiting.pop())
        for other in gc.get_referents(thing):
            is_code = isinstance(other, type | types.ModuleType | types.FunctionType)
            if not is_code and id(other) not in seen:
                seen.add(id(other))
                waiting.append(other)
    return total


def edits(screen):
    """For each kind of edit, a function that prepares one and returns the call to time."""
    bench = screen.bench

    def row(action, expert, prepare=lambda number: None):
        def prepared(number):
            bench.select(f"layers.{number}.ffn.experts.{expert}.w1.weight")
            prepare(number)
            return partial(screen.do, action)

        return prepared

    def other_source(number):
        screen.do("find_source", query=f"model.layers.{number}.mlp.experts.3.up_proj.weight")
        screen.do("add_source", index=0)

    def from_python(method, *arguments):
        return lambda number: partial(
            method, f"layers.{number}.ffn.experts.4.w2.weight", *arguments
        )

    def undo(number):
        row("keep", 5)(number)()
        return partial(screen.do, "undo")

    return {
        "confirm": row("confirm", 0),
        "keep": row("keep", 1),
        "change the ops": row("apply", 2, lambda _: screen.do("type_ops", text="flip(axes=[0])")),
        "change the source": row("apply", 3, other_source),
        "`bench.set_ops`": from_python(bench.set_ops, {"op": "flip", "axes": [0]}),
        "keep, then undo (timed)": undo,
    }


def cpu_seconds(call):
    start = time.thread_time()
    call()
    return time.thread_time() - start


def measure(source, target, folder):
    screen = Screen(bench := ci.workbench(source, target, autosave=folder))
    session, pane = bench._session, bench._pane
    # Their threads would do the same work, at moments that we cannot choose.
    pane.proposer.delay = pane._ranker.delay = bench._summariser.delay = 1e6
    history = partial(held_by, session._history, without=session.proposer)
    print(f"| {len(source):,} source tensors | median | worst | memory |\n|---|---|---|---|")

    def report(name, calls):
        before, times = history(), [1000 * cpu_seconds(call) for call in calls]
        assert screen.board.notice["kind"] != "error", screen.notice
        each = max(history() - before, 0) / len(times) / 1e6
        figures = f"{statistics.median(times):,.0f} ms | {max(times):,.0f} ms | {each:.1f} MB"
        print(f"| {name} | {figures} |", flush=True)

    for name, prepare in edits(screen).items():
        report(name, map(prepare, range(REPEATS)))
    report("propose the rest again, in the background", [session.settle])
    pane.go_to("layers.0.ffn.experts.0.w3.weight")
    report(f"confirm a row of {len(pane.selected_names):,}", [partial(screen.do, "confirm")])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=int, default=90_000)
    parser.add_argument("--quantised", action="store_true", help="half of them are scales")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(*pair(arguments.tensors, arguments.quantised), folder)


if __name__ == "__main__":
    main()
