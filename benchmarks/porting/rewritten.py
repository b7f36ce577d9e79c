"""Networks whose two sides divide the same weights into modules in different ways."""

import numpy as np

from .networks import (
    BATCH,
    TOKENS,
    attention,
    images,
    joined,
    language_model,
    mlp,
    pooled,
    residual,
)


def attend(side, q, k, v, size):
    ops = side.ops
    q, k, v = (t.reshape(*t.shape[:2], -1, size).permute(0, 2, 1, 3) for t in (q, k, v))
    mixed = ops.matmul(ops.softmax(ops.matmul(q, k.permute(0, 1, 3, 2)) * size**-0.5, -1), v)
    return mixed.permute(0, 2, 1, 3).reshape(BATCH, mixed.shape[2], -1)


def graph(side, nodes=24):
    """Equal dense layers in a random graph. Each side computes them in an order of its own."""
    width, design, ops = 8, side.design, side.ops
    layers = [side.dense(width, width) for _ in range(nodes)]
    feeds = [design.integers(max(n - 5, -1), n, side.size(1, 1, 2)).tolist() for n in range(nodes)]
    kinds = [side.size(0, 1) for _ in layers]
    ends = [n for n in range(nodes) if not any(n in feed for feed in feeds)]
    head, order = side.dense(width * len(ends), 5), [-1]
    while ready := [n for n in range(nodes) if n not in order and set(feeds[n]) <= set(order)]:
        order.append(side.pick(*ready))

    def forward(x):
        values = {-1: x}
        for n in order[1:]:
            first, *other = (values[m] for m in feeds[n])
            if other:
                first = first * ops.sigmoid(other[0]) if kinds[n] else first + other[0]
            values[n] = ops.tanh(layers[n](first))
        return head(ops.cat([values[n] for n in ends], -1))

    return side.model(forward, *layers, head), (TOKENS, width)


def translator(side, depth=4):
    """The keys and values of every cross-attention have one input, and may be computed first."""
    width, is_early = 16, side.chance(0.5)
    encoder = residual(side, side.layer_norm(width), attention(side, width, 2, 2))
    memories = [side.dense(width, width) for _ in range(2 * depth)]
    pairs = [side.in_any_order(memories[2 * n : 2 * n + 2]) for n in range(depth)]
    blocks = [
        (side.layer_norm(width), side.dense(width, width), side.dense(width, width))
        for _ in range(depth)
    ]
    at_once = side.in_any_order(memories)

    def forward(x):
        memory = encoder(x)
        held = at_once(memory) if is_early else None
        for n, (norm, query, out) in enumerate(blocks):
            k, v = held[2 * n : 2 * n + 2] if held else pairs[n](memory)
            x = x + out(attend(side, query(norm(x)), k, v, 8))
        return x

    layers = [layer for block in blocks for layer in block]
    return side.model(forward, encoder, *memories, *layers), (BATCH, TOKENS, width)


def bare_attention(side):
    """One side, or both, holds q, k, v and the output as parameters of the block."""
    width, blocks = 16, []
    is_bare = side.size(side.role == "source", side.role == "target", True)

    def block():
        values = [side.dense_values(width, width, False) for _ in range(4)]
        if is_bare:
            held = [side.parameter(w.T if side.transposes else w) for (w,) in values]
            kernels = [
                lambda x, w=w: side.ops.matmul(x, w if side.transposes else w.T) for w in held
            ]
        else:
            held = kernels = [side.dense_from(*one) for one in values]
        project = side.in_any_order(kernels[:3])
        return side.module(lambda x: kernels[3](attend(side, *project(x), 4)), *held)

    for _ in range(2):
        blocks.append(residual(side, side.layer_norm(width), block()))
        blocks.append(residual(side, side.layer_norm(width), mlp(side, width, 24)))
    return language_model(side, width, blocks)


def separate_heads(side):
    """One side has a q, a k and a v layer for each head."""
    width, heads, is_apart = 12, side.size(2, 3), side.size("source", "target") == side.role

    def block():
        parts = [side.dense_values(width, width, False) for _ in range(3)]
        if is_apart:
            layers = [side.dense_from(head) for (w,) in parts for head in np.split(w, heads)]
            each = side.in_any_order(layers)

            def project(x):
                results = each(x)
                return [side.ops.cat(results[n * heads : (n + 1) * heads], -1) for n in range(3)]
        else:
            project, layers = side.projections(parts, count=side.pick(0, 1))
        out = side.dense(width, width)
        return side.block(lambda x: out(attend(side, *project(x), width // heads)), *layers, out)

    return language_model(side, width, [residual(side, side.layer_norm(width), block())])


def stacked_experts(side):
    """One side holds the experts' matrices in stacks, and the other in a module for each."""
    width, hidden, count, ops = 16, 12, side.size(3, 4, 6), side.ops
    is_stacked = side.size("source", "target") == side.role

    def mixture():
        router = side.dense(width, count)
        ups, downs = (
            [side.values(*shape) for _ in range(count)]
            for shape in ((hidden, width), (width, hidden))
        )
        if is_stacked:
            turned = (0, 2, 1) if side.transposes else (0, 1, 2)
            held = [side.parameter(np.stack(m).transpose(turned)) for m in (ups, downs)]

            def each(x):
                up, down = (w if side.transposes else w.permute(0, 2, 1) for w in held)
                rows = x.reshape(1, -1, width)
                y = ops.matmul(side.activation(ops.matmul(rows, up)), down)
                return [y[n].reshape(x.shape) for n in range(count)]
        else:
            held = [
                side.chain(side.dense_from(up), lambda x: side.activation(x), side.dense_from(down))
                for up, down in zip(ups, downs, strict=True)
            ]
            each = side.in_any_order(held)

        def run(x):
            shares = ops.softmax(router(x), -1)
            return sum(y * shares[..., n : n + 1] for n, y in enumerate(each(x)))

        return side.block(run, router, *held)

    blocks = [residual(side, side.layer_norm(width), mixture()) for _ in range(2)]
    return language_model(side, width, blocks)


def unet(side):
    """Skip connections, squeeze and excitation, and a scale and a shift from one embedding."""
    width, ops = 6, side.ops
    embed = side.dense(3, width)

    def block(inputs):
        first, second = side.conv_norm(inputs, width), side.conv(width, width, groups=width)
        shortcut = side.conv(inputs, width, 1)
        modulate, layers = side.projections(
            [side.dense_values(width, width) for _ in "ab"], [width]
        )
        excite = mlp(side, width, width)

        def run(x, condition):
            scale, shift = (t.reshape(BATCH, width, 1, 1) for t in modulate(condition))
            y = second(side.activation(first(x) * (1 + scale) + shift))
            return shortcut(x) + y * ops.sigmoid(excite(pooled(side, y))).reshape(scale.shape)

        return side.block(run, first, second, shortcut, *layers, excite)

    downs, ups = [block(3), block(width)], [block(2 * width) for _ in range(2)]

    def forward(x):
        condition = ops.tanh(embed(pooled(side, x)))
        skips = [x := down(x, condition) for down in downs]
        for up, skip in zip(ups, skips[::-1], strict=True):
            x = up(joined(side, [x, skip]), condition)
        return x

    return side.model(forward, embed, *downs, *ups), images(side)


def towers(side):
    """Two equal transformers on one input, which meet only at the end."""
    width = 8

    def tower():
        layers = [f for _ in range(2) for f in (attention(side, width, 2, 2), mlp(side, width, 8))]
        return side.chain(*(residual(side, side.layer_norm(width), layer) for layer in layers))

    both, head = [tower(), tower()], side.dense(2 * width, 5)
    run = side.in_any_order(both)
    return side.model(lambda x: head(side.ops.cat(run(x), -1)), *both, head), (BATCH, TOKENS, width)


def gated_cell(side):
    """An LSTM written by hand: a layer for each gate, or one for all four, called at every step."""
    width, ops = 8, side.ops
    (of_input, first), (of_state, second) = (
        side.projections([side.dense_values(width, width, bias) for _ in range(4)])
        for bias in (True, False)
    )

    def forward(x):
        state = cell = x[:, 0] * 0
        for step in range(4):
            i, f, g, o = (a + b for a, b in zip(of_input(x[:, step]), of_state(state), strict=True))
            cell = ops.sigmoid(f) * cell + ops.sigmoid(i) * ops.tanh(g)
            state = ops.sigmoid(o) * ops.tanh(cell)
        return state

    return side.model(forward, *first, *second), (TOKENS, 4, width)


KINDS = {
    kind.__name__: kind
    for kind in (
        *(graph, translator, bare_attention, separate_heads, stacked_experts, unet, towers),
        gated_cell,
    )
}
