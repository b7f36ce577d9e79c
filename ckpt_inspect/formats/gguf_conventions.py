"""What llama.cpp's converter does to Transformers' tensors when it writes GGUF, by architecture."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from importlib.util import find_spec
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


def norms_as_named_before(written: Collection[str], others: Collection[str]) -> dict[str, str]:
    """For each block's norm in a GGUF file, its name with the ending that it has among `others`.

    GGUF's names for norms need not say where they run, so the writer's own table is asked. It
    serves all architectures at once, so only a norm with one partner counts.
    """
    if not find_spec("gguf"):  # a listing opens without it
        return {}
    import gguf

    ours, theirs = (
        {re.sub(r"\d+(?=\.)", "{bid}", name, count=1).rpartition(".")[0] for name in side}
        for side in (written, others)
    )
    links = [
        (gguf.TENSOR_NAMES[kind], before)
        for kind, names in gguf.TensorNameMap.block_mappings_cfg.items()
        for before in theirs.intersection(names)
        if gguf.TENSOR_NAMES.get(kind) in ours
    ]
    counts = Counter(name for link in links for name in link)
    endings = {
        now.partition("{bid}")[2]: before.partition("{bid}")[2]
        for now, before in links
        if "norm" in now and counts[now] == counts[before] == 1
    }
    found = (re.fullmatch(r"(blk\.\d+)(\.\w+)(\.\w+)", name) for name in written)
    return {m[0]: m[1] + endings[m[2]] + m[3] for m in found if m and m[2] in endings}
