"""Fuller versions of the cookbook's stand-in files. `write()` puts them in the current folder.

Most sources are made from a MindSpore network's random weights by the source framework's naming
and layout rules, so a right conversion gives those weights back.
"""

import pickle
import re
import struct
import zlib
from pathlib import Path

import mindspore as ms
import numpy as np
import torch

from tests.cookbook import networks
from tests.formats.builders import tf_bundle

IMAGES = np.random.default_rng(0).standard_normal((2, 3, 6, 6)).astype("float32")
BATCH = np.random.default_rng(1).standard_normal((16, 4)).astype("float32")
LEARNING_RATE = 0.01
_TORCH_NORM = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean"}
_TORCH_NORM |= {"moving_variance": "running_var"}


def trained(net, seed=0):
    """Random weights under the network's names, the same for the same name and seed."""
    weights = {}
    for parameter in net.get_parameters():
        random = np.random.default_rng([seed, zlib.crc32(parameter.name.encode())])
        weights[parameter.name] = random.uniform(0.1, 1, parameter.shape).astype("float32")
    return weights


def renamed(weights, rules, *, transposed=False):
    result = {}
    for name, values in weights.items():
        turn = transposed and name.endswith(".weight")
        for old, new in rules.items():
            name = re.sub(old, new, name)
        result[name] = np.ascontiguousarray(values.T) if turn else values
    return result


def save_mindspore(weights, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows = [{"name": name, "data": ms.Tensor(values)} for name, values in weights.items()]
    ms.save_checkpoint(rows, path, **options)


def save_torch(weights, path):
    torch.save({n: torch.from_numpy(v) for n, v in renamed(weights, _TORCH_NORM).items()}, path)


def tensorflow_bert():
    rules = {
        r"(\w+)_embedding\.embedding_table": r"embeddings.\1_embeddings",
        "embedding_layernorm": "embeddings.layernorm",
        "layernorm": "LayerNorm",
        r"layers\.": "layer_",
        r"attention\.attention\.(\w+)_layer": r"attention.self.\1",
        "(intermediate|pooler)": r"\1.dense",
        "weight$": "kernel",
        "^": "bert.",
        r"\.": "/",
    }
    return renamed(trained(networks.bert()), rules, transposed=True)


def _bert():
    weights = tensorflow_bert()
    slots = {f"{n}/{slot}": v * 2 for n, v in weights.items() for slot in ("adam_m", "adam_v")}
    everything = dict(sorted((weights | slots | {"global_step": np.float32(9)}).items()))
    tf_bundle(Path("bert_model.ckpt"), everything)


def torch_mobile():
    torch.manual_seed(0)
    nn = torch.nn
    layers = [nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)]
    layers += [nn.Conv2d(4, 4, 3, padding=1, groups=4, bias=False), nn.BatchNorm2d(4)]
    layers += [nn.Conv2d(4, 6, 1, bias=False), nn.BatchNorm2d(6)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 5))
    for values in model.state_dict().values():
        if values.ndim == 1:
            values.uniform_(0.5, 1.5)
    return model.eval()


def _darknet():
    weights, data = trained(networks.darknet()), struct.pack("<3iQ", 0, 2, 0, 0)
    for layer in (name.removesuffix("conv.weight") for name in weights if name.endswith("weight")):
        for leaf in ("bn.beta", "bn.gamma", "bn.moving_mean", "bn.moving_variance", "conv.weight"):
            data += weights[layer + leaf].tobytes()
    Path("darknet53.weights").write_bytes(data)


def _ernie():
    rules = {
        r"(\w+)_embedding\.embedding_table": r"embeddings.\1_embeddings.weight",
        "embedding_layernorm": "embeddings.layer_norm",
        r"attention\.attention\.(\w)\w+": r"self_attn.\1_proj",
        r"attention\.output\.dense": "self_attn.out_proj",
        r"attention\.output\.layernorm": "norm1",
        "intermediate": "linear1",
        r"output\.dense": "linear2",
        r"output\.layernorm": "norm2",
        "pooler": "pooler.dense",
        "^": "ernie.",
    }
    weights = renamed(trained(networks.bert(), 1), rules | _TORCH_NORM, transposed=True)
    Path("ernie").mkdir()
    Path("ernie/model_state.pdparams").write_bytes(pickle.dumps(weights, protocol=4))
    Path("ernie/vocab.txt").write_text("[PAD]\n的\n", "utf-8")
    Path("ernie/model_config.json").write_text('{"hidden_size": 8}')


def _gpt2():
    weights = trained(networks.gpt2())
    del weights["lm_head.weight"]  # tied
    rules = {
        r"word_embedding\..*": "wte",
        r"position_embedding\..*": "wpe",
        r"blocks\.": "h",
        "final_layernorm": "ln_f",
        "layernorm": "ln_",
        "attention": "attn",
        "feedforward": "mlp",
        "weight$": "w",
        "gamma$": "g",
        "(bias|beta)$": "b",
    }
    Path("gpt2").mkdir()
    for name, values in renamed(weights, rules, transposed=True).items():
        np.save(f"gpt2/model.{name}.npy", values[None] if name.endswith(".w") else values)


def _training_run():
    model, average = (trained(networks.classifier(), seed) for seed in (2, 3))
    weights = renamed(model, {"^": "network."})
    weights |= renamed(
        {n: v for n, v in average.items() if "moving" not in n}, {"^": "ema.network."}
    )
    weights |= renamed(trained(networks.classifier(), 4), {"^": "moments.network."})
    state = {"global_step": np.int32([9]), "learning_rate": np.float32([0.1])}
    save_mindspore(weights | state, "net-90_625.ckpt", append_dict={"epoch_num": 90})


def torch_training(steps):
    torch.manual_seed(0)
    model = torch.nn.Sequential()
    for name, layer in zip(
        ("fc1", "act", "fc2", "fc3"),
        (torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.Linear(6, 6), torch.nn.Linear(6, 2)),
        strict=True,
    ):
        model.add_module(name, layer)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(torch.from_numpy(BATCH)) - 1).square().mean().backward()
        optimizer.step()
    return {"epoch": 3, "model": model.state_dict(), "optimizer": optimizer.state_dict()}


def mindspore_trainer():
    net = networks.perceptron()
    optimizer = ms.nn.Adam(net.trainable_params(), LEARNING_RATE)
    return net, ms.nn.TrainOneStepCell(ms.nn.WithLossCell(net, ms.nn.MSELoss()), optimizer)


def _ranks():
    whole = trained(networks.attention())
    for rank in (0, 1):
        pieces = whole | {"proj.weight": np.split(whole["proj.weight"], 2, 1)[rank].copy()}
        for name in ("qkv.weight", "qkv.bias"):
            blocks = np.split(whole[name], 3)
            pieces[name] = np.concatenate([np.split(block, 2)[rank] for block in blocks])
        save_mindspore(pieces, f"ranks/rank_{rank}/net.ckpt")


def write():
    for make in (_bert, _darknet, _ernie, _gpt2, _training_run, _ranks):
        make()
    torch.save(torch_mobile().state_dict(), "mobilenet.pth")
    torch.save(torch_training(steps=5), "last.pt")
    save_torch(trained(networks.classifier()), "classifier.pth")
    save_torch(trained(networks.classifier(), 5), "finetuned.pth")
    save_mindspore(trained(networks.classifier()), "narrow.ckpt")
    save_mindspore(trained(networks.bert()), "short_bert.ckpt")
    untrained = {
        "bert": networks.bert(),
        "long_bert": networks.bert(words=60, places=24),
        "mobilenet": networks.mobile(),
        "yolo": networks.yolo(),
        "gpt2": networks.gpt2(),
        "classifier": networks.classifier(),
        "detector": networks.detector(),
        "wide": networks.classifier(widths=(4, 8, 12), classes=3),
        "trainer": mindspore_trainer()[1],
    }
    Path("untrained").mkdir()
    for name, net in untrained.items():
        ms.save_checkpoint(net, f"untrained/{name}.ckpt")
    Path("out").mkdir()
