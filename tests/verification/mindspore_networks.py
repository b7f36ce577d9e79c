"""MindSpore ports of the torch networks. `fault` plants one mistake in a port's code."""

import mindspore as ms
import numpy as np
from mindspore import nn, ops

# MindSpore's launch threads spin while they wait, which is ten times slower on a busy machine.
ms.runtime.launch_blocking()


def conv(inputs, outputs, size, stride=1, **changes):
    arguments = {"pad_mode": "pad", "padding": size // 2} | changes
    return nn.Conv2d(inputs, outputs, size, stride, **arguments)


SAME = {"pad_mode": "same", "padding": 0}


class Residual(nn.Cell):
    def __init__(self, inputs, outputs, stride, fault=None):
        super().__init__()
        self.fault = fault
        self.skip = None
        if stride > 1:
            self.skip = conv(inputs, outputs, 1, stride, has_bias=fault != "shortcut bias")
        self.conv1 = conv(inputs, outputs, 3, stride, **(SAME if fault == "conv padding" else {}))
        self.bn1 = nn.BatchNorm2d(outputs, eps=1e-3 if fault == "norm epsilon" else 1e-5)
        self.conv2, self.bn2 = conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)

    def construct(self, x):
        skipped = x if self.skip is None else self.skip(x)
        y = self.bn1(self.conv1(x))
        y = ops.leaky_relu(y, 0.1) if self.fault == "leaky ReLU" else ops.relu(y)
        return ops.relu(self.bn2(self.conv2(y)) + skipped)


class Cnn(nn.Cell):
    """Flattens channels last, as a port from TensorFlow would."""

    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault
        self.stem, self.norm = conv(3, 8, 5, 2, has_bias=fault != "stem bias"), nn.BatchNorm2d(8)
        padding = {"pool padding": SAME, "pool size": {}}.get(
            fault, {"pad_mode": "pad", "padding": 1}
        )
        self.pool = nn.MaxPool2d(3, 2, **padding)
        self.blocks = nn.SequentialCell(
            Residual(8, 8, 1), Residual(8, 8, 1), Residual(8, 12, 2, fault)
        )
        self.fc1, self.fc2 = nn.Dense(192, 24, activation="relu"), nn.Dense(24, 24)
        self.drop, self.head = nn.Dropout(p=0.3), nn.Dense(24, 10)
        self.set_train(fault == "train mode")
        self.drop.set_train(fault == "dropout")

    def construct(self, x):
        x = self.blocks(self.pool(ops.relu(self.norm(self.stem(x)))))
        x = self.fc2(self.fc1(x.transpose(0, 2, 3, 1).reshape(x.shape[0], -1)))
        return self.head(self.drop(x if self.fault == "no ReLU" else ops.relu(x)))


def heads(x, size):
    return x.reshape(*x.shape[:2], -1, size).swapaxes(1, 2)


def attend(q, k, v, fault=None):
    scores = ops.matmul(q, k.swapaxes(2, 3)) * (1 if fault == "score scale" else 8**-0.5)
    if fault != "no mask":
        scores = scores + ms.Tensor(np.triu(np.full(scores.shape[2:], -1e4), 1), scores.dtype)
    mixed = ops.matmul(ops.softmax(scores), v).swapaxes(1, 2)
    return mixed.reshape(*mixed.shape[:2], -1)


class Attention(nn.Cell):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.q, self.k, self.v = (nn.Dense(32, 32) for _ in range(3))
        self.out = nn.Dense(32, 32, has_bias=fault != "dense bias")

    def construct(self, x):
        return self.out(attend(*(heads(f(x), 8) for f in (self.q, self.k, self.v)), self.fault))


class GptBlock(nn.Cell):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.norm1 = nn.LayerNorm((32,), epsilon=1e-7 if fault == "norm epsilon" else 1e-5)
        self.attn, self.norm2 = Attention(fault), nn.LayerNorm((32,), epsilon=1e-5)
        self.fc1, self.fc2 = nn.Dense(32, 64), nn.Dense(64, 32)
        self.act = nn.GELU(approximate=fault == "GELU module")

    def construct(self, x):
        x = self.attn(self.norm1(x)) + (0 if self.fault == "no residual" else x)
        y = self.fc1(self.norm2(x))
        return x + self.fc2(ops.gelu(y, "tanh") if self.fault == "GELU call" else self.act(y))


class Gpt(nn.Cell):
    """A block's fault is in the second one only."""

    def __init__(self, fault=None):
        super().__init__()
        self.gain = 32**0.5 if fault == "embedding scale" else 1
        self.tokens, self.positions = nn.Embedding(50, 32), nn.Embedding(32, 32)
        self.blocks = nn.SequentialCell([GptBlock(fault if i == 1 else None) for i in range(3)])
        self.norm, self.head = nn.LayerNorm((32,), epsilon=1e-5), nn.Dense(32, 50, has_bias=False)

    def construct(self, ids):
        x = self.tokens(ids) * self.gain + self.positions(ops.arange(ids.shape[1]))
        return self.head(self.norm(self.blocks(x)))


class RmsNorm(nn.Cell):
    def __init__(self, small=1e-5):
        super().__init__()
        self.small, self.scale = small, ms.Parameter(np.ones(32, np.float32))

    def construct(self, x):
        return x * ops.rsqrt((x * x).mean(-1, keep_dims=True) + self.small) * self.scale


def rotated(x, base):
    """Pairs are neighbours here, and half a head apart in the source."""
    angles = np.arange(x.shape[2])[:, None] * base ** -(np.arange(4) / 4)
    cos, sin = (ms.Tensor(f(angles), x.dtype) for f in (np.cos, np.sin))
    a, b = x[..., 0::2], x[..., 1::2]
    return ops.stack([a * cos - b * sin, b * cos + a * sin], -1).reshape(x.shape)


class RotaryBlock(nn.Cell):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.norm1, self.norm2 = RmsNorm(), RmsNorm(1e-3 if fault == "norm epsilon" else 1e-5)
        self.wq, self.wk, self.wv, self.wo, self.gate_up = (
            nn.Dense(32, size, has_bias=False) for size in (32, 16, 16, 32, 96)
        )
        self.down = nn.Dense(48, 32, has_bias=False)

    def construct(self, x):
        y, base = self.norm1(x), 5e5 if self.fault == "rotary base" else 1e4
        q, k, v = (heads(layer(y), 8) for layer in (self.wq, self.wk, self.wv))
        shared = ms.Tensor([0, 1, 0, 1] if self.fault == "head groups" else [0, 0, 1, 1])
        x = x + self.wo(attend(rotated(q, base), rotated(k, base)[:, shared], v[:, shared]))
        gate, up = self.gate_up(self.norm2(x)).chunk(2, -1)
        return x + self.down((ops.gelu if self.fault == "gate GELU" else ops.silu)(gate) * up)


class Rotary(nn.Cell):
    def __init__(self, fault=None):
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.layers = nn.SequentialCell([RotaryBlock(fault if i == 1 else None) for i in range(3)])
        self.norm, self.head = RmsNorm(), nn.Dense(32, 50, has_bias=False)

    def construct(self, ids):
        return self.head(self.norm(self.layers(self.embed(ids))))


class GruStep(nn.Cell):
    """Its gates are in Keras's order: update, reset, new."""

    def __init__(self):
        super().__init__()
        self.from_input, self.from_state = nn.Dense(24, 48), nn.Dense(16, 48)

    def construct(self, x, state):
        (xz, xr, xn), (hz, hr, hn) = (
            self.from_input(x).chunk(3, 1),
            self.from_state(state).chunk(3, 1),
        )
        update = ops.sigmoid(xz + hz)
        return update * state + (1 - update) * ops.tanh(xn + ops.sigmoid(xr + hr) * hn)


class Recurrent(nn.Cell):
    """Time comes first inside, and the GRU is a cell that is called once for each step."""

    def __init__(self, fault=None):
        super().__init__()
        self.embed = nn.Embedding(50, 12)
        self.lstm = nn.LSTM(12, 12, 2, has_bias=fault != "LSTM bias", bidirectional=True)
        self.gru, self.head = GruStep(), nn.Dense(16, 16)

    def construct(self, ids):
        states = [ops.zeros((ids.shape[0], 16))]
        for step in self.lstm(self.embed(ids).swapaxes(0, 1))[0]:
            states.append(self.gru(step, states[-1]))
        return self.head(ops.stack(states[1:], 1)), states[-1]
