"""The kinds of network that the solver was developed on. Each returns a model and its input."""

import numpy as np

BATCH, TOKENS, WORDS = 2, 9, 40


def images(side, size=8):
    return (BATCH, size, size, 3) if side.is_channels_last else (BATCH, 3, size, size)


def pooled(side, x):
    return x.mean((1, 2) if side.is_channels_last else (2, 3))


def joined(side, parts):
    return side.ops.cat(list(parts), 3 if side.is_channels_last else 1)


def branches(side, blocks=4, fold=False):
    """Equal-shaped branches, some with branches of their own, and shortcuts with a projection."""
    width = 8

    def unit(inputs, outputs, size=3, **settings):
        layer = side.conv_norm(inputs, outputs, size, fold, **settings)
        return side.chain(layer, lambda x: side.activation(x))

    def inception(depth):
        count, size = side.size(2, 3, 4), side.size(1, 3)
        is_nested = depth and side.size(False, True)
        paths = [
            side.chain(unit(width, width, size), inception(0) if is_nested else unit(width, width))
            for _ in range(2 if is_nested else count)
        ]
        run, merge = side.in_any_order(paths), unit(len(paths) * width, width, 1)
        return side.block(lambda x: merge(joined(side, run(x))), *paths, merge)

    def residual():
        paths = [side.chain(unit(width, width, 1), unit(width, width)), unit(width, width, 1)]
        run = side.in_any_order(paths)
        return side.block(lambda x: sum(run(x)), *paths)

    def gated():
        paths = [side.conv(width, width) for _ in range(3)]
        run = side.in_any_order(paths)
        return side.block(lambda x: (lambda a, b, c: a * side.ops.sigmoid(b) - c)(*run(x)), *paths)

    kinds = (lambda: inception(1), residual, gated)
    body = side.chain(unit(3, width), *(side.size(*kinds)() for _ in range(blocks)))
    head = side.dense(width, 5)
    return side.model(lambda x: head(pooled(side, body(x))), body, head), images(side)


def folded(side):
    """The target has every batch norm folded into its convolution."""
    return branches(side, 3, fold=side.role == "target")


def channels_last(side):
    """The source is channels-last, and flattens its feature map that way."""
    side.is_channels_last = side.role == "source"
    paths = [side.conv_norm(6, 4, stride=2) for _ in range(2)]
    stem, run = side.conv_norm(3, 6), side.in_any_order(paths)
    weight, bias = side.dense_values(8 * 16, 10)
    if side.is_channels_last:
        weight = weight.reshape(10, 8, 16).transpose(0, 2, 1).reshape(10, -1)
    first, last = side.dense_from(weight, bias), side.dense(10, 10)

    def forward(x):
        x = joined(side, run(side.activation(stem(x))))
        return last(side.activation(first(x.reshape(BATCH, -1))))

    return side.model(forward, stem, *paths, first, last), images(side)


def pyramid(side):
    """Lateral and output convolutions of one shape, and two equal towers shared by all levels."""
    width, levels = 6, side.size(3, 4)
    stages = [side.conv_norm(width if n else 3, width, stride=2) for n in range(levels)]
    laterals = [side.conv(width, width, 1) for _ in stages]
    outputs = [side.conv(width, width) for _ in stages]
    towers = [
        side.chain(side.conv(width, width), lambda x: side.activation(x), side.conv(width, 4))
        for _ in range(2)
    ]
    sideways, smooth, heads = map(side.in_any_order, (laterals, outputs, towers))

    def doubled(x):
        return side.ops.repeat_interleave(side.ops.repeat_interleave(x, 2, 2), 2, 3)

    def forward(x):
        maps = sideways(*[x := side.activation(stage(x)) for stage in stages])
        for n in range(levels - 2, -1, -1):
            maps[n] = maps[n] + doubled(maps[n + 1])
        return tuple(y for level in smooth(*maps) for y in heads(level))

    return side.model(forward, *stages, *laterals, *outputs, *towers), images(side, 32)


def attention(side, width, heads, key_heads, *, rotary=False, bias=True, norms=False):
    size, ops = width // heads, side.ops
    parts = [side.dense_values(width, n * size, bias) for n in (heads, key_heads, key_heads)]
    in_pairs = rotary and side.rotates_pairs
    order = np.arange(size).reshape(2, -1).T.ravel() if in_pairs else np.arange(size)
    for part in parts[:2]:
        part[:] = [t.reshape(-1, size, *t.shape[1:])[:, order].reshape(t.shape) for t in part]
    project, layers = side.projections(parts, [key_heads] * (key_heads > 1))
    scales = [side.rms_norm(size, order) for _ in range(2 * norms)]
    out = side.dense(width, width, bias)

    def rotated(x):
        angles = np.arange(x.shape[2])[:, None] * 100.0 ** -np.linspace(0, 1, size // 2)
        cos, sin = (side.framework.tensor(f(angles).astype("f4")) for f in (np.cos, np.sin))
        a, b = (
            (x[..., ::2], x[..., 1::2]) if in_pairs else (x[..., : size // 2], x[..., size // 2 :])
        )
        return ops.cat([a * cos - b * sin, a * sin + b * cos], -1)

    def run(x):
        q, k, v = (t.reshape(*x.shape[:2], -1, size).permute(0, 2, 1, 3) for t in project(x))
        q, k = (scales[0](q), scales[1](k)) if norms else (q, k)
        q, k = (rotated(q), rotated(k)) if rotary else (q, k)
        k, v = (ops.repeat_interleave(t, heads // key_heads, 1) for t in (k, v))
        scores = ops.matmul(q, k.permute(0, 1, 3, 2)) * (1 if side.has("scale") else size**-0.5)
        return out(ops.matmul(ops.softmax(scores, -1), v).permute(0, 2, 1, 3).reshape(x.shape))

    return side.block(run, *layers, *scales, out)


def gated_mlp(side, width, hidden, fusion=None):
    parts = [side.dense_values(width, hidden, False) for _ in range(2)]
    (project, layers), down = (
        side.projections(parts, [hidden], fusion),
        side.dense(hidden, width, False),
    )

    def run(x):
        gate, up = project(x)
        return down(side.activation(gate) * up)

    return side.block(run, *layers, down)


def mlp(side, width, hidden):
    return side.chain(
        side.dense(width, hidden), lambda x: side.activation(x), side.dense(hidden, width)
    )


def residual(side, norm, layer, scale=None):
    if scale is None:
        return side.block(lambda x: x + layer(norm(x)), norm, layer)
    if side.chance(0.3):
        scaling = side.module(lambda x: x * scale, scale)
        return side.block(lambda x: x + scaling(layer(norm(x))), norm, layer, scaling)
    return side.block(lambda x: x + scale * layer(norm(x)), norm, layer, scale)


def language_model(side, width, blocks):
    """The head is tied to the embedding: by using its table, or as a layer with a copy."""
    table = side.values(WORDS, width, scale=1)
    embed, body, norm = side.framework.embedding(table), side.chain(*blocks), side.rms_norm(width)
    shared = side.framework.table_of(embed)
    head = side.pick(lambda x: side.ops.matmul(x, shared.T), side.dense_from(table))
    return side.model(lambda x: head(norm(body(embed(x)))), embed, body, norm, head), None


def decoder(side, depth=3):
    """Rotary attention with grouped queries, and a gated MLP."""
    side.rotates_pairs = side.chance(0.5)
    heads, size, norms = side.size(4, 6), side.size(4, 8), side.size(False, False, True)
    key_heads, width, blocks = side.size(heads, 2, 1), heads * size, []
    for _ in range(depth):
        mixing = attention(side, width, heads, key_heads, rotary=True, bias=False, norms=norms)
        blocks.append(residual(side, side.rms_norm(width), mixing))
        blocks.append(residual(side, side.rms_norm(width), gated_mlp(side, width, 2 * width)))
    return language_model(side, width, blocks)


def deep_decoder(side):
    return decoder(side, 24)


def deep_branches(side):
    return branches(side, 22)


def vision_transformer(side, depth=3):
    """A class token, a distillation token, a position table and layer scales."""
    width, ops = 16, side.ops
    patches = side.conv(3, width, stride=4)
    tokens = [side.parameter(side.values(1, 1, width, scale=0.5)) for _ in range(2)]
    places, blocks = side.parameter(side.values(1, 6, width, scale=0.5)), []
    for _ in range(depth):
        for layer in (attention(side, width, 4, 4), mlp(side, width, side.size(16, 32))):
            scale = side.parameter(side.values(width, scale=0.2, mean=0.5))
            blocks.append(residual(side, side.layer_norm(width), layer, scale))
    body, heads = side.chain(*blocks, side.layer_norm(width)), [side.dense(width, 5) for _ in "ab"]
    classify = side.in_any_order(heads)

    def forward(x):
        x = patches(x).reshape(BATCH, width, -1).permute(0, 2, 1)
        x = body(ops.cat([*(ops.cat([t] * BATCH, 0) for t in tokens), x], 1) + places)
        return tuple(classify(x[:, 0], x[:, 1]))

    return side.model(forward, patches, *tokens, places, body, *heads), images(side)


def experts(side):
    """Top-2 routing. A side runs each expert on its own tokens, or every expert on all."""
    width, count, is_sparse, ops = 16, side.size(4, 6, 8), side.chance(0.5), side.ops

    def mixture():
        fusion = side.pick(0, 0, 1, 24)
        router, members = (
            side.dense(width, count),
            [gated_mlp(side, width, 24, fusion) for _ in range(count)],
        )
        order = side.style.permutation(count).tolist()

        def run(x):
            rows = x.reshape(-1, width)
            shares = ops.softmax(router(rows), -1)
            chosen = np.argsort(-side.framework.array(shares), -1)[:, :2]
            total = rows * 0
            for n in order:
                mask = (chosen == n).any(-1)
                pick = side.framework.tensor(np.eye(len(mask), dtype="f4")[mask | (not is_sparse)])
                if pick.shape[0]:
                    result = ops.matmul(pick.T, members[n](ops.matmul(pick, rows)))
                    weight = shares[:, n] * side.framework.tensor(mask.astype("f4"))
                    total = total + result * weight.reshape(-1, 1)
            return total.reshape(x.shape)

        return side.block(run, router, *members)

    blocks = []
    for _ in range(2):
        blocks.append(residual(side, side.layer_norm(width), attention(side, width, 2, 2)))
        blocks.append(residual(side, side.layer_norm(width), mixture()))
    return language_model(side, width, blocks)


def recurrent(side):
    """Two embeddings of one shape, then the framework's own stacked recurrent layers."""
    width, framework = 8, side.framework
    embeds = [framework.embedding(side.values(WORDS, width, scale=1)) for _ in range(2)]
    look_up, layers, inputs = side.in_any_order(embeds), [], 2 * width
    for kind, gates in (("LSTM", 4), ("GRU", 3)):
        depth, ways = side.size(1, 2), side.size(1, 2)
        cells = [
            [
                side.values(gates * width, ways * width if n >= ways else inputs),
                side.values(gates * width, width),
                *(side.values(gates * width, scale=0.2) for _ in range(2)),
            ]
            for n in range(depth * ways)
        ]
        layer = getattr(framework.nn, kind)(inputs, width, depth, True, True, 0.0, ways == 2)
        ordered = cells if framework.call == "forward" else zip(*cells, strict=True)
        layers.append(framework.fill(layer, [t for tensors in ordered for t in tensors]))
        inputs = ways * width
    head = side.dense(inputs, 5)

    def forward(x):
        return head(layers[1](layers[0](side.ops.cat(look_up(x), -1))[0])[0])

    return side.model(forward, *embeds, *layers, head), None


KINDS = {
    kind.__name__: kind
    for kind in (
        *(branches, pyramid, channels_last, folded, decoder, vision_transformer, experts),
        *(recurrent, deep_decoder, deep_branches),
    )
}
