import pickle
from itertools import pairwise

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.pieces import Piece, assembled, assembled_flat, cut_of


def stored(folder, arrays, raw):
    """The arrays as tensors in a file, or in memory, where they can only be loaded whole."""
    named = {str(i): array for i, array in enumerate(arrays)}
    if not raw:
        return list(ci.open(named).values())
    np.savez(folder / "pieces.npz", **{n: np.array(a, order="C") for n, a in named.items()})
    return list(ci.open(folder / "pieces.npz").values())


def random_boxes(rng, box, depth):
    if not depth or not box:
        return [box]
    axis = rng.integers(len(box))
    start, stop = box[axis].start, box[axis].stop
    cuts = [start, *sorted(rng.integers(start, stop + 1, 2).tolist()), stop]
    parts = [(*box[:axis], slice(a, b), *box[axis + 1 :]) for a, b in pairwise(cuts)]
    return [inner for part in parts for inner in random_boxes(rng, part, depth - 1)]


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_any_range_of_any_cut(tmp_path, seed, raw):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 7, seed % 5).tolist())
    whole = np.asarray(rng.normal(size=shape) * 50).astype(["f2", "f4", "c16", "i1"][seed % 4])
    boxes = random_boxes(rng, tuple(slice(0, n) for n in shape), 3)[::-1]
    tensors = stored(tmp_path, [whole[(*box, ...)] for box in boxes], raw)
    pieces = [
        Piece(tensor, tuple(side.start for side in box), "file")
        for tensor, box in zip(tensors, boxes, strict=True)
    ]
    tensor = pickle.loads(pickle.dumps(assembled("w", shape, pieces, "run")))
    assert np.array_equal(tensor.read(), whole)
    for start, stop in np.sort(rng.integers(0, whole.size + 1, (10, 2))).tolist():
        assert np.array_equal(tensor.read_flat(start, stop), whole.reshape(-1)[start:stop])


@pytest.mark.parametrize("raw", [True, False])
def test_flat_ranges_and_replicas(tmp_path, raw):
    a, b = stored(tmp_path, [np.arange(8).reshape(2, 4), np.arange(8, 16)], raw)
    pieces = [Piece(a, (0,), "a", (slice(6, 8),)), Piece(b, (2,), "b", (slice(0, 4),))]
    tensor = assembled_flat("w", (2, 3), pieces * 2, "run")
    assert tensor.read().tolist() == [[6, 7, 8], [9, 10, 11]]
    assert cut_of(tensor) == "flat in 2, 2 copies"


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([(0, 0), (0, 2), (2, 0)], r"gap in 'w' \[4, 4\].* at \[2, 2\], after the piece in rank2"),
        ([(0, 2), (2, 0), (2, 2)], r"gap in 'w' \[4, 4\].* at \[0, 0\]\."),
        ([(0, 0), (0, 2), (2, 0), (1, 2)], "overlap: rank1 holds .* and rank3 holds"),
        ([(0, 0), (0, 2), (2, 0), (3, 2)], "rank3 holds a piece of 'w' that does not fit"),
    ],
)
def test_pieces_that_do_not_make_the_tensor(offsets, message):
    square = ci.open({"w": np.ones((2, 2))})["w"]
    with pytest.raises(ci.CheckpointError, match=message):
        assembled(
            "w", (4, 4), [Piece(square, at, f"rank{i}") for i, at in enumerate(offsets)], "run"
        )
