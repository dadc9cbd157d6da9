"""Values and ops that the tests of custom gradients share."""

import numpy as np

import graphc

V = np.array([1.0, -2.0, 0.5, 3.0])


class Square(graphc.CustomOp):
    """Counts its runs."""

    def __init__(self):
        self.forwards = self.backwards = 0

    @property
    def runs(self):
        return self.forwards, self.backwards

    def forward(self, ctx, x):
        self.forwards += 1
        ctx.save_for_backward(x)
        return x * x

    def backward(self, ctx, g):
        self.backwards += 1
        (x,) = ctx.saved_tensors
        return 2 * x * g


class Positives(graphc.CustomOp):
    """Its output's length depends on the values."""

    forwards = 0

    def output_types(self, x):
        return x

    def forward(self, ctx, x):
        self.forwards += 1
        ctx.mask = x > 0
        return x[ctx.mask]

    def backward(self, ctx, g):
        result = np.zeros(len(ctx.mask))
        result[ctx.mask] = g
        return result


class MovingMean(graphc.CustomOp):
    """Has no backward."""

    def output_types(self, logits_type, state_type):
        return [state_type]

    def forward(self, ctx, logits, state):
        return 0.9 * state + 0.1 * logits.mean()


class Scale(graphc.Op):
    __props__ = ("factor",)

    def __init__(self, factor):
        self.factor, self.runs = factor, 0

    def make_node(self, x):
        x = graphc.tensor.as_tensor_variable(x)
        return graphc.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, storage):
        self.runs += 1
        storage[0][0] = self.factor * inputs[0]

    def grad(self, inputs, gradients):
        return [self(gradients[0])]

    def R_op(self, inputs, points):
        return [self(points[0])]


def variant(base, *args, **methods):
    """An instance of a subclass, called Faulty, with some methods replaced."""
    return type("Faulty", (base,), methods)(*args)
