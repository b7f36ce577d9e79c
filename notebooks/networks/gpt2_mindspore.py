"""GPT-2 in MindSpore, with nn.Dense throughout, separate q, k and v, and a head of its own."""

import mindspore as ms
import numpy as np
from mindspore import nn, ops

WORDS, POSITIONS, WIDTH, HEADS, BLOCKS = 50257, 1024, 768, 12, 6


def dense(inputs, outputs, has_bias=True):
    return nn.Dense(inputs, outputs, "zeros", "zeros", has_bias)


class Attention(nn.Cell):
    def __init__(self):
        super().__init__()
        self.query = dense(WIDTH, WIDTH)
        self.key = dense(WIDTH, WIDTH)
        self.value = dense(WIDTH, WIDTH)
        self.output = dense(WIDTH, WIDTH)

    def construct(self, x):
        batch, length, _ = x.shape
        q, k, v = (
            layer(x).reshape(batch, length, HEADS, -1).swapaxes(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        future = ms.Tensor(np.triu(np.full((length, length), -1e9), 1), x.dtype)
        weights = ops.softmax(q @ k.swapaxes(2, 3) * (WIDTH // HEADS) ** -0.5 + future)
        return self.output((weights @ v).swapaxes(1, 2).reshape(x.shape))


class Block(nn.Cell):
    def __init__(self, epsilon):
        super().__init__()
        self.attention_norm = nn.LayerNorm((WIDTH,), epsilon=epsilon)
        self.attention = Attention()
        self.ffn_norm = nn.LayerNorm((WIDTH,), epsilon=epsilon)
        self.ffn_in = dense(WIDTH, 4 * WIDTH)
        self.gelu = nn.GELU(approximate=True)
        self.ffn_out = dense(4 * WIDTH, WIDTH)

    def construct(self, x):
        x = x + self.attention(self.attention_norm(x))
        return x + self.ffn_out(self.gelu(self.ffn_in(self.ffn_norm(x))))


class GPT2(nn.Cell):
    def __init__(self, epsilon=1e-5):
        super().__init__()
        self.token_embedding = nn.Embedding(WORDS, WIDTH, embedding_table="zeros")
        self.position_embedding = nn.Embedding(POSITIONS, WIDTH, embedding_table="zeros")
        self.blocks = nn.SequentialCell([Block(epsilon) for _ in range(BLOCKS)])
        self.final_norm = nn.LayerNorm((WIDTH,), epsilon=epsilon)
        self.lm_head = dense(WIDTH, WORDS, has_bias=False)

    def construct(self, ids):
        x = self.token_embedding(ids) + self.position_embedding(ops.arange(ids.shape[1]))
        return self.lm_head(self.final_norm(self.blocks(x)))
