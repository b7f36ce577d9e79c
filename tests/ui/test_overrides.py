"""Each keyword that an error advises has a button."""

from pathlib import Path

import gguf
import numpy as np
import pytest

import ckpt_inspect as ci
from tests.builders import noise, saved, values_of
from tests.ui import live
from tests.ui.screen import Screen


def converting(source, target):
    screen = Screen(ci.workbench(source, target))
    screen.control("Output file").value = "out.npz"
    screen.press("Convert")
    return screen


@pytest.fixture
def blocks():
    kind = gguf.GGMLQuantizationType.Q8_0
    writer, codes = gguf.GGUFWriter("q.gguf", "test"), gguf.quantize(noise(4, 64), kind)
    writer.add_tensor("fc.weight", codes, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {"fc.weight": gguf.dequantize(codes, kind)}


def test_convert_allows_an_overflow():
    screen = converting({"fc.bias": np.array([1e6, 1], "f4")}, {"fc.bias": np.zeros(2, "f2")})
    assert not Path("out.npz").exists()
    screen.accept("Allow overflow")
    assert values_of("out.npz")["fc.bias"].tolist() == [np.inf, 1]


def test_convert_dequantizes(blocks):
    converting("q.gguf", {"fc.weight": np.zeros((4, 64), "f4")}).accept("Dequantize")
    np.testing.assert_equal(values_of("out.npz"), blocks)


def test_convert_takes_a_piece_as_it_is():
    piece = ci.open({"fc.bias": noise(3)}).marked("It is one rank's share.")
    screen = converting(piece, {"fc.bias": np.zeros(3, "f4")})
    screen.accept("Convert anyway")
    screen.accept("Take it as it is")
    np.testing.assert_equal(values_of("out.npz"), {"fc.bias": noise(3)})


def test_values_and_diff_dequantize(blocks):
    alone = Screen(ci.workbench("q.gguf"))
    alone.select("fc.weight")
    alone.values()
    alone.accept("Dequantize")
    assert "figures" in alone.values()
    pair = Screen(ci.workbench("q.gguf", blocks))
    pair.tab("Diff")
    pair.accept("Dequantize")
    assert pair.chips == {"all": 1, "same": 1}


def test_leave_to_replace_is_for_one_path_and_never_for_an_input():
    source = saved("source.npz", {"fc.bias": noise(3)})
    for name in ("out.npz", "other.npz"):
        Path(name).write_text("mine")
    screen = converting(source, {"fc.bias": np.zeros(3, "f4")})
    screen.control("Output file").value = "other.npz"
    screen.accept("Replace it")
    assert Path("out.npz").read_text() == Path("other.npz").read_text() == "mine"
    assert "other.npz exists already" in screen.notice
    for field, button in (("Output file", "Convert"), ("Mapping file", "Export")):
        screen.control(field).value = "source.npz"
        screen.press(button)
        assert "is an input" in screen.notice and not screen.board.notice["offers"]


def test_a_port_that_differs_is_written_only_when_asked():
    screen = Screen(live.bench("torch", wrong=False))
    screen.bench._verifier.models[1].register_forward_hook(lambda module, x, y: y.abs())
    screen.control("Output file").value = "net.pth"
    screen.press("Port")
    assert "Nothing was written" in screen.notice and not Path("net.pth").exists()
    assert "last run failed" in screen.board.head["warnings"][0]
    screen.accept("Write it anyway")
    assert Path("net.pth").exists() and screen.board.notice["kind"] == "error"


def test_the_chooser_asks_for_a_key_and_keeps_none():
    saved("net.ckpt", {"fc.bias": noise(3)}, key=b"0123456789abcdef")
    form = Screen(chooser := ci.workbench())
    key = form.control("Key")
    assert key.layout.display == "none"
    form.control("Source").value = "net.ckpt"
    form.control("Open").click()
    assert key.layout.display is None
    key.value = "0123456789abcdef"
    form.control("Open").click()
    np.testing.assert_equal(chooser.source["fc.bias"].read(), noise(3))
    assert key.value == ""


def test_the_chooser_takes_a_part_as_it_is():
    Path("net.cfg").write_text("[net]\nchannels=1\n[convolutional]\nfilters=2\nsize=1\n")
    header = np.array([0, 2, 0, 0, 0], "<i4").tobytes()
    Path("net.weights").write_bytes(header + np.arange(9, dtype="<f4").tobytes())
    form = Screen(chooser := ci.workbench())
    form.control("Source").value = "net.weights"
    form.control("Open").click()
    form.control("Take it as it is").click()
    assert next(iter(chooser.source.values())).read().tolist() == [0, 1]
