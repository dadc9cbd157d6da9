"""Trains a network on data that is split unevenly between the ranks, and compares it with one process.

Usage: mpiexec -n 2 python examples/data_parallel.py
"""

import numpy as np

import graphc
import graphc.tensor as T
from graphc import distributed

ROWS, STEPS, RATE = 600, 200, 0.5
rank, size = distributed.rank(), distributed.size()

rng = np.random.default_rng(0)
points = rng.normal(size=(ROWS, 2))
labels = (np.hypot(*points.T) > 1.2).astype("int64")
# Each rank has more rows than the one before.
bounds = ROWS * np.arange(size + 1) ** 2 // size**2
shard = slice(bounds[rank], bounds[rank + 1])

x, y = T.dmatrix("x"), T.lvector("y")


def network(seed):
    rng = np.random.default_rng(seed)
    weights = [graphc.shared(rng.normal(size=shape)) for shape in [(2, 16), (16,), (16, 2), (2,)]]
    w1, b1, w2, b2 = weights
    probabilities = T.nnet.softmax(T.tanh(x @ w1 + b1) @ w2 + b2)
    return weights, T.nnet.categorical_crossentropy(probabilities, y).mean()


def descent(weights, loss, gradients):
    updates = [(w, w - RATE * g) for w, g in zip(weights, gradients, strict=True)]
    return graphc.function([x, y], loss, updates=updates)


# Whatever the ranks have drawn, they all start from the weights of rank 0.
weights, loss = network(seed=rank)
graphc.function([], updates=[(w, distributed.broadcast(w)) for w in weights])()

# One message a step. A rank counts in proportion to its rows, and the loss rides along.
loss, *gradients = distributed.average_gradients([loss, *graphc.grad(loss, weights)], weight=x.shape[0])
train = descent(weights, loss, gradients)
for step in range(STEPS + 1):
    value = train(points[shard], labels[shard])
    if rank == 0 and step % 50 == 0:
        print(f"step {step:3}  loss {value:.4f}", flush=True)

alone, loss = network(seed=0)
train = descent(alone, loss, graphc.grad(loss, alone))
for _ in range(STEPS + 1):
    train(points, labels)

difference = max(abs(a.get_value() - b.get_value()).max() for a, b in zip(weights, alone, strict=True))
assert difference < 1e-10, f"rank {rank} is {difference} from one process"
if rank == 0:
    print(
        f"shards of {np.diff(bounds).tolist()} rows: the weights are within {difference:.0e} of one process's"
    )
