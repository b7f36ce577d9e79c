import pytest

import ckpt_inspect as ci
from tests.encodings.adapted_models import adapted, llama, nn


def test_a_torch_norm_gives_its_epsilon_also_inside_a_dict():
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2, eps=1e-3))
    assert ci.open(model).description.document("modules") == {
        "0": {"kind": "Conv2d"},
        "1": {"eps": 1e-3},
    }
    assert ci.open({"net": model}).description.modules["net.1"] == {"eps": 1e-3}


def test_a_mindspore_norm_is_found_under_the_name_of_its_parameters():
    cells = pytest.importorskip("mindspore").nn
    model = cells.SequentialCell([cells.BatchNorm2d(2, eps=1e-3)])
    model[0].update_parameters_name("renamed.")
    checkpoint = ci.open(model)
    for name in checkpoint:
        assert checkpoint.description.modules[name.rpartition(".")[0]] == {"eps": 1e-3}


def test_transformers_and_peft_give_their_configurations():
    description = ci.open(adapted(llama(), ["q_proj"])).description
    assert description.config["num_key_value_heads"] == 1
    assert description.document("adapter_config.json")["lora_alpha"] == 5
