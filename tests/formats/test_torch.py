"""Files saved by the real torch."""

import argparse
import io
import pickle
import zipfile
from pathlib import PurePosixPath

import numpy as np
import pytest

import ckpt_inspect as ci
from ckpt_inspect.dtypes import NAMES
from ckpt_inspect.frameworks import to_array
from ckpt_inspect.storage import RawBytes
from tests.formats import builders
from tests.formats.builders import assert_holds

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3))
        self.scale = nn.Parameter(torch.rand(1))
        self.register_buffer("mean", torch.rand(1))

    def forward(self, x):
        return self.body(x - self.mean) * self.scale


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Marked(torch.Tensor):
    pass


def arrays(state, prefix=""):
    return {prefix + name: to_array(tensor).copy() for name, tensor in state.items()}


@pytest.fixture(params=["zip", "legacy", "protocol 4"])
def saved(request, tmp_path):
    def save(thing, **options):
        zipped, protocol = request.param != "legacy", 4 if request.param == "protocol 4" else 2
        torch.save(
            thing, tmp_path / "m", _use_new_zipfile_serialization=zipped, pickle_protocol=protocol
        )
        return ci.open(tmp_path / "m", **options)

    return save


def test_every_dtype(saved):
    names = [name for name in NAMES if hasattr(torch, name) and not name.endswith("int4")]
    state = {name: torch.arange(1.0, 7).reshape(2, 3).to(getattr(torch, name)) for name in names}
    checkpoint = saved(state)
    assert_holds(checkpoint, arrays(state))
    assert checkpoint.framework == "torch"
    assert all(isinstance(tensor.storage, RawBytes) for tensor in checkpoint.values())


def test_views_of_one_storage(saved):
    base = torch.rand(6, 8)
    views = [base, base.T, base[2:4], base[:, 1::3], base[1, 1], base[:1].expand(4, 8), base[:0]]
    views += [base.diagonal(), base.unfold(1, 3, 2), base[:, None], torch._neg_view(base)]
    assert_holds(saved(views), {str(i): view.resolve_neg().numpy() for i, view in enumerate(views)})


def test_lazily_conjugated(saved):
    assert saved({"z": torch.tensor([1 + 2j]).conj()})["z"].read() == [1 - 2j]


def test_a_training_checkpoint(saved):
    net = Net()
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.rand(2, 2, 3, 3)).sum().backward()
    optimizer.step()
    extras = {
        "args": argparse.Namespace(lr=0.1, out=PurePosixPath("/a/b")),
        "best": np.float64(0.5),
    }
    extras |= {"losses": [0.5] * 100, "device": torch.device("cpu"), "type": torch.half, 3: b"x"}
    checkpoint = saved({"model": net.state_dict(), "optimizer": optimizer.state_dict(), **extras})
    assert list(checkpoint)[: len(net.state_dict())] == [f"model.{n}" for n in net.state_dict()]
    assert checkpoint["optimizer.state.1.exp_avg"].shape == (3, 2, 1, 1)
    expected = {"args.lr": 0.1, "args.out": "/a/b", "best": 0.5, "losses": [0.5] * 100}
    expected |= {"device": "cpu", "type": "torch.float16", "3": "<bytes>"}
    assert expected.items() <= checkpoint.metadata.items()


def test_a_whole_model_gives_its_state_dict(saved):
    net = Net()
    net.register_buffer("transient", torch.ones(1), persistent=False)
    net.cached = torch.ones(2)
    net.again = net.body[0]
    checkpoint = saved(net)
    assert_holds(checkpoint, arrays(net.state_dict()))
    assert not checkpoint.metadata


def test_unknown_classes_are_placeholders_that_keep_their_tensors(saved):
    net, loop = Net(), Holder(text="x")
    loop.itself = loop
    checkpoint = saved({"ema": Holder(module=net, decay=0.9), "config": loop})
    assert_holds(checkpoint, arrays(net.state_dict(), "ema.module."))
    assert checkpoint.metadata == {"config": f"<{__name__}.Holder>"}


def test_subclasses_attributes_and_a_bare_tensor(saved):
    plain, noted = torch.rand(2), torch.rand(3)
    noted.note = "x"
    assert_holds(saved([plain.as_subclass(Marked), noted]), arrays({"0": plain, "1": noted}))
    assert_holds(saved(plain), arrays({"tensor": plain}))


def test_sparse_tensors_are_given_dense(saved):
    dense = torch.tensor([[0, 2.0, 0], [0, 0, 0], [3, 0, 4], [0, 0, 5]])
    state = {"coo": dense.to_sparse(), "csr": dense.to_sparse_csr(), "csc": dense.to_sparse_csc()}
    assert_holds(saved(state), dict.fromkeys(state, dense.numpy()))


def test_quantised_tensors_are_listed_and_dequantised_on_request(saved):
    x, scales, zeros = torch.randn(2, 3), torch.tensor([0.1, 0.2]), torch.tensor([0, 3])
    state = {
        "whole": torch.quantize_per_tensor(x, 0.1, 120, torch.quint8),
        "rows": torch.quantize_per_channel(x, scales, zeros, 0, torch.qint8),
    }
    assert [tensor.dtype for tensor in saved(state).values()] == ["quint8", "qint8"]
    with pytest.raises(ci.CheckpointError, match="dequantize=True"):
        saved(state)["rows"].read()
    assert_holds(
        saved(state, dequantize=True), arrays({n: t.dequantize() for n, t in state.items()})
    )


def test_meta_tensors_are_a_listing(saved):
    checkpoint = saved({"w": torch.empty(2, 3, device="meta", dtype=torch.half)})
    assert (checkpoint["w"].shape, checkpoint["w"].dtype) == ((2, 3), "float16")
    assert not checkpoint.has_values


def test_a_file_without_tensors_says_so(saved):
    with pytest.raises(ci.CheckpointError, match="holds no tensors"):
        saved(argparse.Namespace(lr=1))


@pytest.mark.parametrize("traced", [False, True])
def test_torchscript(traced, tmp_path):
    net = Net().eval()
    script = torch.jit.trace(net, torch.rand(1, 2, 3, 3)) if traced else torch.jit.script(net)
    script.save(tmp_path / "m.pt")
    assert_holds(ci.open(tmp_path / "m.pt"), arrays(script.state_dict()))


def test_frozen_torchscript_gives_its_constants(tmp_path):
    layer = nn.Linear(2, 3, bias=False).eval()
    torch.jit.freeze(torch.jit.script(layer)).save(tmp_path / "m.pt")
    assert_holds(ci.open(tmp_path / "m.pt"), arrays({"constants.0": layer.weight}))


@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_in_a_plain_pickle(protocol, tmp_path):
    state = {"small": torch.rand(2, 3).T, "large": torch.rand(200, 200)}
    checkpoint = ci.open(builders.written(tmp_path / "m.pkl", pickle.dumps(state, protocol)))
    assert_holds(checkpoint, arrays(state))
    assert checkpoint.framework == "torch"


def test_big_endian_is_read_as_torch_reads_it(tmp_path):
    torch.save({"w": torch.tensor([1.0, 2.0]), "z": torch.tensor([1 + 2j])}, out := io.BytesIO())
    with zipfile.ZipFile(out) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    path = builders.written(tmp_path / "m", builders.zipped(members | {"archive/byteorder": "big"}))
    assert_holds(ci.open(path), arrays(torch.load(path)))


@pytest.mark.parametrize("kind", ["torch", "torch-legacy", "torch-tar"])
def test_torch_agrees_with_the_builders(kind, tmp_path):
    path = builders.EVERY_FORMAT[kind](tmp_path / "m")
    assert_holds(ci.open(path), arrays(torch.load(path, weights_only=False)))


def test_a_dict_of_live_tensors():
    net = Net().to(torch.bfloat16)
    checkpoint = ci.open({"model": net.state_dict(), "ema": net, "epoch": 2})
    assert_holds(checkpoint, arrays(net.state_dict(), "model.") | arrays(net.state_dict(), "ema."))
    assert (checkpoint.framework, checkpoint.metadata) == ("torch", {"epoch": 2})
    assert_holds(ci.open(net.named_parameters()), arrays(dict(net.named_parameters())))
