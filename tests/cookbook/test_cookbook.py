"""Runs each recipe of docs/cookbook.md on its own stand-ins, and on small MindSpore networks."""

import re
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
import torch

import ckpt_inspect as ci
from tests.builders import assert_same
from tests.cookbook import files, networks
from tests.cookbook.files import trained

PAGE = (Path(__file__).parents[2] / "docs" / "cookbook.md").read_text("utf-8")
SET_UP, *RECIPES = PAGE.split("\n## ")


def run(text, **names):
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", text)), names)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda text: text.partition("\n")[0])
def test_a_recipe_runs_alone_in_an_empty_folder(recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(SET_UP + recipe)
    for path in re.findall(r'"(out/.*?)"', recipe):
        assert len(ci.open(path))


@pytest.fixture(scope="module")
def network_files(tmp_path_factory):
    ms.runtime.launch_blocking()  # its waiting threads would starve the other tests
    folder = tmp_path_factory.mktemp("cookbook")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        files.write()
    return folder


@pytest.fixture
def run_recipe(network_files, monkeypatch):
    def run_recipe(heading, **names):
        (recipe,) = (text for text in RECIPES if text.startswith(heading))
        run(re.sub(r"(?s)<details>.*?</details>", "", recipe), ci=ci, **names)

    monkeypatch.chdir(network_files)
    return run_recipe


def stored(path):
    return {name: value.asnumpy() for name, value in ms.load_checkpoint(path).items()}


def loaded(net, path, extra=()):
    """The network's weights once MindSpore has loaded a file that holds exactly those."""
    parameters = ms.load_checkpoint(path)
    assert set(parameters) == {p.name for p in net.get_parameters()} | set(extra)
    assert ms.load_param_into_net(net, parameters, strict_load=True)[0] == []
    return {p.name: p.asnumpy() for p in net.get_parameters()}


def under(prefix, weights):
    return {n.removeprefix(prefix): v for n, v in weights.items() if n.startswith(prefix)}


def test_tensorflow_bert_and_back(run_recipe):
    run_recipe("TensorFlow BERT", source="bert_model.ckpt")
    assert_same(loaded(networks.bert(), "out/bert.ckpt"), trained(networks.bert()))
    assert_same(dict(np.load("out/bert_tensorflow.npz")), files.tensorflow_bert())


def test_a_torch_cnn_gives_the_same_outputs(run_recipe):
    run_recipe("A torch CNN")
    loaded(net := networks.mobile(), "out/mobilenet.ckpt")
    expected = files.torch_mobile()(torch.from_numpy(files.IMAGES)).detach().numpy()
    np.testing.assert_allclose(net(ms.Tensor(files.IMAGES)).asnumpy(), expected, rtol=1e-4)


def test_darknet(run_recipe):
    run_recipe("Darknet")
    weights = loaded(networks.yolo(), "out/yolo.ckpt")
    assert_same(under("backbone.", weights), trained(networks.darknet()))
    assert_same(under("head.", weights), under("head.", stored("untrained/yolo.ckpt")))


def test_paddle_ernie_with_its_side_files(run_recipe):
    run_recipe("Paddle ERNIE")
    assert_same(loaded(networks.bert(), "out/ernie.ckpt"), trained(networks.bert(), 1))
    for name in ("vocab.txt", "model_config.json"):
        assert Path("out", name).read_bytes() == Path("ernie", name).read_bytes()


def test_a_folder_of_arrays(run_recipe):
    run_recipe("A folder of")
    expected = trained(networks.gpt2())
    expected["lm_head.weight"] = expected["word_embedding.embedding_table"]
    assert_same(loaded(networks.gpt2(), "out/gpt2.ckpt"), expected)


def test_a_classifier_into_a_detector(run_recipe):
    run_recipe("A classifier into")
    moves = {"^layer3": "roi_head.res5", "^layer": "backbone.layer"}
    moved = files.renamed(trained(networks.classifier()), moves)
    del moved["fc.weight"], moved["fc.bias"]
    expected = {n: v.astype("float16") if v.ndim == 4 else v for n, v in moved.items()}
    found = loaded(networks.detector(), "out/detector.ckpt")
    assert_same(found, stored("untrained/detector.ckpt") | expected)
    assert_same(stored("out/backbone.ckpt"), {n: v.astype("float16") for n, v in moved.items()})


def test_resizing(run_recipe):
    run_recipe("A narrower or wider")
    wide = loaded(networks.classifier((4, 8, 12), 3), "out/wide.ckpt")
    for name, old in trained(networks.classifier()).items():
        tiled = np.tile(old, [2] * old.ndim)[tuple(map(slice, wide[name].shape))]
        np.testing.assert_array_equal(wide[name], tiled)
    long, short = loaded(networks.bert(60, 24), "out/long_bert.ckpt"), trained(networks.bert())
    words, places = (f"{kind}_embedding.embedding_table" for kind in ("word", "position"))
    np.testing.assert_array_equal(long[words][:50], short[words])
    np.testing.assert_allclose(long[words][59], short[words].mean(0), rtol=1e-6)
    rows = torch.from_numpy(short[places].T[None])
    stretched = torch.nn.functional.interpolate(rows, 24, mode="linear")[0].T
    np.testing.assert_allclose(long[places], stretched, rtol=1e-6)


def test_inference_weights(run_recipe):
    run_recipe("A training checkpoint")
    model, average = (trained(networks.classifier(), seed) for seed in (2, 3))
    average |= {name: values for name, values in model.items() if "moving" in name}
    assert_same(loaded(networks.classifier(), "out/model.ckpt"), model)
    assert_same(loaded(networks.classifier(), "out/ema.ckpt"), average)
    assert_same(loaded(networks.conv_bn(4, 6), "out/layer2.ckpt"), under("layer2.", average))


def test_mindspore_takes_the_step_that_torch_would_have_taken(run_recipe):
    run_recipe("Resuming")
    net, trainer = files.mindspore_trainer()
    loaded(trainer, "out/resume.ckpt", extra=("epoch_num", "step_num"))
    assert [stored("out/resume.ckpt")[name] for name in ("epoch_num", "step_num")] == [3, 5]
    trainer(ms.Tensor(files.BATCH), ms.Tensor(np.ones((16, 2), "float32")))
    expected = files.torch_training(steps=6)["model"]
    for parameter in net.get_parameters():
        np.testing.assert_allclose(parameter.asnumpy(), expected[parameter.name], atol=1e-5)


def test_slots_go_through_their_parameters_ops():
    net, trainer = files.mindspore_trainer()
    weights = {p.name: p for p in trainer.get_parameters()}
    source, expected = {}, {}
    for seed, (ours, theirs) in enumerate(
        [("", ""), ("moment1.", "/Adam"), ("moment2.", "/Adam_1")]
    ):
        values = trained(net, seed)
        rules = {"weight$": "kernel", r"\.": "/", "$": theirs}
        source |= files.renamed(values, rules, transposed=True)
        expected |= files.renamed(values, {"^": ours})
    source = ci.open(source, framework="tensorflow")
    ci.load_into(trainer, source, ci.propose(source, trainer))
    assert_same({name: weights[name].asnumpy() for name in expected}, expected)


def test_several_sources_and_ranks(run_recipe):
    run_recipe("Several sources")
    body, head = (trained(networks.classifier(), seed) for seed in (0, 5))
    expected = body | {name: head[name] for name in ("fc.weight", "fc.bias")}
    assert_same(loaded(networks.classifier(), "out/mixed.ckpt"), expected)
    assert_same(loaded(networks.attention(), "out/whole.ckpt"), trained(networks.attention()))
