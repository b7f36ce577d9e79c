"""The same encoder in MindSpore, as a code generator leaves it: a layer's name is its class."""

from mindspore import nn, ops

WORDS, POSITIONS, WIDTH, HEADS, BLOCKS = 30522, 512, 384, 12, 6


def dense(inputs, outputs):
    return nn.Dense(inputs, outputs, "zeros", "zeros")


def norm():
    return nn.LayerNorm((WIDTH,), epsilon=1e-12)


class Module0(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense_0 = dense(WIDTH, WIDTH)
        self.dense_1 = dense(WIDTH, WIDTH)
        self.dense_2 = dense(WIDTH, WIDTH)
        self.dense_3 = dense(WIDTH, WIDTH)
        self.layernorm_4 = norm()
        self.dense_5 = dense(WIDTH, 4 * WIDTH)
        self.gelu_6 = nn.GELU(approximate=False)
        self.dense_7 = dense(4 * WIDTH, WIDTH)
        self.layernorm_8 = norm()

    def construct(self, x):
        x0, x1, x2 = (
            layer(x).reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2)
            for layer in (self.dense_0, self.dense_1, self.dense_2)
        )
        x3 = ops.softmax(x2 @ x0.swapaxes(2, 3) * (WIDTH // HEADS) ** -0.5) @ x1
        x4 = self.layernorm_4(x + self.dense_3(x3.swapaxes(1, 2).reshape(x.shape)))
        return self.layernorm_8(x4 + self.dense_7(self.gelu_6(self.dense_5(x4))))


class Model(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embedding_0 = nn.Embedding(WORDS, WIDTH, embedding_table="zeros")
        self.embedding_1 = nn.Embedding(2, WIDTH, embedding_table="zeros")
        self.embedding_2 = nn.Embedding(POSITIONS, WIDTH, embedding_table="zeros")
        self.layernorm_3 = norm()
        self.sequential_4 = nn.SequentialCell([Module0() for _ in range(BLOCKS)])

    def construct(self, ids):
        x0 = self.embedding_0(ids) + self.embedding_1(ops.zeros_like(ids))
        return self.sequential_4(self.layernorm_3(x0 + self.embedding_2(ops.arange(ids.shape[1]))))
