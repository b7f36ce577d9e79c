"""The limits grow with the number of tensors. Here they are lowered a thousandfold."""

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.formats import limits, registry
from tests.builders import saved


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    for name in ("TENSORS", "STEPS", "VALUES"):
        limit = getattr(limits, name)
        monkeypatch.setattr(limits, name, limits.Limit(limit.most // 1000, limit.unit))


def tensors(count):
    return {
        f"layers.{i}.weight": ci.open({"w": np.ones((1, 1, 1, 2), "f4")})["w"] for i in range(count)
    }


@pytest.mark.parametrize("suffix", registry.output_suffixes())
def test_whatever_is_written_opens(tmp_path, suffix):
    assert len(ci.open(saved(tmp_path / f"m{suffix}", tensors(250)))) == 250
    source = ci.Checkpoint([*ci.open(tensors(250)).values(), *ci.open({"b": np.ones(1)}).values()])
    with pytest.raises(ci.CheckpointError, match=r"past the limit of 250 tensors.*shard_size"):
        saved(tmp_path / f"more{suffix}", source)


def test_a_long_list_in_the_metadata_is_no_excess(tmp_path):
    path = saved(tmp_path / "m.safetensors", tensors(1), metadata={"tokens": ["a"] * 1000})
    assert "tokens" in ci.open(path).metadata


def test_an_excess_is_not_called_damage(tmp_path):
    np.savez(tmp_path / "m.npz", *[np.ones(1)] * 300)
    with pytest.raises(ci.CheckpointError, match="past the limit") as caught:
        ci.open(tmp_path / "m.npz")
    assert "is damaged" not in str(caught.value) and "probably" not in str(caught.value)
