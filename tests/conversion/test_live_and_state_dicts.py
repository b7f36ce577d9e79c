"""What torch and MindSpore keep beside their weights, and where their own loaders go wrong."""

import mindspore as ms
import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn

import ckpt_inspect as ci


class WithExtra(nn.Linear):
    def __init__(self, extra=None):
        super().__init__(2, 2)
        self.extra = extra

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


def network(extra=None):
    return nn.Sequential(nn.InstanceNorm1d(3, track_running_stats=True), WithExtra(extra))


@pytest.mark.parametrize(
    "extra", [None, 3, {}, {"steps": (1, [2.5, "a"]), "scale": torch.ones(1)}, torch.ones(1)]
)
@pytest.mark.parametrize("metadata", [None, True])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_state_dict_still_loads_strictly(extra, metadata, is_nested, tmp_path):
    state, source = network(extra).state_dict(), tmp_path / "a.pth"
    torch.save({"state_dict": state} if is_nested else state, source)
    mapping = ci.extract(source) if is_nested else None
    report = ci.convert(source, mapping, tmp_path / "b.pth", metadata=metadata)
    again = torch.load(report.path)
    (loaded := network("unset")).load_state_dict(again)
    assert (repr(loaded[1].extra), again._metadata) == (repr(extra), state._metadata)
    assert not report.notes


@pytest.mark.parametrize("extra", [{1: "a"}, {"seen": {1, 2}}, torch.float16])
def test_an_extra_state_that_would_change_is_reported(extra, tmp_path):
    torch.save(network(extra).state_dict(), tmp_path / "a.pth")
    report = ci.convert(tmp_path / "a.pth", None, tmp_path / "b.pth")
    assert "not carried over: 1._extra_state" in str(report)


def test_another_model_gets_no_extra_state(tmp_path):
    torch.save(nn.Sequential(WithExtra(3), nn.Linear(2, 5)).state_dict(), tmp_path / "a.pth")
    target = nn.ModuleDict({"stem": nn.Linear(2, 2), "head": nn.Linear(2, 5)})
    mapping = ci.propose(tmp_path / "a.pth", target).confirm("*")
    target.load_state_dict(
        torch.load(ci.convert(tmp_path / "a.pth", mapping, tmp_path / "b.pth").path)
    )


@pytest.mark.parametrize("form", ["file", "dict", "live"])
def test_every_form_of_a_model_keeps_its_states(form, tmp_path):
    model = network({"steps": 3}).append(nn.utils.spectral_norm(nn.Linear(2, 2)))
    torch.save(state := model.state_dict(), tmp_path / "a.pth")
    source = {"file": tmp_path / "a.pth", "dict": state, "live": model}[form]
    again = torch.load(ci.convert(source, None, tmp_path / "b.pth").path)
    assert "spectral_norm" in state._metadata["2"] and again._metadata == state._metadata
    assert again["1._extra_state"] == {"steps": 3} and again.keys() == state.keys()
    report = ci.convert(source, None, tmp_path / "b.ckpt")
    assert "not carried over: 1._extra_state" in str(report)


@pytest.mark.parametrize(("extra", "note"), [(5, "target's own value"), ({1: 2}, "load will miss")])
def test_the_target_decides_which_modules_have_an_extra_state(extra, note, tmp_path):
    source = nn.Sequential(WithExtra(3), nn.Linear(2, 2))
    target = nn.Sequential(nn.Linear(2, 2), WithExtra(extra))
    mapping = ci.propose(source, target).confirm("*")
    report = ci.convert(source, mapping, tmp_path / "b.pth", target=target)
    assert f"{note}: 1._extra_state" in str(report) and "over: 0._extra_state" in str(report)
    states = {n: v for n, v in torch.load(report.path).items() if n.endswith("_extra_state")}
    assert states == ({"1._extra_state": 5} if extra == 5 else {})


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_layer_is_not_loaded_into():
    plain = nn.Sequential(nn.Linear(8, 4), nn.LayerNorm(4))
    model = torch.ao.quantization.quantize_dynamic(plain, {nn.Linear})
    mapping = ci.propose(model, model).confirm("*")
    with pytest.raises(ci.CheckpointError, match="before it is quantised"):
        ci.load_into(model, model, mapping)
    assert ci.load_into(model, model, mapping.keep("0.*")).loaded == ["1.weight", "1.bias"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("as_dict", [False, True])
def test_a_live_quantised_model_gives_its_weights(as_dict):
    plain = nn.ModuleDict({"fc": nn.Linear(8, 4), "rnn": nn.GRU(8, 5)})
    model = torch.ao.quantization.quantize_dynamic(plain, {nn.Linear, nn.GRU})
    opened = ci.open(model.state_dict() if as_dict else model, dequantize=True)
    np.testing.assert_equal(opened["fc.weight"].read(), model["fc"].weight().dequantize().numpy())
    assert {(15, 8), (15, 5)} <= {tensor.read().shape for tensor in opened.values()}


def test_load_into_writes_into_the_memory_of_a_parameter():
    source, target = nn.Linear(4, 3), nn.Linear(4, 3)
    decoder = target.weight.detach().t()
    ci.load_into(target, source, ci.propose(source, target).confirm("*"))
    assert torch.equal(decoder, source.weight.t())
    assert decoder.data_ptr() == target.weight.data_ptr() != source.weight.data_ptr()
    target(torch.ones(4)).sum().backward()
    torch.optim.SGD(target.parameters(), 1).step()
    assert torch.equal(decoder, source.weight.t() - 1)


@pytest.mark.parametrize("second", [1, 2])
def test_parameters_that_overlap_get_their_own_values(second):
    memory = torch.zeros(2, 3)
    target = nn.ParameterDict({"a": nn.Parameter(memory), "b": nn.Parameter(memory.t())})
    source = {"a": np.ones((2, 3), "f"), "b": np.full((3, 2), second, "f")}
    ci.load_into(target, source, ci.propose(source, target).confirm("*"))
    assert (target["a"].unique().item(), target["b"].unique().item()) == (1, second)
    assert (target["a"].data_ptr() == target["b"].data_ptr()) == (second == 1)


@pytest.mark.parametrize("names_target", [False, True])
def test_the_report_says_where_mindspores_loader_goes_wrong(names_target, tmp_path):
    def cell():
        made = ms.nn.Cell(auto_prefix=False)
        made.a, made.b = ms.nn.Dense(2, 2, has_bias=False), ms.nn.Dense(2, 2, has_bias=False)
        made.register_buffer("mean", ms.Tensor(np.zeros(2, "f")))
        return made

    source = {"a.weight": np.ones((2, 2), "f"), "b.weight": np.full((2, 2), 2, "f")}
    source["mean"] = np.full(2, 3, "f")
    mapping = ci.propose(source, cell()).confirm("*")
    report = ci.convert(
        source, mapping, tmp_path / "m.ckpt", target=cell() if names_target else None
    )
    assert "are named 'weight'" in report.notes[0] and "buffers such as 'mean'" in report.notes[1]
    (advised := cell()).load_state_dict(ms.load_checkpoint(str(report.path)))
    ci.load_into(ours := cell(), source, mapping)
    for net in (advised, ours):
        assert [float(t.max()) for t in (net.a.weight, net.b.weight, net.mean)] == [1, 2, 3]


@pytest.mark.parametrize("auto_prefix", [False, True])
def test_a_port_says_so_too_though_its_run_hides_the_clash(auto_prefix, tmp_path):
    class Net(ms.nn.Cell):
        def __init__(self):
            super().__init__(auto_prefix=auto_prefix)
            self.a = ms.nn.SequentialCell(ms.nn.Dense(4, 4), ms.nn.Tanh(), ms.nn.Dense(4, 4))
            self.b = ms.nn.SequentialCell(ms.nn.Dense(4, 4))

        def construct(self, x):
            return self.b(ms.ops.tanh(self.a(x)))

    torch.manual_seed(0)
    source = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    result = ci.port(source, Net(), torch.randn(3, 4).numpy(), tmp_path / "m.ckpt", progress=False)
    assert result.ok and ("auto_prefix=False" in str(result)) == (not auto_prefix)
    (fresh := Net()).load_state_dict(ms.load_checkpoint(str(result.path)))
    np.testing.assert_equal(fresh.b[0].weight.asnumpy(), source[4].weight.detach().numpy())


def test_mindspore_lacks_float8_and_complex_in_safetensors(tmp_path):
    for dtype, code in ((ml_dtypes.float8_e4m3fn, "F8_E4M3"), (np.complex64, "C64")):
        path = ci.convert({"w": np.ones(4, dtype)}, None, tmp_path / f"{code}.safetensors").path
        with pytest.raises(Exception, match=code):
            ms.load_checkpoint(str(path), format="safetensors")["w"].asnumpy()
