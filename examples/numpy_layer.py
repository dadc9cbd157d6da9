"""A NumPy op in the middle of a network.

Its backward pass reads the incoming gradient and what the forward pass saved. Nothing is declared,
and the layers around it stay native.
"""

import numpy as np

import graphc
import graphc.tensor as T


class SortRows(graphc.CustomOp):
    def forward(self, ctx, x):
        ctx.order = np.argsort(x, axis=1)
        return np.take_along_axis(x, ctx.order, axis=1)

    def backward(self, ctx, g):
        unsorted = np.empty_like(g)
        np.put_along_axis(unsorted, ctx.order, g, axis=1)
        return unsorted


rng = np.random.default_rng(0)
w1, w2 = graphc.shared(np.eye(4) + 0.1 * rng.normal(size=(4, 4))), graphc.shared(np.zeros(4))
x, y = T.matrix("x"), T.vector("y")
loss = ((SortRows()(x @ w1) @ w2 - y) ** 2).mean()
train = graphc.function([x, y], loss, updates=[(w, w - 0.1 * graphc.grad(loss, w)) for w in (w1, w2)])

# The range of each row, which no linear network can learn.
data = rng.normal(size=(256, 4))
ranges = np.ptp(data, axis=1)
losses = [train(data, ranges) for _ in range(500)]
print(f"loss {losses[0]:.3f} -> {losses[-1]:.5f}")
assert losses[-1] < 1e-3

report = graphc.check_overrides(loss, {x: data, y: ranges})
print(report)
assert report.ok and report.checked
