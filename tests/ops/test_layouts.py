import numpy as np
import pytest

from ckpt_inspect.ops import Op, evaluate
from ckpt_inspect.ops.layouts import LAYOUTS, layout_of


def order(label, length):
    ways = {way.label: way for row in LAYOUTS for way in row.permutations(length, ())}
    return evaluate([np.arange(length)], [ways[label].op((length,), 0)]).tolist()


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("rotary pairs to halves, head size 4", [0, 2, 1, 3, 4, 6, 5, 7]),
        ("rotary halves to pairs, head size 6", [0, 3, 1, 4, 2, 5]),
        ("from heads to blocks, head size 2", [0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11]),
        ("halves swapped", [2, 3, 0, 1]),
        ("gates from rzn to zrn", [1, 0, 2]),
        ("gates from ifgo to iofg", [0, 3, 1, 2]),
        ("2 channels, to channels first", [0, 2, 4, 1, 3, 5]),
        ("RGB and BGR", [2, 1, 0]),
    ],
)
def test_a_permutation_moves_values_as_its_label_says(label, expected):
    assert order(label, len(expected)) == expected


@pytest.mark.parametrize("hints", [None, (), (6, 0)])
@pytest.mark.parametrize("row", LAYOUTS, ids=lambda row: row.name)
def test_every_permutation_fits_and_changes_the_order(row, hints):
    values = np.arange(2 * 576).reshape(2, 576)
    ways = list(row.permutations(576, hints))
    assert ways and len({way.label for way in ways}) == len(ways)
    for way in ways:
        moved = evaluate([values], [way.op(values.shape, -1)])
        assert np.array_equal(np.sort(moved), values) and not np.array_equal(moved, values)


def test_a_layout_is_recognised_however_its_op_is_written():
    typed = Op("rearrange", pattern="(h d t) i -> (h t d) i", sizes={"h": 4, "t": 2})
    assert layout_of(typed, (64, 5)).name == "rotary permutation"
    assert layout_of(Op("transpose", axes=(1, 0)), (64, 64)) is None
