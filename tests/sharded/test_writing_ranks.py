"""Rank files that `convert` writes equal those that MindSpore cuts."""

import threading
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.conversion.output import spans
from ckpt_inspect.entries import Derived
from ckpt_inspect.errors import CancelledError, MappingError
from ckpt_inspect.formats.writers import mindspore as ckpt_writer
from ckpt_inspect.ops import parse_ops
from tests.builders import TRANSPOSE, assert_same, entry, noise, saved, values_of
from tests.sharded.mindspore_jobs import (
    STRATEGIES,
    WEIGHTS,
    cut_by_mindspore,
    laid_out,
    load,
    rank_file,
    strategy_file,
)

DOUBLED = {name: array * 2 for name, array in WEIGHTS.items()}


@pytest.fixture
def write(tmp_path):
    def convert(kind="tensor", source=WEIGHTS, mapping=None, out="out", **options):
        strategy = strategy_file(tmp_path / "plans" / f"{kind}.ckpt", STRATEGIES[kind])
        options = {"progress": False, "strategy": strategy} | options
        return ci.convert(source, mapping, tmp_path / out, **options)

    return convert


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("kind", STRATEGIES)
def test_each_rank_equals_mindspores(write, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(spans, "SPAN_BYTES", 20)  # shorter than a row, and no divisor of one
    monkeypatch.setattr(ckpt_writer, "RECORD_BYTES", 64)
    out = write(kind, crc=True).path
    theirs = cut_by_mindspore(tmp_path / "theirs", tmp_path / "plans" / f"{kind}.ckpt")
    ranks = len(list(theirs.iterdir()))
    assert len(list(out.glob("rank_*"))) == ranks
    for rank in range(ranks):
        ours, expected = load(rank_file(out, rank), crc_check=True), load(rank_file(theirs, rank))
        assert_same(ours, expected)
    assert_same(values_of(out), WEIGHTS)


@pytest.mark.parametrize("kind", ["optimizer", "pipeline"])
def test_mindspore_joins_them_by_the_strategy_beside_them(write, tmp_path, kind):
    out = write(kind).path
    ms.transform_checkpoints(str(out), str(tmp_path / "joined"), "net", str(out / "strategy.json"))
    assert_same(load(rank_file(tmp_path / "joined", 0)), WEIGHTS)


def test_one_layout_becomes_another_in_safetensors(write):
    out = write("mesh", write("pipeline").path, out="next/rank_*/net.safetensors").path
    assert load(out / "rank_5/net.safetensors")["up.weight"].tobytes() == (
        WEIGHTS["up.weight"][16:, 4:].tobytes()
    )
    assert_same(values_of(out), WEIGHTS)


def test_the_layout_that_mindspore_cuts_in_two_ways_is_pointed_out(tmp_path):
    strategy = strategy_file(tmp_path / "s.ckpt", [laid_out([2, 2, 2], up=([0, 1], 4, 2))])
    report = ci.convert(WEIGHTS, None, tmp_path / "out", strategy=strategy)
    assert "transform_checkpoints orders" in str(report)
    ours, theirs = report.path, cut_by_mindspore(tmp_path / "theirs", strategy)
    assert (load(rank_file(ours, 1))["up.weight"] == WEIGHTS["up.weight"][12:18, :4]).all()
    assert (load(rank_file(theirs, 1))["up.weight"] == WEIGHTS["up.weight"][:6, 4:]).all()
    with pytest.warns(UserWarning, match="transform_checkpoints orders"):
        assert_same(values_of(ours), WEIGHTS)


def test_constant_weights_open_again(write):
    zeros = {name: np.zeros_like(array) for name, array in WEIGHTS.items()}
    assert_same(values_of(write(source=zeros).path), zeros)


def test_a_mapping_is_applied_once_for_all_replicas(write):
    source = {"q": noise(8, 12), "k": noise(8, 12, seed=1), "w": noise(8, 24)}
    joined = entry("up.weight", (24, 8), ["q", "k"], {"op": "concat", "axis": 1}, TRANSPOSE)
    kept = entry("norm.gamma", (8,), status="keep")
    mapping = ci.Mapping([joined, entry("down.weight", (8, 24), "w", dtype="float16"), kept])
    seen = []
    report = write("optimizer", source, mapping, progress=lambda *counts: seen.append(counts))
    up = np.hstack([source["q"], source["k"]]).T
    with pytest.warns(UserWarning, match=r"norm\.gamma"):
        found = values_of(report.path)
    assert_same(found, {"up.weight": up, "down.weight": source["w"].astype("float16")})
    assert report.losses["down.weight"].changed == (found["down.weight"] != source["w"]).sum()
    size = sum(path.stat().st_size for path in report.path.glob("rank_*/*"))
    assert seen[-1] == (size, size)


def test_a_derived_tensor_is_cut(write):
    source = {"a": noise(24, 8), "b": noise(24, 8, seed=1)}
    product = Derived("product", ("a", "b"), parse_ops([{"op": "multiply"}]))
    mapping = ci.Mapping([entry("up.weight", (24, 8), "product")], derived=[product])
    out = write("tensor", source, mapping, allow_unmapped=True).path
    assert_same(load(rank_file(out, 1)), {"up.weight": (source["a"] * source["b"])[12:]})


def test_a_strategy_that_does_not_fit_is_refused_by_name(write, tmp_path):
    source = WEIGHTS | {"up.weight": noise(25, 8), "up.bias": noise(24, 1)}
    source["down.weights"] = source.pop("down.weight")
    with pytest.raises(MappingError) as caught:
        write(source=source)
    assert caught.value.problems == [
        "'up.weight' is [25, 8], and axis 0 does not divide into 2.",
        "'up.bias' is [24, 1], but is laid out with 1 axes.",
        "'down.weight' is laid out, but nothing is written under that name. "
        "Did you mean 'down.weights'?",
    ]
    with pytest.raises(MappingError, match="embed"):
        write(source={"other": noise(2)}, allow_unmapped=True)
    assert [path.name for path in tmp_path.iterdir()] == ["plans"]


def test_optimizer_state_in_the_strategy_is_not_needed(tmp_path):
    stage = laid_out([2], up=[0, -1])
    stage |= {f"{slot}.up.weight": stage["up.weight"] for slot in ("adam_m", "accu_grads")}
    strategy = strategy_file(tmp_path / "s.ckpt", [stage])
    report = ci.convert(WEIGHTS, None, tmp_path / "out", strategy=strategy)
    assert "whole in every rank: embed.embedding_table" in str(report)


def test_force_replaces_all_old_ranks_and_nothing_else(write):
    out = write("mesh").path
    (out / "notes.txt").write_text("mine")
    with pytest.raises(ci.CheckpointError, match="exists already"):
        write()
    write(source=DOUBLED, force=True)
    names = sorted(path.name for path in out.iterdir())
    assert names == ["notes.txt", "rank_0", "rank_1", "strategy.json"]
    assert_same(values_of(out), DOUBLED)
    saved(out / "rank_1/net-1_2.ckpt", WEIGHTS)
    with pytest.raises(ci.CheckpointError, match="more than one checkpoint"):
        write(force=True)


def test_an_input_is_never_replaced(write, tmp_path):
    out = write().path
    (tmp_path / "link").symlink_to(out)
    before = tree(out)
    for name in ("out", "link"):
        with pytest.raises(ci.CheckpointError, match="is an input"):
            write(source=out, out=name, force=True)
    assert tree(out) == before


@pytest.mark.parametrize("failing", range(6))
def test_a_failed_move_leaves_the_old_set(write, monkeypatch, failing):
    out = write().path
    before, rename, calls = tree(out), Path.rename, iter(range(100))

    def flaky(path, target):
        if next(calls) == failing:
            raise OSError(5, "Input/output error")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", flaky)
    with pytest.raises(ci.CheckpointError, match="Input/output error"):
        write(source=DOUBLED, force=True)
    assert tree(out) == before


@pytest.mark.parametrize("last", [1, 4, 9])
def test_a_killed_run_leaves_no_set_and_the_next_restores_the_old(write, monkeypatch, last):
    out = write().path
    before, rename, calls = tree(out), Path.rename, iter(range(100))

    def dying(path, target):
        if next(calls) >= last:
            raise OSError(5, "Input/output error")
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(ci.CheckpointError):
        patch.setattr(Path, "rename", dying)
        write("mesh", DOUBLED, force=True)
    with pytest.raises(ci.CheckpointError):
        ci.open(out)
    with pytest.raises(ci.CheckpointError, match="exists already"):
        write("mesh")
    assert tree(out) == before


def test_cancelling_leaves_nothing(write, tmp_path):
    cancel = threading.Event()
    with pytest.raises(CancelledError):
        write(progress=lambda done, total: done == total and cancel.set(), cancel=cancel)
    assert [path.name for path in tmp_path.iterdir()] == ["plans"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"out": "net.ckpt"}, "output is a folder"),
        ({"shard_size": "1GB"}, "without shard_size"),
        ({"strategy": "nowhere.ckpt"}, "no MindSpore strategy at nowhere"),
        ({"strategy": __file__}, "not a MindSpore strategy"),
    ],
)
def test_bad_arguments(write, options, cause):
    with pytest.raises(ci.CheckpointError, match=cause):
        write(**options)
