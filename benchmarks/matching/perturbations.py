"""Changes to a case's source that make it harder, with the true mapping updated to match."""

import re
from dataclasses import replace

from ckpt_inspect.checkpoint import Checkpoint
from ckpt_inspect.mapping import Mapping
from ckpt_inspect.naming.families import split_indices
from ckpt_inspect.naming.parts import classify

from .cases import Case, true_entry


def _rebuilt(case, tensors, names=None):
    """The case with another source. Rows whose sources are gone must stay empty."""
    names = names or {tensor.name: tensor.name for tensor in tensors}
    renamed = (replace(tensor, name=names[tensor.name]) for tensor in tensors)

    def moved(row):
        if not all(name in names for name in row["sources"]):
            return {**row, "sources": [], "ops": [], "hidden": False}
        return {**row, "sources": [names[name] for name in row["sources"]]}

    truth = [{**moved(row), "also": [*map(moved, row.get("also", []))]} for row in case.truth]
    return Case(case.name, Checkpoint(renamed, framework=case.source.framework), case.target, truth)


def _weights(case):
    parts = classify(case.source)
    return [t for t in case.source.values() if parts[t.name].kind in ("weights", "counter", "mask")]


def _word(random):
    return "".join(random.choices("bcdfghjklmnpqrstvwxz", k=8))


def prefixed(case, random):
    return _rebuilt(case, case.source.values(), {n: f"module.student.{n}" for n in case.source})


def sorted_as_text(case, random):
    return _rebuilt(case, sorted(case.source.values(), key=lambda tensor: tensor.name))


def shuffled(case, random):
    return _rebuilt(case, random.sample(list(case.source.values()), len(case.source)))


def opaque_words(case, random):
    """Every word of a path becomes nonsense; numbers, nesting and the last name stay."""
    words, names = {}, {}
    for tensor in _weights(case):
        cut = max(tensor.name.rfind("."), tensor.name.rfind("/"), 0)
        path = re.sub(
            "[A-Za-z]+", lambda m: words.setdefault(m[0], _word(random)), tensor.name[:cut]
        )
        names[tensor.name] = path + tensor.name[cut:]
    return _rebuilt(case, _weights(case), names)


def opaque_layers(case, random):
    """Each layer gets a running number in place of its path."""
    layers, names = {}, {}
    for tensor in _weights(case):
        *path, leaf = re.split("[./]", tensor.name)
        names[tensor.name] = f"n{layers.setdefault(tuple(path), len(layers))}.{leaf}"
    return _rebuilt(case, _weights(case), names)


def no_names(case, random):
    tensors = _weights(case)
    return _rebuilt(case, tensors, {t.name: f"arr_{i}" for i, t in enumerate(tensors)})


def block_missing(case, random):
    used = [name for row in case.truth for name in row["sources"] if split_indices(name)[1]]
    if not used:
        return case
    block = re.match(r".*?[0-9]+(?:[./][0-9]+)?[./_]", random.choice(used))
    kept = [t for t in case.source.values() if not (block and t.name.startswith(block[0]))]
    return _rebuilt(case, kept) if len(kept) > len(case.source) / 2 else case


def swapped(case, random):
    rows = [row for row in case.truth if not row.get("unscored")]
    there = Mapping((true_entry(case, row) for row in rows), source_tensors=case.source)
    uses = [name for row in rows for name in row["sources"] if not row.get("ops")]
    loose = {n for row in rows for answer in row.get("also", []) for n in answer["sources"]}
    loose |= {
        n for row in case.truth if row.get("also") or row.get("unscored") for n in row["sources"]
    }
    loose |= {name for name in set(uses) if uses.count(name) > 1}
    has_sums = len(rows) < len(case.truth)
    hidden = {row["target"] for row in rows if row.get("hidden")}
    target = Checkpoint(_weights(case), framework=case.source.framework)
    truth = [
        {
            "target": entry.target,
            "sources": list(entry.sources),
            "ops": [op.to_json() for op in entry.ops],
            "hidden": not hidden.isdisjoint(entry.sources),
            "unscored": (has_sums and len(entry.shape) == 1)
            or entry.target in loose
            or "loses" in entry.why
            or "slices" in entry.why,
        }
        for entry in there.invert().entries
        if entry.target in target
    ]
    return Case(case.name, case.target, target, truth)


PERTURBATIONS = {
    "as they are": lambda case, random: case,
    "extra prefix": prefixed,
    "sides swapped": swapped,
    "sorted as text": sorted_as_text,
    "shuffled": shuffled,
    "a block missing": block_missing,
    "opaque words": opaque_words,
    "opaque layers": opaque_layers,
    "no names": no_names,
}
