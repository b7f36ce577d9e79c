"""torch networks that sources from other frameworks are ported to."""

import numpy as np
import torch
from torch import nn

import ckpt_inspect as ci

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.standard_normal((2, 3, 8, 8)).astype(np.float32)
STEPS = RANDOM.standard_normal((2, 5, 6)).astype(np.float32)
TOKENS = RANDOM.integers(0, 20, (2, 5))


class Branches(nn.Module):
    """Two branches of equal shapes, which only a run tells apart, and a square head."""

    def __init__(self, eps=1e-3, activation=torch.relu):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4, eps=eps)
        self.b, self.a = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.fc, self.activation = nn.Linear(4, 4), activation

    def forward(self, images):
        x = self.activation(self.norm(self.stem(images)))
        return self.fc((torch.relu(self.a(x)) + 2 * self.b(x)).mean((2, 3)))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.positions = nn.Embedding(20, 8), nn.Parameter(torch.zeros(1, 5, 8))
        self.norm = nn.LayerNorm(8, eps=1e-3)
        self.v, self.k, self.q, self.o = (nn.Linear(8, 8) for _ in range(4))

    def forward(self, tokens):
        x = self.embed(tokens) + self.positions
        h = self.norm(x)
        q, k, v = (f(h).reshape(-1, 5, 2, 4).transpose(1, 2) for f in (self.q, self.k, self.v))
        mixed = torch.softmax(q @ k.transpose(2, 3) / 2, -1) @ v
        return x + self.o(mixed.transpose(1, 2).reshape(-1, 5, 8))


class Recurrent(nn.Module):
    def __init__(self, kind=nn.LSTM, levels=1, directions=1):
        super().__init__()
        self.rnn = kind(6, 4, levels, batch_first=True, bidirectional=directions == 2)
        self.fc = nn.Linear(4 * directions, 3)

    def forward(self, steps):
        return self.fc(self.rnn(steps)[0])


def stacked(kind=nn.LSTM):
    return Recurrent(kind, levels=2, directions=2)


def random_like(name, shape, random):
    values = random.standard_normal(shape).astype(np.float32) / 2
    return np.abs(values) + 0.5 if "var" in name else values


def trained(model):
    random = np.random.default_rng(1)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.as_tensor(random_like(name, tuple(tensor.shape), random)))
    return model.eval()


def assert_ported(source, target, inputs, expected, folder):
    """The file is loaded here by torch alone, and must give what the source's framework gave."""
    result = ci.port(source, target, inputs, out=folder / "ported.pth")
    assert result.ok, result
    target.load_state_dict(torch.load(folder / "ported.pth"))
    found = target.eval()(torch.as_tensor(inputs)).detach()
    np.testing.assert_allclose(found, np.asarray(expected), rtol=1e-3, atol=1e-4)
    return result
