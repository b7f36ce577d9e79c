"""A tiny checkpoint in every format, written without the frameworks."""

import io
import json
import pickle
import struct
import tarfile
import zipfile
from collections import OrderedDict

import google_crc32c
import numpy as np

WEIGHTS = {
    "conv.weight": np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2) / 7,
    "conv.bias": np.array([1.5, -2], np.float32),
}


def values(checkpoint):
    return {name: tensor.read() for name, tensor in checkpoint.items()}


def assert_holds(checkpoint, expected):
    """The same names in the same order, with the same shapes, dtypes and bytes."""
    assert list(checkpoint) == list(expected)
    for name, array in expected.items():
        tensor, found = checkpoint[name], checkpoint[name].read()
        assert (tensor.shape, tensor.dtype) == (array.shape, array.dtype.name), name
        assert (found.shape, found.dtype) == (array.shape, array.dtype), name
        assert found.tobytes() == array.tobytes(), name


def written(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *parts):
    if isinstance(parts[0], int):
        return varint(number << 3) + varint(parts[0])
    data = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number << 3 | 2) + varint(len(data)) + data


def ckpt_record(name, dims, data, kind="Float32"):
    tensor = [*(field(1, size) for size in dims), field(2, kind), field(3, data)]
    return field(1, field(1, name), field(2, *tensor))


def ckpt_bytes(arrays=WEIGHTS):
    return b"".join(ckpt_record(name, a.shape, a.tobytes()) for name, a in arrays.items())


def safetensors_bytes(header, data):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + data


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return out.getvalue()


def _opcodes(value):
    return pickle.dumps(value, 2)[2:-1]


def torch_pickle(arrays, legacy=False):
    items = b""
    for key, (name, array) in enumerate(arrays.items()):
        id = [_opcodes("storage"), b"ctorch\nFloatStorage\n"]
        id += map(_opcodes, (str(key), "cpu", array.size, *[None] * legacy))
        layout = (0, array.shape, tuple(step // 4 for step in array.strides), False, OrderedDict())
        arguments = b"((" + b"".join(id) + b"tQ" + b"".join(map(_opcodes, layout)) + b"t"
        items += _opcodes(name) + b"ctorch._utils\n_rebuild_tensor_v2\n" + arguments + b"R"
    return b"\x80\x02}(" + items + b"u."


def torch_members(arrays=WEIGHTS):
    storages = {f"m/data/{key}": array.tobytes() for key, array in enumerate(arrays.values())}
    return {"m/data.pkl": torch_pickle(arrays), **storages, "m/version": "3\n"}


def torch_legacy_bytes(arrays=WEIGHTS):
    start = b"".join(pickle.dumps(item, 2) for item in (0x1950A86A20F9469CFC6C, 1001, {}))
    keys = pickle.dumps([str(key) for key in range(len(arrays))], 2)
    data = b"".join(struct.pack("<q", a.size) + a.tobytes() for a in arrays.values())
    return start + torch_pickle(arrays, legacy=True) + keys + data


def torch_tar_bytes(arrays=WEIGHTS):
    storages = tensors = pickle.dumps(len(arrays), 2)
    items = b""
    for key, (name, a) in enumerate(arrays.items()):
        storages += b"\x80\x02(" + _opcodes(key) + _opcodes("cpu") + b"ctorch\nFloatStorage\nt."
        storages += struct.pack("<q", a.size) + a.tobytes()
        tensors += b"\x80\x02(" + _opcodes(100 + key) + _opcodes(key) + b"ctorch\nFloatTensor\nt."
        strides = (step // 4 for step in a.strides)
        tensors += struct.pack(f"<i4x{2 * a.ndim + 1}q", a.ndim, *a.shape, *strides, 0)
        items += _opcodes(name) + _opcodes(str(100 + key)) + b"Q"
    members = {"sys_info": pickle.dumps({}, 2), "pickle": b"\x80\x02}(" + items + b"u."}
    members |= {"tensors": tensors, "storages": storages + pickle.dumps([], 2)}
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def _masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def tf_table(entries):
    def block(pairs):
        body = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in pairs)
        body += struct.pack("<II", 0, 1) + b"\0"
        return body + _masked_crc(body)

    data = block(entries.items())
    index = block([(b"\xff", varint(0) + varint(len(data) - 5))])
    footer = (b"\0\0" + varint(len(data)) + varint(len(index) - 5)).ljust(40, b"\0")
    return data + index + footer + bytes.fromhex("57fb808b247547db")


def tf_shape(array):
    return field(2, b"", *(field(2, field(1, size)) for size in array.shape))


def tf_bundle(prefix, arrays=WEIGHTS, more_entries=None):
    """A bytes value is stored as a string scalar."""
    entries, data = {b"": field(1, 1)}, b""
    for name, value in arrays.items():
        if isinstance(value, bytes):
            kind, stored = field(1, 7), varint(len(value)) + bytes(4) + value
        else:
            kind, stored = field(1, 1) + tf_shape(value), value.tobytes()
        place = field(4, len(data)) + field(5, len(stored))
        entries[name if isinstance(name, bytes) else name.encode()] = (
            kind + place + b"\x35" + _masked_crc(stored)
        )
        data += stored
    written(prefix.with_name(f"{prefix.name}.data-00000-of-00001"), data)
    return written(
        prefix.with_name(f"{prefix.name}.index"), tf_table(entries | (more_entries or {}))
    )


def tf_single_file_bytes(arrays=WEIGHTS):
    metas = (field(1, field(1, name), tf_shape(a), field(3, 1)) for name, a in arrays.items())
    pieces = {
        b"\0" + name.encode(): field(2, field(1, name), field(3, field(5, a.tobytes())))
        for name, a in arrays.items()
    }
    return tf_table({b"": field(1, *metas), **pieces})


def paddle_variable(array):
    description = field(1, 5) + b"".join(field(2, size) for size in array.shape)
    return bytes(16) + struct.pack("<i", len(description)) + description + array.tobytes()


def flax_bytes(tree):
    import msgpack

    def pack(array):
        return msgpack.ExtType(1, msgpack.packb((array.shape, array.dtype.name, array.tobytes())))

    return msgpack.packb(tree, default=pack)


def onnx_bytes(initializers, nodes=()):
    from onnx import helper

    graph = helper.make_graph(list(nodes), "net", [], [], list(initializers))
    return helper.make_model(graph).SerializeToString()


def gguf_file(path, arrays=WEIGHTS, kinds=None, **options):
    import gguf

    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_array("tokens", ["a", "é"])
    for name, array in arrays.items():
        writer.add_tensor(name, array, raw_dtype=(kinds or {}).get(name))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def hdf5_file(path, arrays=WEIGHTS, attributes=None, **options):
    import h5py

    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)
        for name, pairs in (attributes or {}).items():
            file.require_group(name).attrs.update(pairs)
    return path


def darknet_file(path, cfg, *arrays):
    if cfg:
        written(path.with_suffix(".cfg"), "[net]\nchannels=3\nwidth=8\nheight=8\n" + cfg)
    return written(path, struct.pack("<3iQ", 0, 2, 0, 9) + b"".join(a.tobytes() for a in arrays))


def _numpy_bytes(save, *args, **arrays):
    save(out := io.BytesIO(), *args, **arrays)
    return out.getvalue()


def _onnx(path):
    from onnx.numpy_helper import from_array

    return written(path, onnx_bytes(from_array(a, name) for name, a in WEIGHTS.items()))


def _safetensors(path):
    from safetensors.numpy import save

    return written(path, save(WEIGHTS))


def _paddle_inference(path):
    variables = (field(3, field(1, name), field(2, field(1, 7)), field(3, 1)) for name in WEIGHTS)
    written(path.with_name(f"{path.name}.pdmodel"), field(1, *variables))
    return written(path, b"".join(paddle_variable(WEIGHTS[name]) for name in sorted(WEIGHTS)))


# Each writes WEIGHTS near the given path, and returns the file to open.
EVERY_FORMAT = {
    "mindspore": lambda path: written(path, ckpt_bytes()),
    "torch": lambda path: written(path, zipped(torch_members())),
    "torch-deflated": lambda path: written(path, zipped(torch_members(), zipfile.ZIP_DEFLATED)),
    "torch-legacy": lambda path: written(path, torch_legacy_bytes()),
    "torch-tar": lambda path: written(path, torch_tar_bytes()),
    "safetensors": _safetensors,
    "pickle-2": lambda path: written(path, pickle.dumps(WEIGHTS, 2)),
    "paddle": lambda path: written(
        path, pickle.dumps({**WEIGHTS, "StructuredToParameterName@@": {}}, 4)
    ),
    "paddle-inference": _paddle_inference,
    "tensorflow": tf_bundle,
    "tensorflow-v1": lambda path: written(path, tf_single_file_bytes()),
    "hdf5": hdf5_file,
    "flax": lambda path: written(path, flax_bytes(WEIGHTS)),
    "darknet": lambda path: darknet_file(
        path, "[convolutional]\nfilters=2\nsize=2\n", *reversed(WEIGHTS.values())
    ),
    "npz": lambda path: written(path, _numpy_bytes(np.savez, **WEIGHTS)),
    "npz-compressed": lambda path: written(path, _numpy_bytes(np.savez_compressed, **WEIGHTS)),
    "npy-dict": lambda path: written(path, _numpy_bytes(np.save, WEIGHTS)),
    "onnx": _onnx,
    "gguf": gguf_file,
}
