"""A throwaway framework of NumPy layers without hooks, and its two adapters, in one file."""

import numpy as np

from ckpt_inspect.frameworks.protocol import Adapter, Module, Slot, TargetAdapter


class Weight:
    def __init__(self, values):
        self.values = values

    def __array__(self, *_):
        return self.values


class Stack:
    """Dense layers with a tanh after each."""

    def __init__(self, seed, names=("first", "second", "third")):
        random = np.random.default_rng(seed)
        self.weights = {name: Weight(random.standard_normal((8, 8), "f4") / 3) for name in names}

    def layer(self, name, x):
        return x @ self.weights[name].values.T


class Frozen:
    """Like an inference session: it cannot be changed, and gives all activations after a run."""

    def __init__(self, stack):
        self.weights = {name: weight.values.copy() for name, weight in stack.weights.items()}

    def run(self, x):
        steps = {}
        for name, weight in self.weights.items():
            steps[name] = x, x @ weight.T
            x = np.tanh(steps[name][1])
        return x, steps


class Described(Adapter):
    package = "numpy"

    def read_slots(self):
        weights = self.model.weights.items()
        return {f"{n}.weight": Slot(w, (8, 8), "float32", (n,)) for n, w in weights}

    def describe(self):
        return {name: Module("Dense", standard=True) for name in self.model.weights}


class Tiny(Described, TargetAdapter):
    name, model_kind = "tiny", "a tiny Stack"

    @classmethod
    def is_model(cls, thing):
        return isinstance(thing, Stack)

    def record(self, arguments, observer):
        return self.replay("", arguments, observer, watched=None)

    def replay(self, path, arguments, observer, watched):
        (x,), _ = arguments
        if path:
            return self.model.layer(path, x)
        for name in self.model.weights:
            if watched in (None, name):
                observer.start(name, ((x,), {}))
            x = self.model.layer(name, x)
            if watched in (None, name) and (changed := observer.end(name, x)) is not None:
                x = changed
            x = np.tanh(x)
        return x

    def replace(self, tensor, array, *, borrow=False):
        old, tensor.values = tensor.values, np.array(array)
        return lambda: setattr(tensor, "values", old)


class TinyRuntime(Described):
    name, model_kind = "tiny-runtime", "a frozen Stack"

    @classmethod
    def is_model(cls, thing):
        return isinstance(thing, Frozen)

    def record(self, arguments, observer):
        output, steps = self.model.run(*arguments[0])
        for name, (given, result) in steps.items():
            observer.start(name, ((given,), {}))
            observer.end(name, result)
        return output
