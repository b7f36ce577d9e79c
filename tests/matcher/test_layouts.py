"""The matcher takes its permutations from the catalogue of layouts."""

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.ops import Op, evaluate, layouts
from tests.matcher import models
from tests.matcher.models import LONG, SHORT, dense, listing

ROTATION = (1, 2, 3, 4, 0)


def rotated_fifths(length, hints):
    if length % 5 == 0:
        yield layouts.Permutation(
            "fifths rotated", lambda rank, axis, length: Op("reorder", axis=axis, order=ROTATION)
        )


@pytest.fixture
def new_layout():
    layouts.LAYOUTS.append(layouts.Layout("rotation", "Rotation", rotated_fifths))
    yield
    layouts.LAYOUTS.pop()


def offers(mapping, target):
    return {way.why: way.ops for way in mapping.candidates(target)[1:]}


def test_a_new_layout_is_offered(new_layout):
    mapping = ci.propose(listing(dense("fc", 7, 10)), listing(dense("out", 7, 10)))
    for target in mapping:
        assert offers(mapping, target) == {
            "The same source, fifths rotated.": (Op("reorder", axis=0, order=ROTATION),)
        }


def test_layouts_that_have_a_rule_are_not_offered_where_it_does_not_apply():
    shapes = dense("fc", 245, 192)
    assert offers(ci.propose(listing(shapes), listing(shapes)), "fc.weight") == {}


@pytest.mark.parametrize("row", range(len(layouts.LAYOUTS) + 1))
def test_values_recover_every_layout(new_layout, row):
    source = models.arrays({"a.weight": (480, 480)})
    layout = layouts.LAYOUTS[row]
    way = next(iter(layout.permutations(480, None)))
    op = way.op((480, 480), int(layout.acts_on == "inputs"))
    wanted = evaluate([source["a.weight"]], [op])
    (entry,) = ci.propose(source, {"b.weight": wanted}).entries
    assert entry.decided_by == "values"
    assert np.array_equal(evaluate([source["a.weight"]], entry.ops), wanted)


def test_the_head_sizes_on_offer_are_the_catalogues(monkeypatch):
    monkeypatch.setattr(layouts, "HEAD_SIZES", (16,))
    mapping = ci.propose(*(listing(models.rotary_model(names)) for names in (SHORT, LONG)))
    assert [
        why for why in offers(mapping, "layers.0.self_attn.q_proj.weight") if "size" in why
    ] == [
        "The same source, rotary pairs to halves, head size 16.",
        "The same source, rotary halves to pairs, head size 16.",
    ]
