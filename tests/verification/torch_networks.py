"""Small torch models, written the way that the originals of ports tend to be."""

import torch
from torch import nn
from torch.nn import functional as F


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += self.shortcut(x)
        return self.relu(y)


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 5, 2, 2)
        self.norm = nn.BatchNorm2d(8)
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.blocks = nn.Sequential(Residual(8, 8, 1), Residual(8, 8, 1), Residual(8, 12, 2))
        self.fc1, self.fc2, self.head = nn.Linear(192, 24), nn.Linear(24, 24), nn.Linear(24, 10)
        self.drop = nn.Dropout(0.3)

    def forward(self, x):
        x = self.blocks(self.pool(F.relu(self.norm(self.stem(x)))))
        return self.head(self.drop(F.relu(self.fc2(F.relu(self.fc1(x.flatten(1)))))))


class InputFirst(nn.Module):
    """A dense layer that holds its weight as [inputs, outputs], as GPT-2 does."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(inputs, outputs))
        self.bias = nn.Parameter(torch.empty(outputs))

    def forward(self, x):
        return x @ self.weight + self.bias


def heads(x, size):
    return x.unflatten(-1, (-1, size)).transpose(1, 2)


class GptBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(32), nn.LayerNorm(32)
        self.c_attn, self.c_proj = InputFirst(32, 96), InputFirst(32, 32)
        self.mlp = nn.Sequential(InputFirst(32, 64), nn.GELU(), InputFirst(64, 32))

    def forward(self, x):
        q, k, v = (heads(part, 8) for part in self.c_attn(self.ln_1(x)).chunk(3, -1))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.c_proj(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.ln_2(x))


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(50, 32), nn.Embedding(32, 32)
        self.h = nn.ModuleList(GptBlock() for _ in range(3))
        self.ln_f, self.lm_head = nn.LayerNorm(32), nn.Linear(32, 50, bias=False)
        self.lm_head.weight = self.wte.weight

    def forward(self, ids):
        x = self.wte(ids) + self.wpe(torch.arange(ids.shape[1]))
        for block in self.h:
            x = block(x)
        return {"logits": self.lm_head(self.ln_f(x))}


def rotated(x):
    angles = torch.arange(x.shape[2])[:, None] * 1e4 ** -(torch.arange(4) / 4)
    cos, sin, (a, b) = angles.cos().to(x), angles.sin().to(x), x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


class RotaryBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.input_norm, self.post_norm = nn.RMSNorm(32, 1e-5), nn.RMSNorm(32, 1e-5)
        sizes = {"q": 32, "k": 16, "v": 16, "o": 32, "gate": 48, "up": 48}
        for name, size in sizes.items():
            setattr(self, f"{name}_proj", nn.Linear(32, size, bias=False))
        self.down_proj = nn.Linear(48, 32, bias=False)

    def forward(self, x):
        y = self.input_norm(x)
        q, k, v = (heads(layer(y), 8) for layer in (self.q_proj, self.k_proj, self.v_proj))
        k, v = (part.repeat_interleave(2, 1) for part in (rotated(k), v))
        mixed = F.scaled_dot_product_attention(rotated(q), k, v, is_causal=True)
        x = x + self.o_proj(mixed.transpose(1, 2).flatten(2))
        y = self.post_norm(x)
        return x + self.down_proj(F.silu(self.gate_proj(y)) * self.up_proj(y))


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.layers = nn.Sequential(*(RotaryBlock() for _ in range(3)))
        self.norm, self.lm_head = nn.RMSNorm(32, 1e-5), nn.Linear(32, 50, bias=False)

    def forward(self, ids):
        return self.lm_head(self.norm(self.layers(self.embed(ids))))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 12)
        self.lstm = nn.LSTM(12, 12, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(24, 16, batch_first=True)
        self.head = nn.Linear(16, 16)

    def forward(self, ids):
        steps, state = self.gru(self.lstm(self.embed(ids))[0])
        return self.head(steps), state


def trained(model, seed=0):
    """Random weights with the variety of trained ones, so that no two tensors are alike."""
    random = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                noise = torch.randn(tensor.shape, generator=random)
                if tensor.ndim > 1:
                    tensor.copy_(noise * (tensor[0].numel() ** -0.5))
                elif name.endswith(("weight", "running_var")):
                    tensor.copy_((0.3 * noise).exp())
                else:
                    tensor.copy_(0.2 * noise)
    return model.eval()
