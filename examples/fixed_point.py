"""Differentiates the solution of z = tanh(w z + u) without going back through the solver's steps.

At the solution, the gradient v for z solves v = g + v J, where J is the Jacobian of one step. That is
another fixed point, so the same solver finds it, and neither loop keeps a history.
"""

import numpy as np

import graphc
import graphc.tensor as T
from graphc.gradient import Lop


def iterate(update, start):
    def step(z):
        new = update(z)
        return new, graphc.until(abs(new - z).max() < 1e-13)

    path, _ = graphc.scan(step, outputs_info=start, n_steps=10_000)
    return path[-1]


def layer(z, w, u):
    return T.tanh(w @ z + u)


def unrolled(w, u):
    return iterate(lambda z: layer(z, w, u), T.zeros_like(u))


@graphc.custom_gradient
def implicit(w, u):
    z = unrolled(w, u)

    def backward(g):
        again = layer(z, w, u)
        v = iterate(lambda v: g + Lop(again, z, v), g)
        return Lop(again, [w, u], v, consider_constant=[z])

    return z, backward


w, u = T.dmatrix("w"), T.dvector("u")
rng = np.random.default_rng(0)
point = rng.normal(0, 0.1, (30, 30)), rng.normal(size=30)


def gradients(solver):
    loss = ((solver(w, u) - 0.5) ** 2).sum()
    return graphc.function([w, u], graphc.grad(loss, [w, u]))(*point)


for name, ours, theirs in zip("wu", gradients(implicit), gradients(unrolled), strict=True):
    difference = abs(ours - theirs).max()
    print(f"gradient for {name}: norm {np.linalg.norm(ours):.4f}, {difference:.0e} from that of the steps")
    assert difference < 1e-10
