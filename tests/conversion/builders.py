"""Small checkpoints and mappings for the conversion tests."""

import numpy as np

import ckpt_inspect as ci
from ckpt_inspect.computing import source_views
from ckpt_inspect.conversion.output import output_file, spans
from ckpt_inspect.dtypes import numpy_dtype
from ckpt_inspect.ops import tiles
from tests.builders import TRANSPOSE, entry, saved


def random_bits(dtype, shape, seed=0):
    """Any bit pattern, NaN payloads included."""
    kind = numpy_dtype(dtype)
    count = int(np.prod(shape, dtype=np.int64)) * kind.itemsize
    data = np.random.default_rng(seed).integers(0, 2 if dtype == "bool" else 256, count, np.uint8)
    return data.view(kind).reshape(shape)


def weights(count=6, shape=(64, 48), seed=0):
    rng = np.random.default_rng(seed)
    return {f"w{i}": rng.standard_normal(shape, dtype=np.float32) for i in range(count)}


def stored(path, arrays, **options):
    return ci.open(saved(path, arrays, **options))


def transposing(source, dtype="float32"):
    tensors = ci.open(source).values()
    return ci.Mapping(entry(t.name, t.shape[::-1], t.name, TRANSPOSE, dtype=dtype) for t in tensors)


def bits_of(arrays):
    return {name: (str(a.dtype), a.shape, a.tobytes()) for name, a in arrays.items()}


def files_in(folder):
    paths = sorted(folder.rglob("*"))
    return {str(p.relative_to(folder)): p.read_bytes() if p.is_file() else None for p in paths}


def shrink_blocks(patch, span=64, panel=None):
    """Make small tensors take the paths of huge ones."""
    patch.setattr(spans, "SPAN_BYTES", span)
    patch.setattr(spans, "PANEL_BYTES", panel or 4 * span)
    patch.setattr(output_file, "DIRECT_FROM", 0)
    patch.setattr(source_views, "READ_BYTES", span * 2)
    patch.setattr(tiles, "TILE_BYTES", span * 2)
    patch.setattr(source_views, "CALL_BYTES", span)
    patch.setattr(source_views, "MOST_PASSES", 2)
    patch.setattr(source_views, "REGROUP_BYTES", span * 2)
