"""Every public call takes whatever `ci.open` takes, and names an argument of the wrong kind."""

import inspect
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch

import ckpt_inspect as ci

WEIGHT = np.arange(12, dtype="float32").reshape(4, 3)
NAME = "fc.weight"
ARRAYS = {NAME: WEIGHT}
MAPPING = ci.propose(ARRAYS, ARRAYS).set_ops(NAME, [{"op": "scale", "factor": 2}])
KEEPING = MAPPING.keep(NAME)
INPUTS = (np.random.default_rng(0).standard_normal((5, 3), "float32"),)


class Stranger:
    """Neither a checkpoint nor a mapping."""


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(weight=WEIGHT):
    made = torch.nn.Sequential(OrderedDict(fc=torch.nn.Linear(3, 4, bias=False)))
    made.load_state_dict({NAME: torch.from_numpy(weight)})
    return made


def npy_folder():
    Path("arrays").mkdir(exist_ok=True)
    np.save(f"arrays/{NAME}.npy", WEIGHT)
    return "arrays"


def read(thing):
    return ci.open(thing)[NAME].read()


def converted(source, mapping, **options):
    return read(ci.convert(source, mapping, "out.npz", progress=False, **options).path)


def loaded(source, mapping):
    ci.load_into(net := model(WEIGHT * 0), source, mapping)
    return read(net)


def title(figure):
    return figure.get_suptitle()


def bench(source=ARRAYS, target=ARRAYS, mapping=None):
    return ci.workbench(source, target, mapping, autosave=False)


def assigned(mapping):
    (made := bench()).mapping = mapping
    return made.mapping


def imported(mapping):
    (made := bench()).load(mapping)
    return made.mapping


def compared(mapping):
    traces = (ci.record(net, INPUTS) for net in (model(), model()))
    return ci.compare_traces(*traces, mapping).ok


def ported(source, **options):
    return ci.port(source, model(-WEIGHT), INPUTS, progress=False, **options).ok


CHECKPOINTS = {
    "path": lambda: ci.convert(ARRAYS, None, "in.safetensors", progress=False).path,
    "text path": lambda: str(ci.convert(ARRAYS, None, "in.ckpt", progress=False).path),
    "folder": npy_folder,
    "dict": lambda: ARRAYS,
    "rows": lambda: [{"name": NAME, "data": WEIGHT}],
    "generator": lambda: model().named_parameters(),
    "model": model,
    "Checkpoint": lambda: ci.open(ARRAYS),
}
MAPPINGS = {
    "Mapping": lambda: MAPPING,
    "path": lambda: MAPPING.save("mapping.json"),
    "text path": lambda: str(MAPPING.save("mapping.csv")),
}
# For each argument, a call on `x` and what it must give.
TAKE_A_CHECKPOINT = {
    "open thing": (read, WEIGHT),
    "open like": (lambda x: read(ci.open(CHECKPOINTS["folder"](), like=x)), WEIGHT),
    "propose source": (lambda x: ci.propose(x, ARRAYS)[NAME].sources, (NAME,)),
    "propose target": (lambda x: ci.propose(ARRAYS, x)[NAME].shape, (4, 3)),
    "convert source": (lambda x: converted(x, MAPPING), 2 * WEIGHT),
    "convert target": (lambda x: converted({"other": -WEIGHT}, KEEPING, target=x), WEIGHT),
    "load_into source": (lambda x: loaded(x, MAPPING), 2 * WEIGHT),
    "port checkpoint": (lambda x: ported(ci.record(model(), INPUTS), checkpoint=x), True),
    "verify checkpoint": (
        lambda x: ci.verify(ci.record(model(), INPUTS), model(-WEIGHT), INPUTS, checkpoint=x).ok,
        True,
    ),
    "stats checkpoint": (lambda x: list(ci.stats(x)["max"]), [11]),
    "health checkpoint": (lambda x: len(ci.health(x)), 0),
    "diff a": (lambda x: ci.diff(x, ARRAYS).summary(), "1 same"),
    "diff b": (lambda x: ci.diff(ARRAYS, x).summary(), "1 same"),
    "drift checkpoints": (lambda x: list(ci.drift(x)["name"]), [NAME]),
    "drift checkpoints item": (lambda x: list(ci.drift([x, {NAME: 3 * WEIGHT}])["drift"]), [0, 2]),
    "plot_tensor source": (lambda x: title(ci.plot_tensor(x, NAME, ARRAYS)), f"{NAME}: equal"),
    "plot_tensor target": (lambda x: title(ci.plot_tensor(ARRAYS, NAME, x)), f"{NAME}: equal"),
    "extract source": (lambda x: list(ci.extract(x)), [NAME]),
    "combine sources": (lambda x: read(ci.combine(x, {"other": WEIGHT})), WEIGHT),
    "combine sources item": (lambda x: read(ci.combine([x, {"other": WEIGHT}])), WEIGHT),
    "combine target": (
        lambda x: read(ci.combine({NAME: WEIGHT[:2]}, {NAME: WEIGHT[2:]}, target=x)),
        WEIGHT,
    ),
    "workbench source": (lambda x: read(bench(source=x).source), WEIGHT),
    "workbench source alone": (lambda x: read(ci.workbench(x).source), WEIGHT),
    "workbench target": (lambda x: read(bench(target=x).target), WEIGHT),
    "with_source source": (lambda x: MAPPING.with_source(x).source_tensors[NAME].shape, (4, 3)),
    "check source": (MAPPING.check, None),
    "problems source": (MAPPING.problems, []),
}
TAKE_A_MAPPING = {
    "propose start": (lambda x: ci.propose(ARRAYS, ARRAYS, start=x)[NAME].ops, MAPPING[NAME].ops),
    "convert mapping": (lambda x: converted(ARRAYS, x), 2 * WEIGHT),
    "load_into mapping": (lambda x: loaded(ARRAYS, x), 2 * WEIGHT),
    "diff mapping": (lambda x: ci.diff(ARRAYS, {NAME: 2 * WEIGHT}, x).summary(), "1 same"),
    "plot_tensor mapping": (
        lambda x: title(ci.plot_tensor(ARRAYS, NAME, {NAME: 2 * WEIGHT}, x)),
        f"{NAME}: equal",
    ),
    "verify mapping": (lambda x: ci.verify(model(), model(), INPUTS, x).ok, False),
    "port mapping": (lambda x: ported(model(), mapping=x), True),
    "compare_traces mapping": (compared, True),
    "workbench mapping": (lambda x: bench(mapping=x).mapping == MAPPING, True),
    "workbench mapping assigned": (lambda x: assigned(x) == MAPPING, True),
    "workbench mapping loaded": (lambda x: imported(x) == MAPPING, True),
}
OTHER_WRONG_ARGUMENTS = {
    "include": lambda: ci.stats(ARRAYS, 3),
    "progress": lambda: ci.health(ARRAYS, progress=True),
    "name": lambda: ci.plot_tensor(ARRAYS, [NAME]),
    "prefix": lambda: ci.extract(ARRAYS, prefix=3),
    "part": lambda: ci.extract(ARRAYS, 3),
    "prefixes": lambda: ci.combine(ARRAYS, prefixes=[3]),
    "`include`": lambda: ci.combine(ARRAYS, include=3),
    "axes": lambda: ci.combine(ARRAYS, axes=[0]),
    "models": lambda: ci.workbench(ARRAYS, ARRAYS, inputs=INPUTS, models=model()),
    "autosave": lambda: ci.workbench(ARRAYS, ARRAYS, autosave=3),
    "path": lambda: bench().export(3),
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
@pytest.mark.parametrize("argument", TAKE_A_CHECKPOINT)
def test_any_checkpoint_will_do(argument, kind):
    call, expected = TAKE_A_CHECKPOINT[argument]
    np.testing.assert_equal(call(CHECKPOINTS[kind]()), expected)


@pytest.mark.parametrize("kind", MAPPINGS)
@pytest.mark.parametrize("argument", TAKE_A_MAPPING)
def test_a_mapping_or_its_path_will_do(argument, kind):
    call, expected = TAKE_A_MAPPING[argument]
    np.testing.assert_equal(call(MAPPINGS[kind]()), expected)


@pytest.mark.parametrize(
    ("argument", "wrong", "named"),
    [
        *((a, Stranger(), "Stranger") for a in TAKE_A_CHECKPOINT | TAKE_A_MAPPING),
        *((a, "absent.json", "absent.json") for a in TAKE_A_CHECKPOINT | TAKE_A_MAPPING),
        *((a, MAPPING, "(?i)mapping") for a in TAKE_A_CHECKPOINT),
        *((a, {NAME: NAME}, "dict") for a in TAKE_A_CHECKPOINT | TAKE_A_MAPPING),
        *((a, ci.open(ARRAYS), "Checkpoint") for a in TAKE_A_MAPPING),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_checkpoint_or_mapping_is_named(argument, wrong, named):
    call, _ = (TAKE_A_CHECKPOINT | TAKE_A_MAPPING)[argument]
    with pytest.raises(ci.CheckpointError, match=named):
        call(wrong)


@pytest.mark.parametrize("argument", sorted({*TAKE_A_CHECKPOINT, *TAKE_A_MAPPING} - {"open thing"}))
def test_the_error_starts_with_the_arguments_name(argument):
    call, _ = (TAKE_A_CHECKPOINT | TAKE_A_MAPPING)[argument]
    with pytest.raises(ci.CheckpointError, match=rf"^{argument.split()[1]}\b"):
        call(Stranger())


@pytest.mark.parametrize("argument", OTHER_WRONG_ARGUMENTS)
def test_another_wrong_argument_is_named(argument):
    with pytest.raises(ci.CheckpointError, match=argument):
        OTHER_WRONG_ARGUMENTS[argument]()


def test_no_public_function_is_left_out():
    names = {"source", "sources", "target", "checkpoint", "checkpoints", "mapping", "start"}
    functions = [f for f in (getattr(ci, name) for name in ci.__all__) if inspect.isfunction(f)]
    arguments = {
        f"{function.__name__} {name}"
        for function in functions
        for name in names.intersection(inspect.signature(function).parameters)
    }
    traces = {"compare_traces source", "compare_traces target"}
    assert arguments - {*TAKE_A_CHECKPOINT, *TAKE_A_MAPPING} == traces
