"""Trains a classifier as DP-SGD does: each example's gradient is clipped, and noise is added to their sum.

Each example also has a dropout mask of its own. No privacy budget is computed here.
"""

import numpy as np

import graphc
import graphc.tensor as T
from graphc import optim, tree

BATCH, MAX_NORM, NOISE = 100, 1.0, 1.0
rng, streams = np.random.default_rng(0), T.random.RandomStreams(0)


def logits(layers, x, training):
    for layer in layers[:-1]:
        x = T.nnet.dropout(np.tanh(x @ layer["w"] + layer["b"]), 0.1, streams, training)
    return x @ layers[-1]["w"] + layers[-1]["b"]


def clipped_gradient(layers, x, label):
    """That of one example."""
    slopes = graphc.grad(lambda layers: -T.nnet.log_softmax(logits(layers, x, True), axis=-1)[label])(layers)
    return optim.clip_by_global_norm(slopes, MAX_NORM)


def noisy_mean(slopes):
    return (slopes.sum(0) + streams.normal(slopes.shape[1:], std=NOISE * MAX_NORM)) / slopes.shape[0]


initial = [{"w": rng.normal(0, n**-0.5, (n, m)), "b": np.zeros(m)} for n, m in [(2, 32), (32, 2)]]
layers = tree.map(graphc.shared, initial)
xs, labels = T.dmatrix("xs"), T.lvector("labels")
each = graphc.vectorize(clipped_gradient, in_axes=(None, 0, 0))(layers, xs, labels)
train = graphc.function([xs, labels], [], updates=optim.adam(layers, tree.map(noisy_mean, each), 0.02))
predict = graphc.jit(lambda x: logits(layers, x, False).argmax(-1))


def sample(count):
    """Points, and whether each lies outside a circle."""
    points = rng.normal(size=(count, 2))
    return points, (np.hypot(*points.T) > 1.2).astype("int64")


for _ in range(1000):
    train(*sample(BATCH))
points, truth = sample(2000)
accuracy = np.mean(predict(points) == truth)
print(f"test accuracy {accuracy:.1%}")
assert accuracy > 0.9
