import ckpt_inspect as ci
from ckpt_inspect.render.mapping_view import mapping_html
from ckpt_inspect.render.tree import composition, tree
from ckpt_inspect.render.units import size_text
from ckpt_inspect.tensor import Tensor
from tests.builders import TRANSPOSE, entry

MARKUP = '<img src=x onerror="alert(1)">'


def listing(shapes, **options):
    return ci.Checkpoint([Tensor(n, shape, "float32") for n, shape in shapes.items()], **options)


def test_equal_blocks_fold_and_one_that_differs_stands_apart():
    shapes = {f"net.h.{i}.fc.{leaf}": (2 + (i == 11),) for i in range(12) for leaf in "wb"}
    (root,) = tree(listing(shapes))
    rows = [(node.label, node.amount.tensors) for _, node in root.walk()]
    assert rows == [
        *[("net.h.", 24), ("{0..10}.fc.", 22), ("w", 11), ("b", 11)],
        *[("11.fc.", 2), ("w", 1), ("b", 1)],
    ]


def test_odd_names_are_all_in_the_tree():
    names = ["", ".", "a", "a.b", "a..b", "a/b", "7", "007", "x." * 2000]
    assert sum(node.amount.tensors for node in tree(listing(dict.fromkeys(names, ())))) == len(
        names
    )


def test_the_display_says_what_a_checkpoint_is_made_of():
    names = ["fc.weight", "ema.fc.weight", "moment1.fc.weight", "moment2.fc.weight"]
    checkpoint = listing(dict.fromkeys(names, (50, 5)), metadata={"epoch_num": 37})
    assert {kind: held.nbytes for kind, held in composition(checkpoint).items()} == {
        "weights": 1000,
        "optimizer state": 2000,
        "EMA": 1000,
    }
    for expected in ("optimizer state: 2 tensors, 2 kB", "epoch_num", "37", "[50, 5] float32"):
        assert expected in checkpoint._repr_html_()


def test_text_from_a_file_is_never_markup():
    checkpoint = listing({MARKUP: (1,)}, label=MARKUP, metadata={MARKUP: MARKUP})
    odd = entry(MARKUP, (1,), MARKUP, dtype=MARKUP, why=MARKUP)
    unused = {"source_tensors": listing({MARKUP + "2": ()}), "reasons": {MARKUP + "2": MARKUP}}
    mapping = ci.Mapping([odd], source_framework=MARKUP, **unused)
    for html in (checkpoint._repr_html_(), mapping_html(mapping)):
        assert "<img" not in html
        assert "&lt;img" in html


def test_the_display_of_a_huge_checkpoint_stays_small():
    html = listing({f"layer.{i}.w": (i,) for i in range(10_000)})._repr_html_()
    assert len(html) < 500_000
    assert "more</em>" in html


def test_a_mapping_shows_open_rows_first_and_does_not_fold_a_crossed_pair():
    sources = [0, 1, 2, 3, 5, 4]
    entries = [entry(f"h.{i}.q.w", (2, 2), f"l.{j}.q.k", TRANSPOSE) for i, j in enumerate(sources)]
    html = mapping_html(ci.Mapping([*entries, entry("head", (2,), status="unmapped")]))
    places = [html.index(name) for name in (">head<", "h.{0..3}.q.w", "h.4.q.w", "h.5.q.w")]
    assert places == sorted(places)


def test_sizes_round_into_the_next_unit():
    assert list(map(size_text, (0, 999, 999_600, 46_800_000))) == [
        "0 B",
        "999 B",
        "1 MB",
        "46.8 MB",
    ]


def test_a_mapping_shows_the_sources_of_a_join_in_their_order():
    experts = [f"experts.{number}.up.weight" for number in (2, 1, 0)]
    mapping = ci.Mapping([entry("up", (3, 2), experts, {"op": "stack", "axis": 0})])
    assert "experts.{2..0}.up.weight" in mapping._repr_html_()
