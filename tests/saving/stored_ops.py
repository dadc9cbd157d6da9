"""Users' code that the stored pickles name, so it cannot move."""

import collections

import numpy as np

import graphc
import graphc.tensor as T


class Cube(graphc.CustomOp):
    def forward(self, ctx, x):
        ctx.save_for_backward(x)
        return x**3

    def backward(self, ctx, g):
        return 3 * ctx.saved_tensors[0] ** 2 * g


class Scale(graphc.Op):
    __props__ = ("factor",)
    itypes = otypes = (T.dvector,)

    def __init__(self, factor):
        self.factor = factor

    def perform(self, node, inputs, storage):
        storage[0][0] = self.factor * inputs[0]

    def infer_shape(self, node, shapes):
        return shapes

    def grad(self, inputs, gradients):
        return [self(gradients[0])]


@graphc.as_op([T.dvector], [T.dvector])
def running_total(x):
    return np.cumsum(x)


@graphc.elementwise
def halve(x):
    return x / 2


Pair = collections.namedtuple("Pair", "first second")

OPS = [Cube(), Scale(3), running_total, halve, Pair]


class Model:
    def __init__(self, **parts):
        vars(self).update(parts)
