"""Seeded random torch networks. A target is built from the same draws, with some changed."""

import random
from dataclasses import dataclass, replace

import torch
from torch import nn
from torch.nn import functional as F

ACTIVATIONS = {
    "relu": (F.relu, nn.ReLU),
    "gelu": (F.gelu, nn.GELU),
    "tanh gelu": (lambda x: F.gelu(x, approximate="tanh"), lambda: nn.GELU("tanh")),
    "silu": (F.silu, nn.SiLU),
    "leaky": (lambda x: F.leaky_relu(x, 0.1), lambda: nn.LeakyReLU(0.1)),
    "hard swish": (F.hardswish, nn.Hardswish),
}


@dataclass(frozen=True)
class Design:
    """Of one block. Each kind of network reads the fields that concern it."""

    kind: str
    activation: str
    has_modules: bool  # whether activations and pools are modules, or functions
    has_bias: bool
    epsilon: float
    has_residual: bool = True
    branch_scale: float = 1.0
    heads: int = 4
    key_heads: int = 4
    size: int = 8
    qkv: str = "apart"
    has_head_norms: bool = False
    base: float = 0.0
    is_causal: bool = False
    is_tiled: bool = False
    score_factor: float = 1.0
    is_rms: bool = False
    is_post_norm: bool = False
    mixer: str = "plain"
    padding_mode: str = "zeros"
    dilation: int = 1
    pool: str = "max"


def drawn(seed):
    """The design of every block of a network."""
    draw = random.Random(seed)
    pick, coin = draw.choice, lambda: draw.random() < 0.5
    design = Design(
        kind=("transformer", "convnet", "transformer", "flat", "transformer", "recurrent")[
            seed % 6
        ],
        activation=pick(list(ACTIVATIONS)),
        has_modules=coin(),
        has_bias=coin(),
        epsilon=pick([1e-5, 1e-6]),
        heads=(heads := pick([2, 4, 6])),
        key_heads=pick([heads, 2]),
        size=pick([8, 12, 16]),
        qkv=pick(["apart", "apart", "blocks", "groups"]),
        has_head_norms=draw.random() < 0.25,
        base=pick([0, 1e4, 5e5]),
        is_causal=coin(),
        is_rms=coin(),
        is_post_norm=draw.random() < 0.25,
        mixer=pick(["plain", "gated", "fused gated", "experts", "stacked experts"]),
        pool=pick(["max", "avg"]),
    )
    return [design] * pick([2, 3, 4])


def activation(design):
    function, module = ACTIVATIONS[design.activation]
    return module() if design.has_modules else function


class Attention(nn.Module):
    def __init__(self, design, width):
        super().__init__()
        self.design, keys = design, design.key_heads * design.size
        self.widths = [width, keys, keys]
        if design.qkv == "apart":
            self.q, self.k, self.v = (nn.Linear(width, n, design.has_bias) for n in self.widths)
        else:
            self.qkv = nn.Linear(width, sum(self.widths), design.has_bias)
        if design.has_head_norms:
            self.q_norm, self.k_norm = nn.RMSNorm(design.size), nn.RMSNorm(design.size)
        self.out = nn.Linear(width, width, design.has_bias)

    def projected(self, x):
        if self.design.qkv == "apart":
            return self.q(x), self.k(x), self.v(x)
        groups = self.design.key_heads if self.design.qkv == "groups" else 1
        parts = (
            self.qkv(x).unflatten(-1, (groups, -1)).split([n // groups for n in self.widths], -1)
        )
        return (part.flatten(2) for part in parts)

    def turned(self, x):
        steps = torch.arange(0, x.shape[3], 2) / x.shape[3]
        angles = torch.arange(x.shape[2])[:, None] * self.design.base**-steps
        (a, b), cos, sin = x.chunk(2, -1), angles.cos(), angles.sin()
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    def forward(self, x):
        design = self.design
        q, k, v = (t.unflatten(-1, (-1, design.size)).transpose(1, 2) for t in self.projected(x))
        if design.has_head_norms:
            q, k = self.q_norm(q), self.k_norm(k)
        if design.base:
            q, k = self.turned(q), self.turned(k)
        times = q.shape[1] // k.shape[1]
        k, v = (
            t.repeat(1, times, 1, 1) if design.is_tiled else t.repeat_interleave(times, 1)
            for t in (k, v)
        )
        scale = design.score_factor * design.size**-0.5
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=design.is_causal, scale=scale)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Mixer(nn.Module):
    def __init__(self, design, width):
        super().__init__()
        self.kind, self.act, inner = design.mixer, activation(design), 2 * width
        if self.kind == "gated":
            self.gate = nn.Linear(width, inner, design.has_bias)
        self.up = nn.Linear(width, inner * (1 + (self.kind == "fused gated")), design.has_bias)
        self.down = nn.Linear(inner, width, design.has_bias)

    def forward(self, x):
        if self.kind == "fused gated":
            gate, up = self.up(x).chunk(2, -1)
            return self.down(self.act(gate) * up)
        if self.kind == "gated":
            return self.down(self.act(self.gate(x)) * self.up(x))
        return self.down(self.act(self.up(x)))


class Experts(nn.Module):
    """All run on every token, and each token takes one. The router never picks the last two."""

    COUNT = 5

    def __init__(self, design, width):
        super().__init__()
        self.router = nn.Linear(width, self.COUNT)
        if design.mixer == "stacked experts":
            self.stack = nn.Parameter(torch.randn(self.COUNT, width, width) * width**-0.5)
        else:
            self.experts = nn.ModuleList(Mixer(design, width) for _ in range(self.COUNT))

    def forward(self, x):
        scores = self.router(x)
        shares = scores.softmax(-1) * F.one_hot(scores[..., :-2].argmax(-1), self.COUNT)
        if hasattr(self, "stack"):
            return torch.einsum("bti,eio,bte->bto", x, self.stack, shares)
        return sum(expert(x) * shares[..., n, None] for n, expert in enumerate(self.experts))


class TransformerBlock(nn.Module):
    def __init__(self, design, width):
        super().__init__()
        self.design, norm = design, nn.RMSNorm if design.is_rms else nn.LayerNorm
        self.norm1, self.norm2 = norm(width, eps=design.epsilon), norm(width)
        self.attn = Attention(design, width)
        self.mlp = (Experts if "experts" in design.mixer else Mixer)(design, width)

    def forward(self, x):
        kept, scale = self.design.has_residual, self.design.branch_scale
        if self.design.is_post_norm:
            x = self.norm1(x * kept + self.attn(x) * scale)
            return self.norm2(x + self.mlp(x))
        x = x * kept + self.attn(self.norm1(x)) * scale
        return x + self.mlp(self.norm2(x))


class ConvBlock(nn.Module):
    def __init__(self, design, width):
        super().__init__()
        self.design, self.act, reach = design, activation(design), design.dilation
        self.conv1 = nn.Conv2d(width, width, 3, 1, reach, reach, padding_mode=design.padding_mode)
        self.norm = nn.BatchNorm2d(width, design.epsilon)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=design.has_bias)
        function, module = {
            "max": (F.max_pool2d, nn.MaxPool2d),
            "avg": (F.avg_pool2d, nn.AvgPool2d),
        }[design.pool]
        self.pool = module(3, 1, 1) if design.has_modules else lambda x: function(x, 3, 1, 1)
        self.mix = nn.Conv2d(width, width, 1)

    def forward(self, x):
        branch = self.conv2(self.act(self.norm(self.conv1(x))))
        x = self.mix(x * self.design.has_residual + branch * self.design.branch_scale)
        return self.pool(x)


class Flat(nn.Module):
    """Residual dense layers that no block holds."""

    def __init__(self, designs, width):
        super().__init__()
        self.designs = designs
        self.norms = nn.ModuleList(nn.LayerNorm(width, d.epsilon) for d in designs)
        self.ups = nn.ModuleList(nn.Linear(width, width, d.has_bias) for d in designs)
        self.downs = nn.ModuleList(nn.Linear(width, width) for _ in designs)

    def forward(self, x):
        for d, norm, up, down in zip(self.designs, self.norms, self.ups, self.downs, strict=True):
            branch = down(ACTIVATIONS[d.activation][0](up(norm(x))))
            x = x * d.has_residual + branch * d.branch_scale
        return x


class RecurrentBlock(nn.Module):
    def __init__(self, design, width):
        super().__init__()
        self.design, self.act = design, activation(design)
        kind = nn.GRU if design.is_rms else nn.LSTM
        self.norm = nn.LayerNorm(width, design.epsilon)
        self.rnn = kind(width, width, batch_first=True, bias=design.has_bias)
        self.up, self.down = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, x):
        branch = self.down(self.act(self.up(self.rnn(self.norm(x))[0])))
        return x * self.design.has_residual + branch * self.design.branch_scale


class Network(nn.Module):
    def __init__(self, designs):
        super().__init__()
        kind, width = designs[0].kind, designs[0].heads * designs[0].size
        is_image = kind == "convnet"
        self.stem = nn.Conv2d(3, width, 3) if is_image else nn.Embedding(50, width)
        if kind == "flat":
            self.blocks = Flat(designs, width)
        else:
            block = {"convnet": ConvBlock, "recurrent": RecurrentBlock}.get(kind, TransformerBlock)
            self.blocks = nn.Sequential(*(block(design, width) for design in designs))
        self.norm = nn.BatchNorm2d(width) if is_image else nn.LayerNorm(width)
        self.head = nn.Linear(width, 10)
        self.eval()

    def forward(self, x):
        x = self.norm(self.blocks(self.stem(x)))
        return self.head(x.mean((2, 3)) if x.ndim == 4 else x)


def inputs_for(designs, seed):
    generator = torch.Generator().manual_seed(seed)
    if designs[0].kind == "convnet":
        return (torch.randn(2, 3, 11, 11, generator=generator).numpy(),)
    return (torch.randint(0, 50, (2, 9), generator=generator).numpy(),)


def code_faults(design, draw):
    """Changes of a block, each with the words of which one must be in the cause."""
    other = draw.choice([name for name in ACTIVATIONS if name != design.activation])
    faults = [
        ({"epsilon": 1e-2}, "epsilon"),
        ({"has_residual": False}, "residual"),
        ({"branch_scale": draw.choice([0.5, 0.7, 2.0])}, "scaling"),
    ]
    if design.kind != "transformer" or design.mixer != "stacked experts":
        faults.append(({"activation": other}, "activation|GELU"))
    if design.has_bias:
        faults.append(({"has_bias": False}, "bias"))
    if design.kind == "convnet":
        faults += [
            ({"padding_mode": "reflect"}, "padding"),
            ({"dilation": 2}, "dilation"),
            ({"pool": "avg" if design.pool == "max" else "max"}, "[Pp]ool"),
        ]
    if design.kind == "transformer":
        faults += [
            ({"score_factor": draw.choice([0.5, 0.8, design.size**0.5])}, "attention scale"),
            ({"is_causal": not design.is_causal}, "causal mask"),
            ({"base": draw.choice([0, 1e3, 3e4])} if design.base else {"base": 1e4}, "rotary"),
        ]
        if design.key_heads < design.heads:
            faults.append(({"is_tiled": True}, "grouping of heads"))
        if (
            not design.has_head_norms
            and design.qkv != "groups"
            and design.key_heads == design.heads
        ):
            faults.append(
                (
                    {
                        "size": design.size // 2,
                        "heads": design.heads * 2,
                        "key_heads": design.heads * 2,
                    },
                    "number of heads",
                )
            )
    return faults


def with_fault(designs, block, changes):
    """`block` is None for all of them."""
    return [replace(d, **changes) if block in (None, n) else d for n, d in enumerate(designs)]
