"""Small models from torch and transformers. The target is a copy with every name scrambled."""

import copy

import numpy as np
import torch
import transformers
from torch import nn

from .networks import BATCH, TOKENS, WORDS

TEXT = {
    "vocab_size": WORDS,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
PAIRED = {"vocab_size": WORDS, "d_model": 32, "encoder_layers": 2, "decoder_layers": 2}
PAIRED |= {f"{side}coder_ffn_dim": 32 for side in ("en", "de")}
PAIRED |= {f"{side}coder_attention_heads": 4 for side in ("en", "de")}
PAIRED |= {f"{token}_token_id": 0 for token in ("pad", "bos", "eos", "decoder_start")}
VISION = TEXT | {"image_size": 16, "patch_size": 4}
WORDS_IN, IMAGES_IN = {"input_ids": None}, {"pixel_values": (BATCH, 3, 16, 16)}
BOTH_IN = WORDS_IN | {"decoder_input_ids": None}

# The class, its configuration, and its inputs: each a shape of floats, or None for tokens.
TRANSFORMERS = {
    "bert": ("BertForPreTraining", TEXT, WORDS_IN | {"token_type_ids": 2}),
    "albert": ("AlbertModel", TEXT | {"embedding_size": 16}, WORDS_IN),
    "deberta": (
        "DebertaV2Model",
        TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
        WORDS_IN,
    ),
    "xlnet": (
        "XLNetModel",
        {"vocab_size": WORDS, "d_model": 32, "n_layer": 2, "n_head": 4, "d_inner": 32},
        WORDS_IN,
    ),
    "gpt2": ("GPT2LMHeadModel", TEXT, WORDS_IN),
    "neox": ("GPTNeoXForCausalLM", TEXT, WORDS_IN),
    "gemma2": ("Gemma2ForCausalLM", GROUPED, WORDS_IN),
    "qwen3": ("Qwen3ForCausalLM", GROUPED, WORDS_IN),
    "mixtral": ("MixtralForCausalLM", GROUPED | {"num_local_experts": 4}, WORDS_IN),
    "mamba": ("MambaForCausalLM", TEXT | {"state_size": 4}, WORDS_IN),
    "rwkv": ("RwkvForCausalLM", TEXT | {"rescale_every": 0}, WORDS_IN),
    "t5": (
        "T5ForConditionalGeneration",
        {"vocab_size": WORDS, "d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 2}
        | {"num_heads": 4, "feed_forward_proj": "gated-gelu"},
        BOTH_IN,
    ),
    "bart": ("BartForConditionalGeneration", PAIRED, BOTH_IN),
    "whisper": (
        "WhisperModel",
        PAIRED | {"num_mel_bins": 8, "max_source_positions": 10},
        {"input_features": (BATCH, 8, 20), "decoder_input_ids": None},
    ),
    "wav2vec2": (
        "Wav2Vec2Model",
        TEXT
        | {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
        | {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2},
        {"input_values": (BATCH, 100)},
    ),
    "clip": (
        "CLIPModel",
        {"text_config": TEXT, "vision_config": VISION, "projection_dim": 32},
        WORDS_IN | IMAGES_IN,
    ),
    "dinov2": ("Dinov2Model", VISION, IMAGES_IN),
    "swin": (
        "SwinModel",
        {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 2}
        | {"depths": [2, 2], "num_heads": [2, 2]},
        IMAGES_IN,
    ),
    "convnext": (
        "ConvNextV2Model",
        {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [2, 2], "patch_size": 2},
        IMAGES_IN,
    ),
    "mobilenet": (
        "MobileNetV2Model",
        {"depth_multiplier": 0.1},
        {"pixel_values": (BATCH, 3, 64, 64)},
    ),
    "segformer": (
        "SegformerForSemanticSegmentation",
        {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [2] * 4}
        | {"decoder_hidden_size": 8},
        {"pixel_values": (BATCH, 3, 64, 64)},
    ),
}


def built(name, **changes):
    """The model and its inputs' shapes."""
    if name == "torch_transformer":
        model = nn.Transformer(16, 4, 2, 2, 16, batch_first=True)
        return model, {"src": (BATCH, 7, 16), "tgt": (BATCH, 5, 16)}
    title, settings, inputs = TRANSFORMERS[name]
    kind = getattr(transformers, title)
    config = kind.config_class(**copy.deepcopy(settings | changes))
    config.use_cache = False
    return kind(config), inputs


@torch.no_grad()
def as_if_trained(model):
    """No two tensors are equal, and values keep their size from layer to layer."""
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.squeeze().ndim > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5 if tensor.ndim != 3 else 0.2)
        elif name.endswith(("weight", "running_var", "lambda1")):
            tensor.uniform_(0.6, 1.4)
        else:
            tensor.normal_(0, 0.2)
    return model.eval()


def scrambled(model, random):
    """Layers and parameters are saved under random names, in a random order.

    The model's code still finds each under its old attribute.
    """
    for module in list(model.modules()):
        is_container = isinstance(module, nn.ModuleList | nn.ModuleDict | nn.ParameterList)
        if is_container or nn.utils.parametrize.is_parametrized(module):
            continue
        is_standard = type(module).__module__.startswith("torch.")
        for table in (module._modules, *[module._parameters] * (not is_standard)):
            items = list(table.items())
            table.clear()
            order = random.permutation(len(items))
            for index in sorted(order) if isinstance(module, nn.Sequential) else order:
                name, member = items[index]
                vars(module)[name] = member
                table["".join(random.choice(list("bcdfghjklmnpqrstvwxz"), 9))] = member
    return model


def pair(name, seed):
    """The source, a target with the same weights, and keyword inputs."""
    torch.manual_seed(seed)
    random, (source, shapes) = np.random.default_rng(seed), built(name)
    inputs = inputs_like(shapes, random)
    return as_if_trained(source), scrambled(copy.deepcopy(source), random), inputs


def inputs_like(shapes, random):
    return {
        key: random.standard_normal(shape, "f4")
        if isinstance(shape, tuple)
        else random.integers(0, shape or WORDS, (BATCH, TOKENS))
        for key, shape in shapes.items()
    }


NAMES = ("torch_transformer", *TRANSFORMERS)
