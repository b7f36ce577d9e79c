import pickle

import numpy as np
import pytest

import ckpt_inspect as ci
from tests.builders import assert_same, noise, saved, values_of


def test_parts_of_two_models(tmp_path):
    a, b = ({"body.w": noise(3, seed=s), "head.w": noise(2, seed=s)} for s in (0, 1))
    both = ci.combine(a, b, include=["body.*", "head.*"], prefixes=["", "new."])
    assert_same(values_of(both), {"body.w": a["body.w"], "new.head.w": b["head.w"]})
    with pytest.raises(ci.CheckpointError, match=r"(?s)body\.w.*differ.*head\.w"):
        ci.combine(a, b)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("stored", [True, False])
def test_any_range_of_a_joined_tensor_is_right(tmp_path, axis, stored):
    whole = noise(5, 7, 5)
    ranks = [{"w": piece} for piece in np.array_split(whole, 3, axis)]
    if stored:
        ranks = [saved(tmp_path / f"{i}.ckpt", rank) for i, rank in enumerate(ranks)]
    tensor = ci.combine(ranks, axes={"w": axis})["w"]
    tensor = pickle.loads(pickle.dumps(tensor)) if stored else tensor
    np.testing.assert_array_equal(tensor.read(), whole)
    for start, stop in np.sort(np.random.default_rng(0).integers(0, whole.size, (40, 2))):
        np.testing.assert_array_equal(tensor.read_flat(start, stop), whole.ravel()[start:stop])


def test_ranks_by_pattern_come_in_natural_order_with_axes_from_the_target(tmp_path):
    whole = {"up": noise(24, 3), "down": noise(3, 24), "norm": noise(3)}
    for rank in range(12):
        part = slice(2 * rank, 2 * rank + 2)
        pieces = whole | {"up": whole["up"][part], "down": whole["down"][:, part]}
        saved(tmp_path / f"rank_{rank}" / "net.pth", pieces)
    joined = ci.combine(tmp_path / "rank_*" / "net.pth", target=whole)
    assert_same(values_of(saved(tmp_path / "whole.ckpt", joined)), whole)
    with pytest.raises(ci.CheckpointError, match="rank missing"):
        ci.combine(tmp_path / "rank_1*" / "net.pth", target=whole)
    with pytest.raises(ci.CheckpointError, match="input"):
        ci.convert(joined, None, tmp_path / "rank_7" / "net.pth", force=True)


def test_a_fused_tensor_is_joined_block_by_block_and_never_guessed(tmp_path):
    q, k, v = noise(8, 3), noise(4, 3), noise(4, 3, seed=1)
    whole = {"qkv.weight": np.concatenate([q, k, v])}
    pieces = [np.concatenate([np.split(block, 2)[r] for block in (q, k, v)]) for r in (0, 1)]
    ranks = [saved(tmp_path / f"{r}.ckpt", {"qkv.weight": p}) for r, p in enumerate(pieces)]
    assert_same(values_of(ci.combine(ranks, axes={"qkv.*": (0, [2, 1, 1])})), whole)
    with pytest.raises(ci.CheckpointError, match="looks fused"):
        ci.combine(ranks, target=whole)


def test_a_damaged_rank_is_noticed_when_converting(tmp_path):
    ranks = [saved(tmp_path / f"{r}.pth", {"w": noise(16, seed=r)}) for r in (0, 1)]
    ranks[1].write_bytes(ranks[1].read_bytes().replace(noise(16, seed=1).tobytes(), bytes(64)))
    with pytest.raises(ci.CheckpointError, match="checksum"):
        saved(tmp_path / "out.ckpt", ci.combine(ranks, axes={"w": 0}))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"axes": {"v": 0}}, "named like 'v'"),
        ({"axes": {"w": 2}}, "no axis 2"),
        ({"axes": {"w": "rows"}}, "neither an axis"),
        ({"axes": {"w": (0, [1, 1, 1])}}, "proportions"),
        ({"include": "w"}, "one item for each"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(ci.CheckpointError, match=cause):
        ci.combine({"w": noise(4, 2)}, {"w": noise(4, 2, seed=1)}, **options)


def test_a_tensor_that_one_rank_lacks_is_not_joined_short():
    ranks = [{"w": noise(2), "n": noise(1)}, {"w": noise(2), "n": noise(1)}, {"n": noise(1)}]
    with pytest.raises(ci.CheckpointError, match="2 of the 3"):
        ci.combine(ranks, axes={"w": 0})
