"""Change the code of library models, and count the causes that `verify` names.

`python -m benchmarks.porting.library_faults [MODEL ...]`
"""

import re
import sys

import numpy as np
import torch
import transformers

import ckpt_inspect as ci

from .libraries import as_if_trained, built, inputs_like


def setting(name, value):
    """Sets an attribute of every module that has it."""

    def change(model):
        owners = [module for module in model.modules() if name in vars(module)]
        assert owners, name
        for module in owners:
            setattr(module, name, value)

    return change


def rope(**parameters):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4} | parameters}


# The model, a change of its configuration or of itself, and what the cause must say.
FAULTS = [
    ("bert", {"hidden_act": "gelu_new"}, "GELU"),
    ("bert", {"hidden_act": "relu"}, "ReLU"),
    ("bert", {"layer_norm_eps": 1e-3}, "epsilon"),
    ("bert", {"num_attention_heads": 2}, "number of heads"),
    ("bert", {"is_decoder": True}, "causal"),
    ("bert", setting("scaling", 1.0), "attention scale"),
    ("albert", {"hidden_act": "silu"}, "SiLU"),
    ("gpt2", {"scale_attn_weights": False}, "attention scale"),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "attention scale"),
    ("gpt2", {"activation_function": "quick_gelu"}, "quick GELU"),
    ("gpt2", {"num_attention_heads": 8}, "number of heads"),
    ("neox", rope(rope_theta=100.0, partial_rotary_factor=1.0), "rotary"),
    ("neox", {"use_parallel_residual": False}, "residual"),
    ("neox", setting("scaling", 0.1), "attention scale"),
    ("gemma2", {"query_pre_attn_scalar": 8}, "attention scale"),
    ("gemma2", {"final_logit_softcapping": 2.0}, "cap"),
    ("gemma2", {"sliding_window": 4}, "window"),
    ("gemma2", {"rms_norm_eps": 1e-2}, "epsilon"),
    ("qwen3", rope(rope_theta=1e6), "rotary base"),
    ("qwen3", rope(rope_type="linear", factor=4.0), "rotary"),
    ("qwen3", {"hidden_act": "gelu"}, "GELU"),
    ("qwen3", setting("scaling", 0.125), "attention scale"),
    ("mixtral", {"num_experts_per_tok": 1}, "top|experts"),
    ("mixtral", rope(rope_theta=500.0), "rotary base"),
    ("t5", {"layer_norm_epsilon": 1e-2}, "epsilon"),
    ("t5", {"feed_forward_proj": "gated-silu"}, "SiLU"),
    ("bart", {"scale_embedding": True}, "scal"),
    ("bart", {"activation_function": "relu"}, "ReLU"),
    ("bart", {"decoder_attention_heads": 2}, "number of heads"),
    ("whisper", {"activation_function": "gelu_new"}, "GELU"),
    ("wav2vec2", {"feat_extract_activation": "relu"}, "ReLU"),
    ("dinov2", {"layer_norm_eps": 1e-2}, "epsilon"),
    ("dinov2", {"qkv_bias": False}, "bias"),
    ("swin", {"hidden_act": "relu"}, "ReLU"),
    ("swin", setting("shift_size", 0), "shift"),
    ("convnext", {"hidden_act": "gelu_new"}, "GELU"),
    ("mobilenet", {"tf_padding": False}, "padding"),
    ("mobilenet", {"hidden_act": "hardswish"}, "Hardswish"),
    ("mobilenet", {"layer_norm_eps": 1e-5}, "epsilon"),
    ("segformer", {"num_attention_heads": [1] * 4}, "number of heads"),
    ("segformer", {"hidden_act": "silu"}, "SiLU"),
]


def outcome(name, change, words):
    """Whether it was detected, named, and left the mapping as it was."""
    torch.manual_seed(0)
    source, shapes = built(name)
    target = built(name, **change if isinstance(change, dict) else {})[0].eval()
    if callable(change):
        change(target)
    inputs = inputs_like(shapes, np.random.default_rng(0))
    result = ci.verify(as_if_trained(source), target, inputs, repair_seconds=10, progress=False)
    first = result.first_divergence
    is_named = bool(first and first.fault == "code" and re.search(words, first.cause))
    marks = not result.ok, is_named, not result.changes
    if not all(marks):
        print(f"{name}, {words}: {str(result)[:500]}", file=sys.stderr)
    return marks


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    chosen = [fault for fault in FAULTS if fault[0] in sys.argv[1:] or not sys.argv[1:]]
    counts = map(sum, zip(*(outcome(*fault) for fault in chosen), strict=True))
    print("| detected | cause named | mapping left alone |\n|---|---|---|")
    print("|", " | ".join(f"{count} of {len(chosen)}" for count in counts), "|")
