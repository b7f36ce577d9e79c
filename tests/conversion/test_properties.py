"""Seeded: what is written reads back, and streamed ops agree with ops on whole arrays."""

import math
import random
import zipfile
import zlib

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.computing import views
from ckpt_inspect.conversion import mapped
from ckpt_inspect.conversion.output import streaming
from ckpt_inspect.dtypes import numpy_dtype
from ckpt_inspect.formats.registry import writers
from ckpt_inspect.formats.writers import mindspore as ckpt_writer
from ckpt_inspect.ops import evaluate, parse_ops, result_shape
from tests.builders import entry, values_of
from tests.conversion.builders import (
    bits_of,
    files_in,
    random_bits,
    shrink_blocks,
    stored,
    transposing,
    weights,
)

SUFFIXES = [".ckpt", ".pth", ".safetensors", ".pdparams", ".npz"]
ROTARY = {"op": "rearrange", "pattern": "(h d two) c -> (h two d) c", "sizes": {"h": 4, "two": 2}}


def random_shape(rng, sizes=(1, 2, 3, 4, 6, 9, 16)):
    return tuple(rng.choice(sizes) for _ in range(rng.randint(0, 4)))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("seed", range(4))
def test_every_dtype_reads_back(tmp_path, monkeypatch, suffix, seed):
    rng = random.Random(seed)
    if seed % 2:
        shrink_blocks(monkeypatch, span=5000, panel=9000)
    arrays = {}
    for dtype in [*writers()[suffix].dtypes] * 3:
        name = f"t{len(arrays)}" + "".join(rng.choices("ab_. é层:\"'<", k=rng.randint(0, 200)))
        shape = random_shape(rng) if rng.random() < 0.9 else (2, 0)
        arrays[name + "x"] = random_bits(dtype, shape, len(arrays))
    assert bits_of(values_of(stored(tmp_path / f"a{suffix}", arrays))) == bits_of(arrays)


@pytest.mark.parametrize("span", [50, 5000, 50000])
def test_zip_checksums_hold_wherever_the_spans_end(tmp_path, monkeypatch, span):
    shrink_blocks(monkeypatch, span)
    arrays = {f"t{n}": random_bits("int8", (n,)) for n in (0, 1, 30, 4000, 4096, 12000, 7)}
    path = ci.convert(arrays, None, tmp_path / "a.pth").path
    data = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            in_local_header = int.from_bytes(data[member.header_offset + 14 :][:4], "little")
            assert in_local_header == member.CRC == zlib.crc32(archive.read(member))


def random_op(rng, shape):
    axes = list(range(len(shape)))
    axis = rng.choice(axes)
    start = rng.randrange(shape[axis])
    size = math.prod(shape)
    factor = rng.choice([n for n in range(1, 17) if size % n == 0])
    blocks = rng.choice([n for n in range(1, 5) if shape[axis] % n == 0])
    written_axis = axis - len(shape) * rng.randint(0, 1)
    stop = rng.randint(start + 1, shape[axis])
    return rng.choice(
        [
            *[{"op": "transpose", "axes": rng.sample(axes, len(axes))}] * 4,
            {"op": "flip", "axes": rng.sample(axes, rng.randint(0, len(axes)))},
            {"op": "slice", "axis": written_axis, "start": start, "stop": stop},
            {"op": "reshape", "shape": [factor, -1]},
            {"op": "reshape", "shape": [*shape[:axis], 1, *shape[axis:]]},
            {"op": "reorder", "axis": written_axis, "order": rng.sample(range(blocks), blocks)},
            {"op": "reshape", "shape": [*shape[:axis], blocks, -1, *shape[axis + 1 :]]},
            {"op": "reshape", "shape": [*shape[:axis], -1, *shape[axis + 2 :]]},
            {"op": "rearrange", "pattern": "a ... -> ... a"},
            {"op": "rearrange", "pattern": "a ... -> (... a)"},
            {"op": "scale", "factor": 0.3, "offset": 1},
            {"op": "cast", "dtype": rng.choice(["float16", "bfloat16", "float64"])},
            {
                "op": "resize",
                "shape": [
                    max(1, n + rng.randint(-2, 4) * (i == axis)) for i, n in enumerate(shape)
                ],
                "fill": rng.choice(["zeros", "tile", "mean"]),
            },
        ]
    )


def random_chain(rng, shape):
    count, ops = rng.choice([1, 1, 2, 3]), []
    for _ in range(rng.randint(0, 2)):
        ops.append(random_op(rng, result_shape([shape], parse_ops(ops))))
    if count > 1:
        rank = len(result_shape([shape], parse_ops(ops)))
        joins = [{"op": op, "axis": rng.randrange(-rank, rank)} for op in ("concat", "stack")]
        ops.append(rng.choice([*joins, *joins, {"op": "sum"}]))
    for _ in range(rng.randint(0, 3)):
        ops.append(random_op(rng, result_shape([shape] * count, parse_ops(ops))))
    return count, parse_ops(ops)


@pytest.mark.parametrize("seed", range(8))
def test_streamed_ops_agree_with_whole_arrays(tmp_path, monkeypatch, seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    arrays, entries, expected = {}, [], {}
    for index in range(50):
        shape = (rng.choice([1, 4, 9]), *random_shape(rng, (1, 2, 3, 4, 8))[:3])
        count, ops = random_chain(rng, shape)
        have, want = rng.choices(["float32", "float32", "float16", "bfloat16"], k=2)
        sources = {
            f"s{index}.{i}": numbers.standard_normal(shape).astype(numpy_dtype(have))
            for i in range(count)
        }
        arrays |= sources
        result = expected[f"t{index}"] = evaluate([*sources.values()], ops).astype(
            numpy_dtype(want)
        )
        entries.append(entry(f"t{index}", result.shape, sources, *ops, dtype=want))
    source, mapping = stored(tmp_path / "a.pth", arrays), ci.Mapping(entries)
    plain = ci.convert(source, mapping, tmp_path / "b.ckpt")
    shrink_blocks(monkeypatch)
    monkeypatch.setattr(ckpt_writer, "RECORD_BYTES", 1000)
    in_pieces = ci.convert(source, mapping, tmp_path / "c.ckpt")
    from_memory = ci.convert(arrays, mapping, tmp_path / "d.safetensors")
    nested = ci.convert(mapped(source, mapping), None, tmp_path / "e.pth")
    for result in (plain.path, in_pieces.path, from_memory.path, nested.path):
        assert bits_of(values_of(result)) == bits_of(expected)
    assert bits_of(values_of(mapped(source, mapping))) == bits_of(expected)
    assert plain.losses == in_pieces.losses == from_memory.losses


@pytest.mark.parametrize(
    ("shape", "ops"),
    [
        ((96, 200), [{"op": "transpose", "axes": [1, 0]}]),
        ((1, 24, 50, 9), [{"op": "transpose", "axes": [0, 3, 2, 1]}]),
        ((24, 5, 300), [{"op": "transpose", "axes": [1, 2, 0]}, {"op": "flip", "axes": [1]}]),
        ((96, 200), [ROTARY]),
        ((96, 200), [{"op": "slice", "axis": 0, "start": 32, "stop": 64}, ROTARY]),
        ((200, 96), [{"op": "transpose", "axes": [1, 0]}, ROTARY]),
        ((96, 200), [ROTARY, {"op": "transpose", "axes": [1, 0]}]),
        ((96, 200), [{"op": "resize", "shape": [100, 200]}]),
    ],
)
def test_a_large_tensor_is_never_held_whole(tmp_path, monkeypatch, shape, ops):
    arrays = weights(1, shape)
    source, expected = stored(tmp_path / "a.ckpt", arrays), evaluate([arrays["w0"]], parse_ops(ops))
    shrink_blocks(monkeypatch, span=512, panel=4096)
    monkeypatch.setattr(views, "_whole", lambda *_: pytest.fail("loaded whole"))
    mapping = ci.Mapping([entry("t", expected.shape, "w0", *ops)])
    report = ci.convert(source, mapping, tmp_path / "b.pth")
    assert bits_of(values_of(report.path)) == bits_of({"t": expected})


def test_a_huge_transpose_reads_its_source_once(tmp_path, monkeypatch):
    source = stored(tmp_path / "a.ckpt", weights(1, (256, 128)))
    shrink_blocks(monkeypatch, span=1024, panel=4096)
    kind, counts = type(source["w0"].storage), []
    read = kind.read_into
    monkeypatch.setattr(
        kind, "read_into", lambda s, at, to: counts.append(len(to)) or read(s, at, to)
    )
    ci.convert(source, transposing(source), tmp_path / "b.ckpt")
    assert sum(counts) == source["w0"].nbytes


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_bytes_do_not_depend_on_threads_or_block_sizes(tmp_path, monkeypatch, suffix):
    source = stored(tmp_path / "a.safetensors", weights(8, (100, 90)))
    mapping = transposing(source, "float16")
    ci.convert(source, mapping, tmp_path / "first" / f"b{suffix}")
    for threads in (1, 7):
        monkeypatch.setattr(streaming, "THREADS", threads)
        shrink_blocks(monkeypatch, span=1000 * threads, panel=3000 * threads)
        ci.convert(source, mapping, tmp_path / f"{threads}" / f"b{suffix}")
        assert files_in(tmp_path / f"{threads}") == files_in(tmp_path / "first")
