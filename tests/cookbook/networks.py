"""Tiny MindSpore networks, named the way that real ports of these models are."""

import mindspore as ms
import numpy as np
from mindspore import nn, ops

WIDTH, INNER, WORDS, PLACES = 8, 32, 50, 12


class Group(nn.Cell):
    """Named children, run in order. An array becomes a parameter."""

    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            is_array = isinstance(child, np.ndarray)
            setattr(self, name, ms.Parameter(child.astype("float32"), name) if is_array else child)

    def construct(self, x):
        for child in self.cells():
            x = child(x)
        return x


class Depthwise(nn.Cell):
    """With the [1, C, k, k] kernel of MindSpore's DepthwiseConv2dNative."""

    def __init__(self, channels):
        super().__init__()
        self.weight = ms.Parameter(np.zeros((1, channels, 3, 3), "float32"), "weight")

    def construct(self, x):
        kernel = self.weight.swapaxes(0, 1)
        return ops.conv2d(x, kernel, pad_mode="pad", padding=1, groups=kernel.shape[0])


def repeated(count, make):
    return nn.CellList([make() for _ in range(count)])


def conv(inputs, outputs, size=3, **options):
    return nn.Conv2d(inputs, outputs, size, pad_mode="pad", padding=size // 2, **options)


def conv_bn(inputs, outputs, size=3):
    return Group(conv=conv(inputs, outputs, size), bn=nn.BatchNorm2d(outputs))


def _dense_and_norm(inputs):
    return Group(dense=nn.Dense(inputs, WIDTH), layernorm=nn.LayerNorm((WIDTH,)))


def bert(words=WORDS, places=PLACES):
    def layer():
        parts = {f"{part}_layer": nn.Dense(WIDTH, WIDTH) for part in ("query", "key", "value")}
        return Group(
            attention=Group(attention=Group(**parts), output=_dense_and_norm(WIDTH)),
            intermediate=nn.Dense(WIDTH, INNER),
            output=_dense_and_norm(INNER),
        )

    return Group(
        word_embedding=nn.Embedding(words, WIDTH),
        position_embedding=nn.Embedding(places, WIDTH),
        token_type_embedding=nn.Embedding(2, WIDTH),
        embedding_layernorm=nn.LayerNorm((WIDTH,)),
        encoder=Group(layers=repeated(2, layer)),
        pooler=nn.Dense(WIDTH, WIDTH),
    )


def gpt2():
    def block():
        return Group(
            layernorm1=nn.LayerNorm((WIDTH,)),
            attention=Group(c_attn=nn.Dense(WIDTH, 3 * WIDTH), c_proj=nn.Dense(WIDTH, WIDTH)),
            layernorm2=nn.LayerNorm((WIDTH,)),
            feedforward=Group(c_fc=nn.Dense(WIDTH, INNER), c_proj=nn.Dense(INNER, WIDTH)),
        )

    return Group(
        word_embedding=nn.Embedding(WORDS, WIDTH),
        position_embedding=nn.Embedding(PLACES, WIDTH),
        blocks=repeated(2, block),
        final_layernorm=nn.LayerNorm((WIDTH,)),
        lm_head=nn.Dense(WIDTH, WORDS, has_bias=False),
    )


def mobile():
    return Group(
        stem=conv_bn(3, 4),
        depthwise=Group(conv=Depthwise(4), bn=nn.BatchNorm2d(4)),
        pointwise=conv_bn(4, 6, 1),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        classifier=nn.Dense(6, 5),
    )


def darknet():
    def residual():
        return Group(conv1=conv_bn(8, 4, 1), conv2=conv_bn(4, 8))

    return Group(conv0=conv_bn(3, 4), conv1=conv_bn(4, 8), layer1=repeated(2, residual))


def yolo():
    return Group(backbone=darknet(), head=conv(8, 21, 1))


def classifier(widths=(4, 6, 10), classes=5):
    a, b, c = widths
    stages = {"layer1": conv_bn(3, a), "layer2": conv_bn(a, b), "layer3": conv_bn(b, c)}
    return Group(**stages, fc=nn.Dense(c, classes))


def detector():
    """The classifier's last stage serves as the head, and the convolutions are float16."""
    net = Group(
        backbone=Group(layer1=conv_bn(3, 4), layer2=conv_bn(4, 6)),
        rpn=Group(conv=conv(6, 6), objectness=conv(6, 3, 1)),
        roi_head=Group(res5=conv_bn(6, 10), cls_score=nn.Dense(10, 5)),
    )
    for parameter in net.get_parameters():
        if parameter.ndim == 4:
            parameter.set_dtype(ms.float16)
    return net


def perceptron():
    return Group(fc1=nn.Dense(4, 6), act=nn.Tanh(), fc2=nn.Dense(6, 6), fc3=nn.Dense(6, 2))


def attention():
    return Group(
        qkv=nn.Dense(WIDTH, 3 * WIDTH), proj=nn.Dense(WIDTH, WIDTH), norm=nn.LayerNorm((WIDTH,))
    )
