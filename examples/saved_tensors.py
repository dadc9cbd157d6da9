"""A forward and backward pair with saved tensors, applied to a parameter that SGD updates.

Squaring the weights keeps them non-negative, so this solves non-negative least squares.
"""

import numpy as np
from scipy.optimize import nnls

import graphc
import graphc.tensor as T


class Square(graphc.CustomOp):
    def forward(self, ctx, w):
        ctx.save_for_backward(w)
        return w * w

    def backward(self, ctx, g):
        (w,) = ctx.saved_tensors
        return 2 * w * g


w = graphc.shared(np.full(5, 0.5), "w")
x, y = T.matrix("x"), T.vector("y")
loss = ((x @ Square()(w) - y) ** 2).mean()
train = graphc.function([x, y], loss, updates={w: w - 0.05 * graphc.grad(loss, w)})

data = np.random.default_rng(0).normal(size=(200, 5))
targets = data @ [1.0, -1.0, 0.5, 2.0, -0.5]
for _ in range(300):
    train(data, targets)

weights = w.get_value() ** 2
print("weights", weights.round(3))
assert np.allclose(weights, nnls(data, targets)[0], atol=1e-6)
