"""Build one side of a port. Both sides get the same weights, and each stores them its own way."""

import zlib

import numpy as np


class Torch:
    def __init__(self):
        import torch

        self.lib, self.nn, self.ops, self.base = torch, torch.nn, torch, torch.nn.Module
        self.functional, self.call = torch.nn.functional, "forward"

    def tensor(self, array):
        return self.lib.from_numpy(np.ascontiguousarray(array))

    def array(self, tensor):
        return tensor.detach().numpy()

    def parameter(self, array, name):
        return self.nn.Parameter(self.tensor(array))

    def fill(self, layer, arrays):
        floats = [t for t in layer.state_dict().values() if t.is_floating_point()]
        for tensor, array in zip(floats, arrays, strict=True):
            tensor.copy_(self.tensor(array))
        return layer

    def dense(self, weight, *bias):
        return self.fill(self.nn.Linear(*weight.shape[::-1], bool(bias)), [weight, *bias])

    def conv(self, weight, bias, stride, dilation, groups):
        size = weight.shape[-1]
        sizes = weight.shape[1] * groups, len(weight), size, stride, size // 2 * dilation
        return self.fill(self.nn.Conv2d(*sizes, dilation, groups, bool(bias)), [weight, *bias])

    def convolve(self, x, weight, stride, padding, dilation, groups):
        return self.functional.conv2d(x, weight, None, stride, padding, dilation, groups)

    def batch_norm(self, gamma, beta, mean, variance):
        return self.fill(self.nn.BatchNorm2d(len(gamma)), [gamma, beta, mean, variance])

    def layer_norm(self, gamma, beta, eps):
        return self.fill(self.nn.LayerNorm(len(gamma), eps), [gamma, beta])

    def embedding(self, table):
        return self.fill(self.nn.Embedding(*table.shape), [table])

    def table_of(self, embedding):
        return embedding.weight

    def finish(self, model, new_name):
        return model.eval().requires_grad_(False)


class MindSpore:
    def __init__(self):
        import mindspore

        self.lib, self.nn, self.ops = mindspore, mindspore.nn, mindspore.ops
        self.base, self.call = mindspore.nn.Cell, "construct"

    def tensor(self, array):
        return self.lib.Tensor(np.ascontiguousarray(array))

    def array(self, tensor):
        return tensor.asnumpy()

    def parameter(self, array, name):
        return self.lib.Parameter(self.tensor(array), name=name)

    def fill(self, layer, arrays):
        for parameter, array in zip(layer.get_parameters(), arrays, strict=True):
            parameter.set_data(self.tensor(array))
        return layer

    def dense(self, weight, *bias):
        return self.fill(self.nn.Dense(*weight.shape[::-1], has_bias=bool(bias)), [weight, *bias])

    def conv(self, weight, bias, stride, dilation, groups):
        size = weight.shape[-1]
        sizes = weight.shape[1] * groups, len(weight), size, stride, "pad", size // 2 * dilation
        return self.fill(self.nn.Conv2d(*sizes, dilation, groups, bool(bias)), [weight, *bias])

    def convolve(self, x, weight, stride, padding, dilation, groups):
        return self.ops.conv2d(x, weight, None, stride, "pad", padding, dilation, groups)

    def batch_norm(self, gamma, beta, mean, variance):
        return self.fill(self.nn.BatchNorm2d(len(gamma)), [mean, variance, gamma, beta])

    def layer_norm(self, gamma, beta, eps):
        return self.fill(self.nn.LayerNorm([len(gamma)], epsilon=eps), [gamma, beta])

    def embedding(self, table):
        return self.fill(self.nn.Embedding(*table.shape), [table])

    def table_of(self, embedding):
        return embedding.embedding_table

    def finish(self, model, new_name):
        for parameter in model.get_parameters():
            parameter.name = new_name()
        return model.set_train(False)


FRAMEWORKS = {"torch": Torch, "mindspore": MindSpore}


class Side:
    """`design` gives what both sides share. `style` gives names, orders and layouts."""

    def __init__(self, framework, seed, role, fault=None):
        self.framework, self.seed, self.role, self.fault = (
            FRAMEWORKS[framework](),
            seed,
            role,
            fault,
        )
        self.ops = self.framework.ops
        self.design = np.random.default_rng([seed, 0])
        self.style = np.random.default_rng([seed, zlib.crc32(role.encode())])
        self.is_flat = self.chance(0.25)  # every layer is a child of the model itself
        self.transposes, self.flips = self.chance(0.3), self.chance(0.3)
        self.is_channels_last = False
        self._loose = []

    def chance(self, share):
        return bool(self.style.random() < share)

    def pick(self, *choices):
        return choices[self.style.integers(len(choices))]

    def size(self, *choices):
        return choices[self.design.integers(len(choices))]

    def new_name(self):
        return "".join(self.style.choice(list("bcdfghjklmnpqrstvwxz"), 9))

    def values(self, *shape, scale=None, mean=0.0):
        scale = np.prod(shape[1:]) ** -0.5 if scale is None else scale
        return (mean + scale * self.design.standard_normal(shape)).astype(np.float32)

    def parameter(self, array):
        return self.framework.parameter(array, self.new_name())

    def module(self, run, *members):
        """`run` is a closure over `members`, which get random names in a random order."""
        model = type("Net", (self.framework.base,), {self.framework.call: lambda _, *x: run(*x)})()
        held = [member for member in members if not isinstance(member, type(lambda: 0))]
        for index in self.style.permutation(len(held)):
            setattr(model, self.new_name(), held[index])
        return model

    def block(self, run, *members):
        if not self.is_flat:
            return self.module(run, *members)
        self._loose += members
        return lambda *x: run(*x)

    def model(self, run, *members):
        return self.framework.finish(self.module(run, *members, *self._loose), self.new_name)

    def in_any_order(self, branches):
        """Calls the branches in this side's order, and returns their results in the given one."""
        order = self.style.permutation(len(branches))

        def run(*given):
            results = {i: branches[i](given[i % len(given)]) for i in order}
            return [results[i] for i in range(len(branches))]

        return run

    def chain(self, *layers):
        def run(x):
            for layer in layers:
                x = layer(x)
            return x

        return self.block(run, *layers)

    def dense_from(self, weight, *bias):
        if not self.transposes:
            return self.framework.dense(weight, *bias)
        kernel, shifts = self.parameter(weight.T), [self.parameter(b) for b in bias]
        return self.module(lambda x: sum(shifts, self.ops.matmul(x, kernel)), kernel, *shifts)

    def dense_values(self, inputs, outputs, bias=True):
        return [self.values(outputs, inputs), *[self.values(outputs, scale=0.2)] * bias]

    def dense(self, inputs, outputs, bias=True):
        return self.dense_from(*self.dense_values(inputs, outputs, bias))

    def projections(self, parts, groups=(), count=None):
        """Dense layers on one input: apart, or fused in blocks or in one of `groups` groups."""
        count = self.pick(0, 0, 1, *groups) if count is None else count
        if not count:
            layers = [self.dense_from(*part) for part in parts]
            return self.in_any_order(layers), layers
        tensors = []
        for alike in zip(*parts, strict=True):
            shares = [t.reshape(count, -1, *t.shape[1:]) for t in alike]
            tensors.append(np.concatenate(shares, 1).reshape(-1, *alike[0].shape[1:]))
        layer, ends = (
            self.dense_from(*tensors),
            np.cumsum([0, *(len(p[0]) for p in parts)]) // count,
        )

        def run(x):
            y = layer(x).reshape(*x.shape[:-1], count, -1)
            cuts = zip(ends[:-1].tolist(), ends[1:].tolist(), strict=True)
            return [y[..., a:b].reshape(*x.shape[:-1], -1) for a, b in cuts]

        return run, [layer]

    def conv_from(self, weight, bias=(), stride=1, dilation=1, groups=1):
        if not (self.flips or self.is_channels_last):
            return self.framework.conv(weight, bias, stride, dilation, groups)
        last = self.is_channels_last
        stored = weight[..., ::-1, ::-1] if self.flips else weight
        kernel = self.parameter((stored.transpose(2, 3, 1, 0) if last else stored).copy())
        shifts, padding = [self.parameter(b) for b in bias], weight.shape[-1] // 2 * dilation

        def run(x):
            own = kernel.permute(3, 2, 0, 1) if last else kernel
            own = self.ops.flip(own, (2, 3)) if self.flips else own
            x = x.permute(0, 3, 1, 2) if last else x
            y = self.framework.convolve(x, own, stride, padding, dilation, groups)
            y = sum((b.reshape(-1, 1, 1) for b in shifts), y)
            return y.permute(0, 2, 3, 1) if last else y

        return self.module(run, kernel, *shifts)

    def conv(self, inputs, outputs, size=3, **settings):
        weight = self.values(outputs, inputs // settings.get("groups", 1), size, size)
        return self.conv_from(weight, [self.values(outputs, scale=0.2)], **settings)

    def norm_values(self, width):
        return self.values(width, scale=0.2, mean=1), self.values(width, scale=0.2)

    def batch_norm_from(self, *vectors):
        if not self.is_channels_last:
            return self.framework.batch_norm(*vectors)
        gamma, beta, mean, variance = held = [self.parameter(vector) for vector in vectors]
        return self.module(lambda x: (x - mean) / (variance + 1e-5) ** 0.5 * gamma + beta, *held)

    def conv_norm(self, inputs, outputs, size=3, fold=False, **settings):
        weight = self.values(outputs, inputs // settings.get("groups", 1), size, size)
        (gamma, beta), (variance, mean) = self.norm_values(outputs), self.norm_values(outputs)
        if fold:
            factor = gamma / np.sqrt(np.abs(variance) + np.float32(1e-5))
            folded = weight * factor[:, None, None, None]
            return self.conv_from(folded, [beta - mean * factor], **settings)
        norm = self.batch_norm_from(gamma, beta, mean, np.abs(variance))
        return self.chain(self.conv_from(weight, **settings), norm)

    def layer_norm(self, width):
        return self.framework.layer_norm(
            *self.norm_values(width), 1e-2 if self.has("eps") else 1e-5
        )

    def rms_norm(self, width, order=slice(None)):
        scale, eps = self.parameter(self.norm_values(width)[0][order]), 1e-6
        return self.module(lambda x: x / ((x * x).mean(-1, True) + eps) ** 0.5 * scale, scale)

    def activation(self, x):
        return self.ops.sigmoid(x) * x if self.has("activation") else self.ops.relu(x)

    def has(self, fault):
        return self.fault == fault
