"""An identity layer that adds a label-dependent term to the gradient, and logs norms both ways.

The term pulls each example's features towards the centre of its class, as a centre loss would.
"""

import numpy as np

import graphc
import graphc.tensor as T
from graphc.gradient import grad_hook

PULL, CENTRES = 0.1, np.eye(3)


class PullToCentres(graphc.CustomOp):
    def forward(self, ctx, features, labels):
        print(f"forward norm  {np.linalg.norm(features):.4f}")
        ctx.offsets = features - CENTRES[labels]
        return features

    def backward(self, ctx, g):
        print(f"backward norm {np.linalg.norm(g):.4f}")
        return g + PULL * ctx.offsets, None


def pull_to_centres(features, labels):
    """The same layer without the log. It needs no Python, so it fuses with its neighbours."""
    return grad_hook(features, lambda g: g + PULL * (features - T.constant(CENTRES)[labels]))


rng = np.random.default_rng(0)
w, x, labels = graphc.shared(rng.normal(size=(5, 3))), T.matrix("x"), T.lvector("labels")
features = T.tanh(x @ w)
batch = {x: rng.normal(size=(8, 5)), labels: rng.integers(3, size=8)}


def loss(features):
    return T.nnet.categorical_crossentropy(T.nnet.softmax(features), labels).mean()


centre_loss = PULL / 2 * ((features - T.constant(CENTRES)[labels]) ** 2).sum()
expected = graphc.grad(loss(features) + centre_loss, w).eval(batch)
for layer in (PullToCentres(), pull_to_centres):
    assert np.allclose(graphc.grad(loss(layer(features, labels)), w).eval(batch), expected)
