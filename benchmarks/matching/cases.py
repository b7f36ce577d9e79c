"""Pairs of listings with their true mapping, and a score for a proposal."""

import gzip
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from ckpt_inspect.checkpoint import Checkpoint
from ckpt_inspect.mapping import Entry
from ckpt_inspect.ops import parse_ops
from ckpt_inspect.ops.simplify import agree
from ckpt_inspect.tensor import Tensor

PAIRS = Path(__file__).with_name("pairs")


@dataclass
class Case:
    """`truth` is a row for each target: `sources`, `ops`, maybe `also`, `hidden`, `unscored`."""

    name: str
    source: Checkpoint
    target: Checkpoint
    truth: list


def load_cases(folder):
    """Folders of source.json, target.json and truth.json, or the three in one .json.gz."""
    cases = []
    for path in sorted(Path(folder).iterdir()):
        if path.name.endswith(".json.gz"):
            files = json.loads(gzip.decompress(path.read_bytes()))
        elif (path / "truth.json").exists():
            files = {f.stem: json.loads(f.read_bytes()) for f in path.glob("*.json")}
        else:
            continue
        sides = (checkpoint_of(files[side]) for side in ("source", "target"))
        cases.append(Case(path.name.removesuffix(".json.gz"), *sides, files["truth"]["entries"]))
    return cases


def checkpoint_of(listing):
    tensors = (Tensor(t["name"], tuple(t["shape"]), t["dtype"]) for t in listing["tensors"])
    return Checkpoint(tensors, framework=listing["framework"])


def true_entry(case, row):
    tensor = case.target[row["target"]]
    status = "confirmed" if row["sources"] else "keep"
    ops = parse_ops(row.get("ops", []))
    return Entry(tensor.name, tensor.shape, tensor.dtype, tuple(row["sources"]), ops, status)


@dataclass
class Score:
    needed: int = 0
    right: int = 0
    sure: int = 0
    scored: int = 0
    silent: list = field(default_factory=list)
    wrong: list = field(default_factory=list)
    touches: set = field(default_factory=set)


def score(case, mapping):
    result = Score()
    spare = set(case.source).difference(*(row["sources"] for row in case.truth))
    for row in case.truth:
        entry, answers = mapping[row["target"]], [row, *row.get("also", [])]
        taken, right = set(mapping.stored_sources(entry.sources)), set(row["sources"])
        # A listing cannot judge what is merged into the right source, such as a bias.
        is_merged = right and right < taken <= right | spare and mapping.derivation(entry.sources)
        if row.get("unscored") or is_merged:
            continue
        asks = entry.status == "review"
        warned = asks and row.get("hidden") and set(entry.sources) == set(row["sources"])
        is_right = bool(warned) or any(_gives(entry, answer, case.source) for answer in answers)
        is_needed = all(answer["sources"] for answer in answers)
        result.scored += 1
        result.needed += is_needed
        result.right += is_needed and is_right
        result.sure += is_needed and is_right and not asks
        if not is_right:
            result.wrong.append(row)
            if entry.sources and not asks:
                result.silent.append(row)
        if asks or not is_right:
            result.touches.add(re.sub(r"\d+", "#", row["target"]))
    return result


def _gives(entry, answer, source):
    if list(entry.sources) != answer["sources"]:
        return False
    shapes = tuple(source[name].shape for name in entry.sources)
    return not shapes or agree(shapes, entry.ops, parse_ops(answer.get("ops", [])))
