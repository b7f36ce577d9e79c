"""Keras' side of the networks in tests/verification/foreign_ports.py."""

import keras
import numpy as np
from keras import layers

from tests.verification.foreign_ports import random_like


def trained(model):
    random = np.random.default_rng(2)
    for weight in model.weights:
        weight.assign(random_like(weight.name, weight.shape, random))
    return model


def branches():
    images = keras.Input((8, 8, 3), name="images")
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(images))
    x = layers.ReLU()(x)
    doubled = layers.Conv2D(4, 3, padding="same")(x) * 2
    x = layers.Conv2D(4, 3, padding="same", activation="relu")(x) + doubled
    return trained(keras.Model(images, layers.Dense(4)(layers.GlobalAveragePooling2D()(x))))


def recurrent():
    steps = [keras.Input((5, 6)), layers.LSTM(4, return_sequences=True), layers.Dense(3)]
    return trained(keras.Sequential(steps))


def stacked(kind=layers.LSTM):
    levels = [layers.Bidirectional(kind(4, return_sequences=True)) for _ in range(2)]
    return trained(keras.Sequential([keras.Input((5, 6)), *levels, layers.Dense(3)]))


class MyLayerNorm(layers.Layer):
    """It creates its shift before its scale."""

    def build(self, shape):
        self.beta = self.add_weight(shape[-1:], name="beta")
        self.gamma = self.add_weight(shape[-1:], name="gamma")

    def call(self, x):
        mean, variance = keras.ops.moments(x, [-1], keepdims=True)
        return (x - mean) / keras.ops.sqrt(variance + 1e-3) * self.gamma + self.beta


class Encoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.embed, self.positions = layers.Embedding(20, 8), self.add_weight((1, 5, 8))
        self.before, self.attention = MyLayerNorm(), layers.MultiHeadAttention(2, 4)

    def call(self, tokens):
        x = self.embed(tokens) + self.positions
        h = self.before(x)
        return x + self.attention(h, h)


def encoder():
    model = Encoder()
    model(np.zeros((2, 5), int))
    return trained(model)


def assorted():
    """Nested, shared, looping and quantised layers."""
    steps, shared = keras.Input((5, 6)), layers.Dense(6, name="shared")
    inner = keras.Sequential([layers.Conv1D(6, 1), layers.LayerNormalization()], name="inner")
    x = layers.GroupQueryAttention(2, 2, 1)(inner(shared(steps)), shared(steps))
    x = layers.Bidirectional(layers.GRU(3, return_sequences=True))(x)
    x = layers.TimeDistributed(layers.Dense(6))(layers.BatchNormalization(scale=False)(x))
    head = layers.Dense(4, use_bias=False, name="head")
    model = trained(keras.Model(steps, head(layers.Attention(use_scale=True)([x, x]))))
    head.quantize("int8")
    return model
