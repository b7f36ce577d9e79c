"""Edits that reach several entries, judged by the values that they write."""

import warnings

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.naming.families import folded
from tests.builders import TRANSPOSE, entry, noise, values_of

SCALE = {"op": "scale", "factor": 2}
BLOCKS = [f"h.{i}.q.weight" for i in range(4)]


@pytest.fixture
def written(tmp_path):
    def write(source, mapping):
        options = {"accept_review": True, "allow_unmapped": True, "force": True, "progress": False}
        return values_of(ci.convert(source, mapping, tmp_path / "out.npz", **options).path)

    return write


def numbered(pattern, numbers):
    return {pattern.format(number): noise(4, 4, seed=number) for number in numbers}


def taking(source, names):
    entries = (
        entry(target, (4, 4), name or (), status="sure" if name else "unmapped")
        for target, name in zip(BLOCKS, names, strict=True)
    )
    return ci.Mapping(entries).with_source(source)


@pytest.mark.parametrize(
    ("pattern", "stored", "present", "chosen", "expected"),
    [
        ("dense_{}/kernel", range(1, 13), (1, 4, 7, 10), (0, 2), (2, 5, 8, 11)),
        ("dense_{}/kernel", range(1, 13), (1, 4, 7, 10), (2, 9), (3, 6, 9, 12)),
        ("layers.{}.q.weight", range(8), (0, 2, 4, 6), (1, 3), (1, 3, 5, 7)),
        ("layers.{}.q.weight", range(6), (0, 1, 2, 3), (0, 2), (2, 3, 4, 5)),
        ("layers.{}.q.weight", range(8), (6, 4, 2, 0), (0, 7), (7, 5, 3, 1)),
        ("layers.{}.q.weight", range(4), (0, 1, 2, 3), (0, 3), (3, 2, 1, 0)),
    ],
)
def test_siblings_follow_the_stride(written, pattern, stored, present, chosen, expected):
    source = numbered(pattern, stored)
    mapping = taking(source, map(pattern.format, present))
    mapping = mapping.set_source(BLOCKS[chosen[0]], pattern.format(chosen[1]), siblings=True)
    assert mapping.counts()["confirmed"] == 4
    wanted = [source[pattern.format(number)] for number in expected]
    np.testing.assert_equal([written(source, mapping)[name] for name in BLOCKS], wanted)


@pytest.mark.parametrize("pattern", ["dense_{}/kernel", "layers.{}.q.weight"])
def test_siblings_stay_open_where_nothing_shows_the_stride(pattern):
    mapping = taking(numbered(pattern, range(12)), [None] * 4)
    mapping = mapping.set_source(BLOCKS[0], pattern.format(1), siblings=True)
    assert [mapping[name].status for name in BLOCKS] == ["confirmed", "review", "review", "review"]


def test_a_sibling_that_was_decided_or_has_no_partner_is_skipped_and_named(written):
    source = numbered("layers.{}.q.weight", range(4))
    mapping = taking(source, source).set_ops(BLOCKS[1], SCALE).keep(BLOCKS[2])
    with pytest.warns(UserWarning, match=r"h\.1\.q\.weight: confirmed or kept already"):
        found = written(source, mapping.set_ops(BLOCKS[0], TRANSPOSE, siblings=True))
    values = list(source.values())
    np.testing.assert_equal(list(found.values()), [values[0].T, values[1] * 2, values[3].T])
    with pytest.warns(UserWarning, match=r"h\.3\.q\.weight: the edit does not fit"):
        shifted = mapping.set_source(BLOCKS[0], "layers.1.q.weight", siblings=True, overwrite=True)
    assert [shifted[name].sources[0][7] for name in BLOCKS] == ["1", "2", "3", "3"]


def test_keeping_siblings_spares_a_confirmed_one():
    source = numbered("layers.{}.q.weight", range(4))
    with pytest.warns(UserWarning, match="overwrite=True"):
        mapping = taking(source, source).confirm(BLOCKS[2]).keep(BLOCKS[0], siblings=True)
    assert [mapping[name].status for name in BLOCKS] == ["keep", "keep", "confirmed", "keep"]


@pytest.mark.parametrize("classes", [3, 9])
def test_rename_leaves_a_kept_head(written, classes):
    source = {"model.body.weight": noise(4, 4), "model.head.weight": noise(9, 4)}
    target = {"net.body.weight": np.zeros((4, 4)), "net.head.weight": np.zeros((classes, 4))}
    with pytest.warns(UserWarning, match="Skipped net.head.weight"):
        mapping = ci.propose(source, target).keep("net.head.*").rename("model.*", "net.*")
    np.testing.assert_equal(written(source, mapping), {"net.body.weight": noise(4, 4)})


def test_rename_takes_none_of_several_sources_and_corrects_an_earlier_rename():
    source = numbered("a.{}.q.weight", range(4)) | numbered("b.{}.q.weight", range(4))
    mapping = taking(source, [None] * 4)
    with pytest.raises(ci.CheckpointError, match=r"several sources match: a\.0\.q\.weight, b\.0"):
        mapping.rename("*.{i}.q.weight", "h.{i}.q.weight")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        mapping = mapping.rename("a.*", "h.*").rename("b.*", "h.*")
    assert mapping[BLOCKS[3]].sources == ("b.3.q.weight",)


@pytest.mark.parametrize(
    ("numbers", "label"),
    [
        ((2, 1, 0), "{2..0}"),
        ((0, 1, 3, 4, 5), "{0,1,3..5}"),
        ((1, 4, 7, 10, 13), "{1,4,…,13}"),
        ((0, 2, 4, 6, 9), "{0,2,4,6,9}"),
        ((0, 2, 4, 6, 9, 11, 20), "{7 of 0..20}"),
    ],
)
def test_a_folded_label_names_no_block_that_it_does_not_hold(numbers, label):
    names = [f"h.{number}.q.weight" for number in numbers]
    assert folded(names, in_order=True) == f"h.{label}.q.weight"
