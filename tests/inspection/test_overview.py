import re

import pytest

import ckpt_inspect as ci
from ckpt_inspect.exports.report import report_html
from ckpt_inspect.render.blocks import MOST, Blocks
from ckpt_inspect.tensor import Tensor
from tests.builders import entry

LAYERS = ("q", "k", "v", "up", "down")


def mapping_of(pairs, unused=()):
    sources = {name: Tensor(name, (2,), "float32") for name in (*pairs.values(), *unused)}
    return ci.Mapping([entry(t, (2,), s) for t, s in pairs.items()], source_tensors=sources)


def stack(sources):
    pairs = {f"t5.h.{i}.{n}.w": f"layers.{j}.{n}.w" for i, j in sources for n in LAYERS}
    return {"embed.w": "wte.w", **dict(sorted(pairs.items())), "head.w": "out.w"}


def labels(blocks):
    return [block.label for block in blocks]


def test_blocks_are_in_the_order_of_their_numbers_so_a_swap_crosses():
    mapping = mapping_of(stack(enumerate([0, 2, 1, *range(3, 12)])))
    blocks = Blocks(mapping)
    assert labels(blocks.targets) == ["embed", *(f"t5.h.{i}" for i in range(12)), "head"]
    assert labels(blocks.sources) == ["wte", *(f"layers.{i}" for i in range(12)), "out"]
    assert [link for link in blocks.links(mapping) if len(set(link)) > 1] == [(3, 2), (2, 3)]


def test_dropped_blocks_are_drawn_and_optimizer_state_is_one_block():
    pairs = stack((i, i) for i in range(6))
    unused = [*(f"layers.6.{n}.w" for n in LAYERS), *(f"moment1.{n}" for n in pairs.values())]
    sources = labels(Blocks(mapping_of(pairs, unused)).sources)
    assert sources[-4:] == ["layers.5", "layers.6", "out", "(optimizer state)"]


@pytest.mark.parametrize(
    "names",
    [
        [],
        ["", ".", "a", "a/b", "7"],
        [f"p{i}" for i in range(700)],
        [f"{kind}_{i}/kernel" for i in range(300) for kind in ("conv", "norm")],
        [f"h.{i}.experts.{j}.w" for i in range(150) for j in range(20)],
        [f"{'x1.' * 2000}{i}.w" for i in range(20)],
    ],
    ids=len,
)
def test_every_tensor_is_in_one_of_few_blocks(names):
    blocks = Blocks(mapping_of({name: name for name in names}))
    for side in (blocks.sources, blocks.targets):
        assert len(side) <= MOST
        assert sorted(name for block in side for name in block.names) == sorted(names)


def test_merged_blocks_name_their_range():
    targets = labels(Blocks(mapping_of(stack((i, i) for i in range(200)))).targets)
    assert targets[:3] == ["embed", "t5.h.{0..4}", "t5.h.{5..9}"]


def test_a_line_in_the_report_has_the_status_of_its_worst_target():
    mapping = mapping_of(stack((i, i) for i in range(8)) | {'"><img>.w': "</style>.w"})
    doubted = entry("t5.h.3.k.w", (2,), "layers.3.k.w", status="review")
    html = report_html(mapping.with_entries([doubted]))
    (dashed,) = re.findall(r'dasharray="5 3"[^>]*><title>([^<]*)', html)
    assert dashed.startswith("layers.3 → t5.h.3: 1 review, 4 ")
    assert "<img" not in html
    assert "</style>.w" not in html
