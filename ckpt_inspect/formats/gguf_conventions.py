"""What llama.cpp's converter does to Transformers' tensors when it writes GGUF, by architecture."""

from __future__ import annotations

from typing import NamedTuple


class Written(NamedTuple):
    pairs_rotary: bool = False  # q and k go from half a head apart to neighbours
    adds_one: bool = False  # to each norm's scale, which Transformers stores centred on zero
    groups_qkv: bool = False  # a fused q, k and v goes from head by head to three blocks


def _all(architectures: str, written: Written) -> dict[str, Written]:
    return dict.fromkeys(architectures.split(), written)


ARCHITECTURES = {
    **_all(
        "llama olmo minicpm granite granitemoe deepseek arctic deci", Written(pairs_rotary=True)
    ),
    **_all("gemma gemma2 gemma3 nemotron", Written(adds_one=True)),
    **_all("bloom gptneox", Written(groups_qkv=True)),
    **_all("qwen2 qwen2moe qwen3 qwen3moe olmo2 olmoe phi2 phi3 stablelm starcoder2", Written()),
}


def architecture_of(model_type: str) -> str:
    """GGUF's name for one of Transformers' model types, where only the spelling differs."""
    return model_type.removesuffix("_text").replace("_", "")
