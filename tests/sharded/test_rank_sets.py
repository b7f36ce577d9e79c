"""Megatron's and Meta's ranks, whose files do not say how they were cut."""

import json
import shutil
from argparse import Namespace
from itertools import product

import pytest
import torch

import ckpt_inspect as ci
from tests.builders import assert_same, values_of

FILE = "model_optim_rng.pt"


def random_tensors(cuts):
    torch.manual_seed(0)
    return {name: torch.randn(shape) for name, (shape, *_) in cuts.items()}


def share(tensor, rank, ranks, axis=None, halves=1):
    if axis is None:
        return tensor
    return torch.cat([half.chunk(ranks, axis)[rank] for half in tensor.chunk(halves, axis)], axis)


def megatron_cuts(gated, experts):
    mlp = {
        "linear_fc1.weight": ((12 * (1 + gated), 8), 0, 1 + gated),
        "linear_fc1.bias": ((12 * (1 + gated),), 0, 1 + gated),
        "linear_fc2.weight": ((8, 12), 1),
        "linear_fc2.bias": ((8,),),
    }
    owners = [f"mlp.experts.local_experts.{e}." for e in range(experts)] or ["mlp."]
    layer = {
        "input_layernorm.weight": ((8,),),
        "self_attention.linear_qkv.weight": ((24, 8), 0),
        "self_attention.linear_proj.weight": ((8, 8), 1),
    } | {owner + name: cut for owner in owners for name, cut in mlp.items()}
    return {
        "embedding.word_embeddings.weight": ((16, 8), 0),
        **{f"decoder.layers.{i}.{name}": cut for i in range(4) for name, cut in layer.items()},
        "decoder.final_layernorm.weight": ((8,),),
    }


def save_megatron(folder, tp=2, pp=1, ep=1, virtual=1, gated=True, with_args=True, more=None):
    cuts = megatron_cuts(gated, 2 * ep if ep > 1 else 0) | (more or {})
    whole, per_chunk = random_tensors(cuts), 4 // pp // virtual
    sizes = {"tensor": tp, "pipeline": pp, "expert": ep}
    args = Namespace(**{f"{kind}_model_parallel_size": n for kind, n in sizes.items()})
    for t, p, e in product(range(tp), range(pp), range(ep)):
        saved = {"iteration": 10, "checkpoint_version": 3.0, "optimizer": {"m": torch.ones(t + 1)}}
        for name, (_, *cut) in cuts.items():
            parts, block = name.split("."), 0 if name.startswith("embedding") else pp * virtual - 1
            if "layers" in parts:
                block, parts[2] = divmod(int(parts[2]), per_chunk)
            holder = e
            if "local_experts" in parts:
                holder, parts[6] = divmod(int(parts[6]), 2)
            if (block % pp, holder) == (p, e):
                model = saved.setdefault(f"model{block // pp}" if virtual > 1 else "model", {})
                model[".".join(map(str, parts))] = share(whole[name], t, tp, *cut)
        rank = folder / (f"mp_rank_{t:02}" + f"_{p:03}" * (pp > 1) + f"_{e:03}" * (ep > 1))
        rank.mkdir(parents=True)
        torch.save(saved | ({"args": args} if with_args else {}), rank / FILE)
    return {f"model.{name}": tensor.numpy() for name, tensor in whole.items()}


@pytest.mark.parametrize(
    "layout",
    [{"gated": False}, {"tp": 4, "pp": 2}, {"pp": 2, "virtual": 2}, {"ep": 2}, {"pp": 2, "ep": 2}],
    ids=str,
)
def test_megatron_ranks_are_joined(tmp_path, layout):
    whole = save_megatron(tmp_path / "iter_0000010", **layout)
    (tmp_path / "latest_checkpointed_iteration.txt").write_text("10\n")
    assert_same(values_of(tmp_path), whole)
    assert_same(values_of(tmp_path, like=whole), whole)


def test_without_arguments_the_target_counts_the_ranks(tmp_path):
    whole = save_megatron(tmp_path, tp=4, with_args=False)
    with pytest.raises(ci.CheckpointError, match="like=TARGET"):
        ci.open(tmp_path)
    renamed = {name.replace("decoder", "net"): array for name, array in whole.items()}
    for target in (whole, renamed):
        assert_same(values_of(tmp_path, like=target), whole)
    shutil.rmtree(tmp_path / "mp_rank_03")
    for target in (whole, renamed):
        with pytest.raises(ci.CheckpointError, match=r"rank.* missing"):
            ci.propose(tmp_path, target)


def test_unknown_layers_need_the_target(tmp_path):
    whole = save_megatron(tmp_path / "a", more={"head.weight": ((6, 20), 1)})
    with pytest.raises(ci.CheckpointError, match=r"model\.head\.weight: .*copies differ"):
        ci.open(tmp_path / "a")
    for target in (whole, {"classifier": whole["model.head.weight"].T}):
        assert_same(values_of(tmp_path / "a", like=target), whole)
    whole = save_megatron(tmp_path / "b", more={"mixer.in_proj.weight": ((20, 8), 0, 2)})
    with pytest.raises(ci.CheckpointError, match="looks fused"):
        ci.open(tmp_path / "b", like=whole)


def test_megatron_ranks_that_do_not_belong_together(tmp_path):
    save_megatron(tmp_path, pp=2)
    path = tmp_path / "mp_rank_01_001" / FILE
    assert f"Open the folder {tmp_path}," in ci.open(path.parent).incomplete
    torch.save(torch.load(path, weights_only=False) | {"iteration": 20}, path)
    with pytest.raises(ci.CheckpointError, match=f"mp_rank_01_001/{FILE} is from step 20"):
        ci.open(tmp_path)
    path.parent.rename(tmp_path / "mp_rank_02_001")
    with pytest.raises(ci.CheckpointError, match=r"mp_rank_02_001 in .* is not one of the 4"):
        ci.open(tmp_path)
    shutil.rmtree(tmp_path / "mp_rank_02_001")
    with pytest.raises(ci.CheckpointError, match=f"needs 'mp_rank_01_001/{FILE}'"):
        ci.open(tmp_path)


def save_meta(folder, ranks, embedding_axis=0, key_heads=4):
    rows = {"attention.wq": 8, "attention.wk": 2 * key_heads, "feed_forward.w1": 12}
    cuts = {
        "tok_embeddings.weight": ((16, 8), embedding_axis),
        **{f"layers.0.{name}.weight": ((size, 8), 0) for name, size in rows.items()},
        "layers.0.attention.wo.weight": ((8, 8), 1),
        "layers.0.feed_forward.w2.weight": ((8, 12), 1),
        "norm.weight": ((8,),),
    }
    whole, keys = random_tensors(cuts), "layers.0.attention.wk.weight"
    for rank in range(ranks):
        saved = {name: share(whole[name], rank, ranks, *cut) for name, (_, *cut) in cuts.items()}
        if ranks > key_heads:
            saved[keys] = share(whole[keys], rank * key_heads // ranks, key_heads, 0)
        torch.save(saved, folder / f"consolidated.{rank:02}.pth")
    params = {"dim": 8, "n_heads": 4, "n_kv_heads": key_heads}
    (folder / "params.json").write_text(json.dumps(params))
    return {name: tensor.numpy() for name, tensor in whole.items()}


@pytest.mark.parametrize("layout", [(1,), (2, 0), (2, 1), (4, 0, 2)], ids=str)
def test_meta_ranks_are_joined(tmp_path, layout):
    whole = save_meta(tmp_path, *layout)
    assert_same(values_of(tmp_path), whole)
    # A target that stores the same layers transposed must not turn the cut.
    assert_same(values_of(tmp_path, like={name: a.T for name, a in whole.items()}), whole)
    assert bool(ci.open(tmp_path / "consolidated.00.pth").incomplete) == (layout[0] > 1)


def test_a_lost_last_meta_rank(tmp_path):
    save_meta(tmp_path, 2)
    (tmp_path / "consolidated.01.pth").unlink()
    with pytest.raises(ci.CheckpointError, match=r"needs 'consolidated\.01\.pth'"):
        ci.open(tmp_path)
    (tmp_path / "params.json").unlink()
    assert "one rank's slices" in ci.open(tmp_path).incomplete


def test_copies_that_differ_are_reported_and_not_written(tmp_path):
    save_meta(tmp_path, 2)
    path = tmp_path / "consolidated.01.pth"
    torch.save(torch.load(path) | {"norm.weight": torch.ones(8)}, path)
    found = ci.health(tmp_path)
    assert found[["name", "problem"]].to_numpy().tolist() == [["norm.weight", "replicas differ"]]
    with pytest.raises(ci.CheckpointError, match=r"'norm\.weight'.* differ .*consolidated\.01"):
        ci.convert(tmp_path, None, tmp_path / "m.ckpt", progress=False)
