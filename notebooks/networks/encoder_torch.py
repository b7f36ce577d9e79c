"""A BERT encoder in torch, written as research code often is: its layers are numbered lists."""

import torch
from torch import nn
from torch.nn import functional as F

WORDS, POSITIONS, WIDTH, HEADS, BLOCKS = 30522, 512, 384, 12, 6
# Where the layers of sentence-transformers/all-MiniLM-L6-v2 go.
PLACES = {
    "embeddings.word_embeddings": "tables.0",
    "embeddings.position_embeddings": "tables.1",
    "embeddings.token_type_embeddings": "tables.2",
    "embeddings.LayerNorm": "stack.0",
}
for block in range(BLOCKS):
    PLACES |= {
        f"encoder.layer.{block}.{theirs}": f"stack.{block + 1}.{ours}"
        for theirs, ours in {
            "attention.self.query": "linears.0",
            "attention.self.key": "linears.1",
            "attention.self.value": "linears.2",
            "attention.output.dense": "linears.3",
            "intermediate.dense": "linears.4",
            "output.dense": "linears.5",
            "attention.output.LayerNorm": "norms.0",
            "output.LayerNorm": "norms.1",
        }.items()
    }


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = [(WIDTH, WIDTH)] * 4 + [(WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
        self.linears = nn.ModuleList(nn.Linear(*size) for size in sizes)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH, 1e-12) for _ in range(2))

    def forward(self, x):
        heads = (layer(x).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in self.linears[:3])
        mixed = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = self.norms[0](x + self.linears[3](mixed))
        return self.norms[1](x + self.linears[5](F.gelu(self.linears[4](x))))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, WIDTH) for rows in (WORDS, POSITIONS, 2))
        self.stack = nn.Sequential(nn.LayerNorm(WIDTH, 1e-12), *(Block() for _ in range(BLOCKS)))

    def forward(self, ids):
        rows = (ids, torch.arange(ids.shape[1]), torch.zeros_like(ids))
        return self.stack(sum(table(row) for table, row in zip(self.tables, rows, strict=True)))


def pretrained(checkpoint):
    model = Encoder().eval()
    state = {
        f"{PLACES[layer]}.{leaf}": torch.tensor(tensor.read())
        for name, tensor in checkpoint.items()
        for layer, _, leaf in [name.rpartition(".")]
        if layer in PLACES
    }
    model.load_state_dict(state)
    return model
