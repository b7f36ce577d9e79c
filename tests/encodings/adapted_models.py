"""Tiny models with trained adapters, made by peft, and what they compute."""

import copy

import pytest

import ckpt_inspect as ci
from ckpt_inspect.encodings import decode

torch = pytest.importorskip("torch")
peft = pytest.importorskip("peft")
transformers = pytest.importorskip("transformers")
nn = torch.nn

TOKENS = torch.tensor([[1, 5, 3, 9, 2]])


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.line = nn.Embedding(12, 8), nn.Conv1d(8, 8, 3, padding=1)
        self.plane, self.point = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 3, 1)
        self.attention = nn.MultiheadAttention(8, 2)
        self.square, self.wide = nn.Linear(6, 6), nn.Linear(6, 10)

    def forward(self, tokens):
        x = self.table(tokens)
        x = self.line(self.attention(x, x, x)[0].mT).mT
        return self.wide(self.square(self.point(self.plane(x[None]))))


def llama(kind="AutoModelForCausalLM", **options):
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2, "vocab_size": 16}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "pad_token_id": 0}
    config = transformers.LlamaConfig(**sizes | heads | options)
    return getattr(transformers, kind).from_config(config).eval()


def gpt2(**options):
    sizes = {"n_embd": 8, "n_layer": 2, "n_head": 2, "vocab_size": 16, "n_positions": 8}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, **options)
    return transformers.GPT2LMHeadModel(config).eval()


def trained(model):
    torch.manual_seed(1)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


def adapted(base, targets, **options):
    config = peft.LoraConfig(target_modules=targets, **{"r": 2, "lora_alpha": 5} | options)
    return trained(peft.get_peft_model(copy.deepcopy(base), config))


def output(model):
    with torch.no_grad():
        result = model(TOKENS)
    return getattr(result, "logits", result)


def assert_computes_like(model, plain, tensors):
    """`plain` must differ from the model until it has the tensors, and agree after."""
    state = {name.removeprefix("base_model.model."): t.read() for name, t in tensors.items()}
    wanted, plain = output(model), copy.deepcopy(plain)
    assert output(plain).shape != wanted.shape or not torch.allclose(
        output(plain), wanted, atol=1e-3
    )
    plain.load_state_dict({name: torch.tensor(values) for name, values in state.items()})
    torch.testing.assert_close(output(plain), wanted, atol=1e-4, rtol=1e-4)


def decoded(thing):
    checkpoint = ci.open(thing)
    return decode(checkpoint, checkpoint.description)


def doubts(decoding):
    return " ".join(d.text for steps in decoding.steps.values() for s in steps for d in s.doubts)
