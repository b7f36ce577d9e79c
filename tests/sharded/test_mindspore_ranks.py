"""Rank folders that MindSpore cut open as the tensors that it was given."""

import shutil

import mindspore as ms
import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.pieces import assembly_of, cut_of
from tests.builders import assert_same, noise, values_of
from tests.sharded.mindspore_jobs import (
    DATA_AND_TENSOR,
    STRATEGIES,
    TENSOR,
    WEIGHTS,
    cut_by_mindspore,
    laid_out,
    load,
    mindformers_step,
    rank_file,
    save,
    strategy_file,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def job(tmp_path):
    def make(kind, strategy="run/strategy.ckpt", weights=WEIGHTS):
        path = strategy_file(tmp_path / strategy, STRATEGIES[kind])
        return cut_by_mindspore(tmp_path / "run", path, weights)

    return make


def edit(run, rank, change):
    path = rank_file(run, rank)
    arrays = load(path)
    change(arrays)
    save(path, arrays)


def whole_in_each(run, ranks, weights=WEIGHTS):
    for rank in range(ranks):
        save(run / f"rank_{rank}" / "net-1_12.ckpt", weights)
    return run


@pytest.mark.parametrize("suffix", ["ckpt", "json"])
@pytest.mark.parametrize("kind", STRATEGIES)
def test_ranks_open_whole(job, kind, suffix):
    run = job(kind)
    (run / "strategy.ckpt").unlink()
    strategy_file(run / f"layout.{suffix}", STRATEGIES[kind])
    assert_same(values_of(run), WEIGHTS)


def test_strategies_of_each_rank_are_found_beside_the_folder(job, tmp_path):
    run = job("pipeline")
    (run / "strategy.ckpt").unlink()
    folder = tmp_path / "strategy"
    for rank in range(4):
        strategy_file(folder / f"s_rank_{rank}.ckpt", STRATEGIES["pipeline"], only=rank // 2)
    for given in (None, folder, folder / "s_rank_*.ckpt", folder / "s_rank_3.ckpt"):
        assert_same(values_of(run, strategy=given), WEIGHTS)
    assert cut_of(ci.open(run)["embed.embedding_table"]) == "axis 0 in 2, 2 copies"
    for rank in (2, 3):
        (folder / f"s_rank_{rank}.ckpt").unlink()
    with pytest.raises(ci.CheckpointError, match="is for 2 ranks, and there is a rank_3"):
        ci.open(run)


def test_strategies_inside_the_ranks_are_no_steps(job):
    (run := job("pipeline")).joinpath("strategy.ckpt").unlink()
    for rank in range(4):
        strategy_file(run / f"rank_{rank}/strategy.ckpt", STRATEGIES["pipeline"], only=rank // 2)
    assert_same(values_of(run), WEIGHTS)


def test_two_strategies_need_a_choice(job, tmp_path):
    run = job("tensor", "src_strategy.ckpt")
    strategy_file(tmp_path / "dst_strategy.ckpt", STRATEGIES["mesh"])
    with pytest.raises(ci.CheckpointError, match="different strategies"):
        ci.open(run)
    assert_same(values_of(run, strategy=tmp_path / "src_strategy.ckpt"), WEIGHTS)


def test_slices_without_a_strategy_are_refused(job):
    (run := job("tensor")).joinpath("strategy.ckpt").unlink()
    with pytest.raises(ci.CheckpointError, match="no MindSpore strategy"):
        ci.open(run)
    assert ci.open(run / "rank_0").incomplete
    shutil.rmtree(run / "rank_1")
    with pytest.raises(ci.CheckpointError, match="only rank_0"):
        ci.open(run)


def test_data_parallel_ranks_need_no_strategy(tmp_path):
    for rank in range(3):
        own = {"bn.moving_mean": noise(4, seed=rank)}
        save(tmp_path / f"run/rank_{rank}/net_rank_{rank}-1_2.ckpt", WEIGHTS | own)
    assert_same(values_of(tmp_path / "run"), WEIGHTS | {"bn.moving_mean": noise(4)})
    assert not ci.open(tmp_path / "run/rank_1").incomplete


def test_files_saved_whole_are_not_joined(tmp_path):
    run = whole_in_each(tmp_path / "run", 2, weights := WEIGHTS | {"up.bias": np.zeros(24)})
    strategy_file(run / "strategy.ckpt", [TENSOR])
    assert_same(values_of(run), weights)
    assert not ci.open(run / "rank_1").incomplete


def test_constant_tensors_need_their_shapes(job):
    ones = {name: np.ones_like(array) for name, array in WEIGHTS.items()}
    run = job("tensor", weights=ones)
    with pytest.raises(ci.CheckpointError, match="slices or whole"):
        ci.open(run)
    assert_same(values_of(run, like=ones), ones)
    assert ci.open(run / "rank_0").incomplete


def test_a_tensor_that_seems_whole_among_slices_is_not_guessed(job):
    repeated = WEIGHTS | {"up.weight": np.tile(noise(12, 8), (2, 1))}
    run = job("tensor", weights=repeated)
    with pytest.raises(ci.CheckpointError, match=r"'up\.weight' is the same in every rank"):
        ci.open(run)
    assert_same(values_of(run, like=repeated), repeated)
    assert_same(values_of(run, like={"up.weight": repeated["up.weight"]}), repeated)


def test_files_without_redundancy(job):
    run = job("replicas")
    for rank, name in [(0, "up.weight"), (3, "up.weight"), (2, "down.weight"), (0, "norm.gamma")]:
        edit(run, rank, lambda arrays, name=name: arrays.pop(name))
    assert_same(values_of(run), WEIGHTS)
    edit(run, 1, lambda arrays: arrays.pop("up.weight"))
    with pytest.raises(ci.CheckpointError, match=r"rank_1/net1\.ckpt lacks its slice of 'up\.w"):
        ci.open(run)


@pytest.mark.parametrize("rank", [0, 2, 3])
def test_a_missing_rank_is_named(job, rank):
    shutil.rmtree((run := job("replicas")) / f"rank_{rank}")
    with pytest.raises(ci.CheckpointError, match=f"lacks rank_{rank}"):
        ci.open(run)


@pytest.mark.parametrize("suffix", ["ckpt", "safetensors"])
def test_the_latest_step_opens_and_drift_follows_them(job, suffix):
    run = job("tensor")
    steps = {"-1_9": 1, "-1_10": 2, "-2_1": 4, "_1-1_5": 8}  # the last is after a restart
    for rank in range(2):
        arrays = load(path := rank_file(run, rank))
        path.rename(path.with_name("best.ckpt"))
        for step, factor in steps.items():
            scaled = {name: array * factor for name, array in arrays.items()}
            save(path.with_name(f"net_rank_{rank}{step}.{suffix}"), scaled)
    assert ci.open(run).step == "net_1-1_5"
    assert_same(values_of(run), {name: array * 8 for name, array in WEIGHTS.items()})
    assert_same(values_of(run / "net-1_10"), {name: a * 2 for name, a in WEIGHTS.items()})
    assert_same(values_of(run / "best.ckpt"), WEIGHTS)
    drift = ci.drift(run, progress=False).query("name == 'up.weight'")
    assert list(drift["checkpoint"]) == [f"net{step}" for step in steps]
    (run / f"rank_1/net_rank_1_1-1_5.{suffix}").unlink()
    with pytest.raises(ci.CheckpointError, match=r"rank_0/net_rank_0_1-1_5.*open .*run/net-2_1"):
        ci.open(run)
    with pytest.warns(UserWarning, match="Left out"):
        assert ci.drift(run, progress=False)["checkpoint"].nunique() == 3


def test_mixed_steps_are_refused(job):
    run = job("tensor")
    edit(run, 1, lambda arrays: arrays.update(global_step=np.array([13], np.int32)))
    with pytest.raises(ci.CheckpointError, match=r"13 in .*rank_1/net1\.ckpt"):
        ci.open(run)
    for rank in range(2):
        rank_file(run, rank).rename(run / f"rank_{rank}/net-1_{rank + 7}.ckpt")
    with pytest.raises(ci.CheckpointError, match=r"not at one step.*net-1_8.*net-1_7"):
        ci.open(run)


def test_steps_that_equal_their_ranks_are_still_mixed(job):
    run = job("tensor")
    for rank in range(2):
        rank_file(run, rank).rename(run / f"rank_{rank}/net-1_{rank}.ckpt")
    with pytest.raises(ci.CheckpointError, match="not at one step"):
        ci.open(run)


@pytest.mark.parametrize(
    ("stages", "cause"),
    [
        ([{"other.weight": ([4], [0, -1], 0, 0)}], "none of its tensors"),
        ([laid_out([4], up=[0], embed=[0, -1])], "laid out with 1 axes"),
        ([DATA_AND_TENSOR], "values are unrelated"),
        ([TENSOR], "is for 2 ranks"),
    ],
)
def test_a_strategy_that_does_not_fit_is_named(tmp_path, stages, cause):
    right = [laid_out([4], embed=[0, -1], up=[0, -1], down=[-1, 0], experts=[0, -1, -1])]
    run = cut_by_mindspore(tmp_path / "run", strategy_file(tmp_path / "right.ckpt", right))
    with pytest.raises(ci.CheckpointError, match=rf"wrong\.ckpt does not fit.*{cause}"):
        ci.open(run, strategy=strategy_file(tmp_path / "wrong.ckpt", stages))


def test_a_cut_tensor_that_the_strategy_omits_is_warned_of(job):
    run = job("tensor")
    strategy_file(run / "strategy.ckpt", [{n: v for n, v in TENSOR.items() if n != "up.bias"}])
    with pytest.warns(UserWarning, match=r"'up\.bias' should be the same"):
        ci.open(run)


def test_replicas_that_differ_open_for_the_health_check(job):
    run = job("replicas")
    edit(run, 3, lambda arrays: arrays.update({"up.weight": arrays["up.weight"] + 1e-3}))
    assert_same(values_of(run), WEIGHTS)
    replicas = assembly_of(ci.open(run)["up.weight"]).replicas
    assert [[piece.file[-9:] for piece in copies] for copies in replicas] == [
        ["net0.ckpt", "net2.ckpt"],
        ["net1.ckpt", "net3.ckpt"],
    ]


@pytest.mark.parametrize("kind", ["tensor", "pipeline"])
def test_one_rank_says_what_to_open(job, kind):
    run = job(kind)
    for piece in (run / "rank_0", rank_file(run, 1)):
        assert f"Open {run}," in ci.open(piece).incomplete
        assert not ci.open(piece, partial=True).incomplete
    with pytest.raises(ci.CheckpointError, match="a MindSpore strategy, not a checkpoint"):
        ci.open(run / "strategy.ckpt")


def test_encrypted_ranks(job):
    run, key = job("tensor"), b"0123456789abcdef"
    for path in (rank_file(run, rank) for rank in range(2)):
        save(path, load(path), enc_key=key)
    assert_same(values_of(run, key=key), WEIGHTS)


def test_unified_safetensors_include_what_the_index_omits(job, tmp_path):
    run = job("tensor")
    for path in (rank_file(run, rank) for rank in range(2)):
        save(path.with_suffix(".safetensors"), load(path))
        path.unlink()
    ms.unified_safetensors(str(run), str(run / "strategy.ckpt"), str(tmp_path / "unified"))
    assert "global_step" not in (tmp_path / "unified/param_name_map.json").read_text()
    assert_same(values_of(tmp_path / "unified"), WEIGHTS)


def test_mindformers_checkpoint(tmp_path):
    whole = mindformers_step(step := tmp_path / "iteration_00000007")
    (tmp_path / "latest_checkpointed_iteration.txt").write_text("7")
    assert_same(values_of(step.parent), whole)
    assert ci.open(step).metadata == {"global_step": 7}
    assert f"Open {step}" in ci.open(step / "net-model-0000001-0000004.safetensors").incomplete
    (step / "net-opt-0000003-0000004.safetensors").unlink()
    with pytest.raises(ci.CheckpointError, match="net-opt-0000003-0000004"):
        ci.open(step)
    for path in step.glob("*-opt-*"):
        path.unlink()
    with pytest.warns(UserWarning, match="no optimizer files"):
        assert list(ci.open(step)) == ["w", "gamma"]
    (step / "metadata.json").unlink()
    with pytest.raises(ci.CheckpointError, match=r"metadata\.json"):
        ci.open(step)


def test_mindformers_on_one_device(tmp_path):
    path = save(tmp_path / "model-0000000-0000001.safetensors", WEIGHTS)
    assert_same(values_of(tmp_path), WEIGHTS)
    assert not ci.open(path).incomplete


@pytest.mark.parametrize("form", ["one file", "split", "encrypted"])
def test_mindir(tmp_path, monkeypatch, form):
    net = ms.nn.SequentialCell(ms.nn.Conv2d(2, 3, 3, has_bias=True), ms.nn.BatchNorm2d(3))
    key = b"0123456789abcdef" if form == "encrypted" else None
    if form == "split":
        monkeypatch.setattr("mindspore.train.serialization.TOTAL_SAVE", 0)
    options = {"enc_key": key, "enc_mode": "AES-GCM"} if key else {}
    inputs = ms.Tensor(noise(1, 2, 4, 4))
    ms.export(net, inputs, file_name=str(tmp_path / "net"), file_format="MINDIR", **options)
    assert_same(values_of(tmp_path, key=key), {p.name: p.asnumpy() for p in net.get_parameters()})
    if form == "split":
        shutil.rmtree(tmp_path / "net_variables")
        with pytest.raises(ci.CheckpointError, match="net_variables/data_0"):
            ci.open(tmp_path)
