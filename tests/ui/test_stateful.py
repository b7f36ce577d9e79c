"""After any run of edits, the rows shown, the mapping, the autosave and the summary agree."""

import re
import shutil
import tempfile
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import ckpt_inspect as ci
from ckpt_inspect.ops import describe, parse_ops
from ckpt_inspect.ui.state.journal import Journal
from tests.builders import TRANSPOSE, noise
from tests.ui.screen import Screen

SOURCE = {
    f"layers.{block}.{layer}.weight": noise(4, 4, seed=2 * block + index)
    for block in range(4)
    for index, layer in enumerate(("red", "blue"))
}
TARGET = {
    name: np.zeros((4, 4), "float32")
    for name in (*(f"h.{i}.{layer}.weight" for i in range(3) for layer in ("one", "two")), "top")
}
OPS = [[], [TRANSPOSE], [{"op": "flip", "axes": [0]}], [{"op": "scale", "factor": 2}]]
targets, sources = st.sampled_from(list(TARGET)), st.sampled_from(list(SOURCE))
some_ops = st.sampled_from(OPS)


def unfolded(label):
    """The names that a label stands for, in its order."""
    start, numbers, end = re.fullmatch(r"([^{]*)(?:\{(.*)\})?(.*)", label).groups()
    names = []
    for run in numbers.split(",") if numbers else ():
        first, last = map(int, (run.split("..") * 2)[:2])
        step = 1 if last >= first else -1
        names += [f"{start}{number}{end}" for number in range(first, last + step, step)]
    return names or [label]


def contents(mapping):
    made = {e.target: (e.decision, e.dtype, mapping.derivation(e.sources)) for e in mapping.entries}
    return made, mapping.dropped


class SavedOutput:
    """Stands for the notebook's output that holds the summary."""

    html = ""

    def update(self, bundle, raw):
        self.html = bundle["text/html"]


class Editing(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.bench = Path(tempfile.mkdtemp(dir=".")), None
        self.start()

    def start(self):
        if self.bench:
            self.bench.close()
        self.bench = ci.workbench(SOURCE, TARGET, autosave=self.folder, values=False)
        self.screen, self.output = Screen(self.bench), SavedOutput()
        self.bench._summary._handles.append(self.output)
        self.bench._summary.update()
        self.bench._pane.proposer.delay = 1e6  # `settled` does this thread's work
        self.done, self.undone = [self.bench.mapping], []

    def teardown(self):
        self.bench.close()
        shutil.rmtree(self.folder)

    def settled(self):
        if timer := self.bench._pane.proposer._timer:
            self.bench._pane.proposer.cancel()
            timer.args[0]()
        return self.bench.mapping

    def edit(self, action, *, may_overwrite=()):
        """Decisions other than `may_overwrite` must stand."""
        before, step = self.bench.mapping, self.bench._session.step
        with warnings.catch_warnings(), suppress(ci.CheckpointError):
            warnings.simplefilter("ignore")
            action()
        after = self.settled()
        if self.bench._session.step is not step:
            self.done, self.undone = [*self.done, after], []
        for old in before.entries:
            if old.is_settled and old.target not in may_overwrite:
                assert after[old.target].decision == old.decision

    @rule(target_name=targets, key=st.sampled_from("ck"), whole_row=st.booleans())
    def press(self, target_name, key, whole_row):
        (self.bench._pane.go_to if whole_row else self.bench.select)(target_name)
        self.screen.do("scroll", top=0)
        selected = [
            n for row in self.screen.rows if row["selected"] for n in unfolded(row["title"])
        ]
        self.edit(lambda: self.screen.do("key", key=key), may_overwrite=selected)

    @rule(target_name=targets, source=sources, overwrite=st.booleans())
    def spread_a_source(self, target_name, source, overwrite):
        self.bench.select(target_name)
        self.screen.do("find_source", query=source)
        self.screen.do("add_source", index=0)
        self.screen.do("spread")
        pairs = self.screen.board.detail["spread"]["pairs"]
        shown = {name: made for name, made, _, is_spared in pairs if overwrite or not is_spared}
        self.edit(lambda: self.screen.do("apply_preview", overwrite=overwrite), may_overwrite=shown)
        for name, made in shown.items():
            assert made.startswith(" + ".join(self.bench.mapping[name].sources) or "keep")

    @rule(target_name=targets, ops=some_ops)
    def set_ops(self, target_name, ops):
        self.edit(lambda: self.bench.set_ops(target_name, ops), may_overwrite=[target_name])

    @rule(layer=st.sampled_from(["red", "blue"]), index=st.sampled_from(["{i}", "{i+1}"]))
    def rename(self, layer, index):
        renamed = [e.target for e in self.bench.mapping.entries if e.why.startswith("Renamed")]
        patterns = f"layers.{index}.{layer}.*", "h.{i}.one.*"
        self.edit(lambda: self.bench.rename(*patterns), may_overwrite=renamed)

    @rule(target_name=targets, parts=st.lists(sources, min_size=2, max_size=2))
    def derive(self, target_name, parts):
        self.edit(lambda: self.bench.derive("total", parts, {"op": "sum"}))
        self.edit(lambda: self.bench.set_source(target_name, "total"), may_overwrite=[target_name])

    @rule(source=sources)
    def drop(self, source):
        self.edit(lambda: self.bench.drop(source))

    @rule(target_name=targets, ops=some_ops, dtype=st.sampled_from(["float32", "float16"]))
    def import_a_file_edited_by_hand(self, target_name, ops, dtype):
        entry = self.bench.mapping[target_name]
        edited = replace(entry, ops=parse_ops(ops if entry.sources else []), dtype=dtype)
        mapping = self.bench.mapping.with_entries([edited])
        path = mapping.save(self.folder / "mapping.json")
        self.edit(lambda: self.bench.load(path), may_overwrite=[target_name])
        assert contents(self.bench.mapping)[0] == contents(mapping)[0]

    @rule(back=st.booleans())
    def undo_or_redo(self, back):
        if back and len(self.done) > 1:
            self.undone.append(self.done.pop())
        elif not back and self.undone:
            self.done.append(self.undone.pop())
        self.screen.do("undo" if back else "redo")
        assert contents(self.settled()) == contents(self.done[-1])

    @rule(hesitates=st.booleans())
    def restart_and_restore(self, hesitates):
        before, was_offered = self.bench.mapping, self.screen.board.head["restorable"]
        self.start()
        if hesitates and self.screen.board.head["restorable"]:
            self.bench.discard()
            self.bench.undo()
        self.edit(self.bench.restore, may_overwrite=TARGET)
        if not was_offered:
            assert contents(self.bench.mapping) == contents(before)

    @invariant()
    def the_rows_are_the_mapping(self):
        mapping = self.bench.mapping
        self.screen.do("filter", name="all")
        listed = []
        for row in self.screen.rows:
            names = unfolded(row["title"])
            listed += names if row["depth"] == 0 else []
            source, ops = row["cells"]
            taken = unfolded(source["name"]) if "name" in source else [None]
            taken *= len(names) if len(taken) == 1 else 1
            for entry, name in zip(map(mapping.get, names), taken, strict=True):
                steps = [op for one in mapping.derivation(entry.sources) for op in one.ops]
                assert (row["badge"], name) == (entry.status, next(iter(entry.sources), None))
                assert ops["text"] == describe((*steps, *entry.ops))
                assert row["note"].endswith(entry.dtype)
        assert sorted(listed) == sorted(TARGET)
        counts = Counter(entry.status for entry in mapping.entries)
        assert {status: self.screen.chips[status] for status in counts} == counts
        taken = mapping.stored_sources(name for entry in mapping.entries for name in entry.sources)
        assert self.screen.chips["unused"] == len(SOURCE.keys() - taken)

    @invariant()
    def the_summary_is_the_mapping(self):
        assert self.bench.mapping._repr_html_() in self.output.html
        assert self.screen.board.saved["html"] == self.output.html

    @invariant()
    def the_autosave_is_the_mapping(self):
        bench, mapping = self.bench, self.bench.mapping
        if not self.screen.board.head["restorable"]:  # or else it holds the earlier edits too
            saved = Journal(self.folder, bench.source, bench.target).restored(bench._session._first)
            assert contents(saved.mapping) == contents(mapping)


TestEditing = Editing.TestCase
TestEditing.settings = settings(
    max_examples=20,
    stateful_step_count=15,
    derandomize=True,
    phases=[Phase.generate],  # shrinking a failure takes minutes
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
