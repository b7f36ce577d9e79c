"""GPT-2 in torch, under the tensor names of distilbert/distilgpt2."""

import torch
from torch import nn
from torch.nn import functional as F

WORDS, POSITIONS, WIDTH, HEADS, BLOCKS = 50257, 1024, 768, 12, 6


class Projection(nn.Module):
    """GPT-2 stores a dense layer as [inputs, outputs], the transpose of nn.Linear."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x):
        return x @ self.weight + self.bias


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.c_attn = Projection(WIDTH, 3 * WIDTH)
        self.c_proj = Projection(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.c_attn(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.c_proj(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.c_fc = Projection(WIDTH, 4 * WIDTH)
        self.c_proj = Projection(4 * WIDTH, WIDTH)

    def forward(self, x):
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(WIDTH), Attention()
        self.ln_2, self.mlp = nn.LayerNorm(WIDTH), Mlp()

    def forward(self, x):
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte = nn.Embedding.from_pretrained(torch.zeros(WORDS, WIDTH), freeze=False)
        self.wpe = nn.Embedding(POSITIONS, WIDTH)
        self.h = nn.Sequential(*(Block() for _ in range(BLOCKS)))
        self.ln_f = nn.LayerNorm(WIDTH)

    def forward(self, ids):
        return self.ln_f(self.h(self.wte(ids) + self.wpe(torch.arange(ids.shape[1]))))


class GPT2(nn.Module):
    """The head is the token table itself, so the checkpoint has no tensor for it."""

    def __init__(self):
        super().__init__()
        self.transformer = Transformer()

    def forward(self, ids):
        return self.transformer(ids) @ self.transformer.wte.weight.T
