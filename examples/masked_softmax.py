"""A hand-derived gradient that reuses a forward intermediate, with an integer mask among the inputs.

The backward function is a closure, so it reads `p` as the forward pass computed it.
"""

import numpy as np

import graphc
import graphc.tensor as T


@graphc.custom_gradient
def masked_softmax(scores, mask):
    kept = T.switch(mask, scores, -np.inf)
    weights = T.exp(kept - kept.max(axis=1, keepdims=True))
    p = weights / weights.sum(axis=1, keepdims=True)

    def backward(g):
        return p * (g - (g * p).sum(axis=1, keepdims=True)), None  # the mask has no gradient

    return p, backward


scores, mask = T.matrix("scores"), T.bmatrix("mask")
cost = -T.log(masked_softmax(scores, mask)[:, 0]).sum()
values = {scores: [[0.0, 0.0, 9.0], [1.0, 1.0, 1.0]], mask: [[1, 1, 0], [1, 1, 1]]}

slope = graphc.grad(cost, scores).eval(values)
print(slope.round(3))
assert np.allclose(slope, [[-1 / 2, 1 / 2, 0], [-2 / 3, 1 / 3, 1 / 3]])

report = graphc.check_overrides(cost, values)
print(report)
assert report.ok and report.checked
