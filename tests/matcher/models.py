"""Listings of small models, each written the way some author would."""

import numpy as np

from ckpt_inspect.checkpoint import Checkpoint
from ckpt_inspect.ops import Op
from ckpt_inspect.tensor import Tensor

WIDTH, HIDDEN, WORDS = 32, 96, 500


def listing(shapes, framework="torch"):
    tensors = (Tensor(name, tuple(shape), "float32") for name, shape in shapes.items())
    return Checkpoint(tensors, framework=framework)


def arrays(shapes, seed=0):
    random = np.random.default_rng(seed)
    return {name: random.normal(size=shape).astype("float32") for name, shape in shapes.items()}


def prefixed(prefix, shapes):
    return {prefix + name: shape for name, shape in shapes.items()}


def dense(name, inputs, outputs, inputs_first=False, bias=True):
    kernel = (inputs, outputs) if inputs_first else (outputs, inputs)
    return {f"{name}.weight": kernel} | ({f"{name}.bias": (outputs,)} if bias else {})


def norm(name, width, leaves=("weight", "bias")):
    return {f"{name}.{leaf}": (width,) for leaf in leaves}


TORCH_NORM = ("weight", "bias", "running_mean", "running_var")
MINDSPORE_NORM = ("moving_mean", "moving_variance", "gamma", "beta")


def cnn(leaves=TORCH_NORM, classes=10, widths=(8, 16, 16, 24), head="fc"):
    shapes, inputs = {}, 3
    for index, width in enumerate(widths):
        shapes |= {f"stage{index}.conv.weight": (width, inputs, 3, 3)}
        shapes |= norm(f"stage{index}.bn", width, leaves)
        inputs = width
    return shapes | dense(head, inputs, classes)


def fused_gpt(blocks=range(3)):
    """Kernels with their inputs first, q, k and v in one, and no head."""
    shapes = {"wte.weight": (WORDS, WIDTH), "wpe.weight": (WIDTH, WIDTH)}
    for i in blocks:
        shapes |= norm(f"h.{i}.ln_1", WIDTH) | dense(f"h.{i}.attn.c_attn", WIDTH, 3 * WIDTH, True)
        shapes |= dense(f"h.{i}.attn.c_proj", WIDTH, WIDTH, True) | norm(f"h.{i}.ln_2", WIDTH)
        shapes |= dense(f"h.{i}.mlp.c_fc", WIDTH, 4 * WIDTH, True)
        shapes |= dense(f"h.{i}.mlp.c_proj", 4 * WIDTH, WIDTH, True)
    return shapes | norm("ln_f", WIDTH)


def split_gpt(blocks=range(3), parts=("query", "key", "value")):
    shapes = {"tokens.embedding_table": (WORDS, WIDTH), "positions.embedding_table": (WIDTH, WIDTH)}
    for i in blocks:
        shapes |= norm(f"blocks.{i}.norm1", WIDTH, ("gamma", "beta"))
        for part in (*parts, "out"):
            shapes |= dense(f"blocks.{i}.attention.{part}", WIDTH, WIDTH)
        shapes |= norm(f"blocks.{i}.norm2", WIDTH, ("gamma", "beta"))
        shapes |= dense(f"blocks.{i}.ffn.fc1", WIDTH, 4 * WIDTH)
        shapes |= dense(f"blocks.{i}.ffn.fc2", 4 * WIDTH, WIDTH)
    return (
        shapes | norm("final_norm", WIDTH, ("gamma", "beta")) | {"lm_head.weight": (WORDS, WIDTH)}
    )


LONG = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj")
LONG += ("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")
SHORT = ("attention.wq", "attention.wk", "attention.wv", "attention.wo")
SHORT += ("feed_forward.w1", "feed_forward.w3", "feed_forward.w2")


def rotary(heads):
    """The op from rotary pairs to halves, on the outputs of a kernel."""
    pattern = "(heads d two) a1 -> (heads two d) a1"
    return Op("rearrange", pattern=pattern, sizes={"heads": heads, "two": 2})


def rotary_model(names, blocks=range(3), width=WIDTH):
    sizes = [(width, width), (width, 16), (width, 16), (width, width)]
    sizes += [(width, HIDDEN), (width, HIDDEN), (HIDDEN, width)]
    shapes = {"embed_tokens.weight": (WORDS, width)}
    for i in blocks:
        for name, size in zip(names, sizes, strict=True):
            shapes |= dense(f"layers.{i}.{name}", *size, bias=False)
        shapes |= norm(f"layers.{i}.attention_norm", width, ("weight",))
    return shapes
