"""Trains a classifier of handwritten digits whose hidden units are all -1 or +1.

The sign function is flat, so its true gradient teaches nothing. An override replaces it with the
straight-through estimator: pass the gradient on wherever the input is near the step.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import graphc
import graphc.tensor as T

HIDDEN, BATCH, EPOCHS = 256, 32, 40
graphc.config.floatX = "float32"
rng = np.random.default_rng(0)


def straight_through(inputs, output_gradients):
    (z,), (gradient,) = inputs, output_gradients
    return [T.switch(abs(z) <= 1, gradient, 0)]


z = T.matrix("z")
sign = graphc.OpFromGraph([z], [T.sgn(z)], grad_overrides=straight_through, name="sign")


def layer(inputs, outputs):
    weights = rng.normal(0, inputs**-0.5, (inputs, outputs)).astype("float32")
    return graphc.shared(weights), graphc.shared(np.zeros(outputs, "float32"))


(w1, b1), (w2, b2) = layer(64, HIDDEN), layer(HIDDEN, 10)
parameters = [w1, b1, w2, b2]
x, y, rate = T.matrix("images"), T.lvector("labels"), T.scalar("rate")
scores = sign(x @ w1 + b1) @ w2 + b2
loss = T.nnet.categorical_crossentropy(T.nnet.softmax(scores), y).mean()

# One call runs the forward pass, the gradient and the update as native code.
descent = [(p, p - rate * g) for p, g in zip(parameters, graphc.grad(loss, parameters), strict=True)]
train = graphc.function([x, y, rate], loss, updates=descent)
accuracy = graphc.function([x, y], T.eq(scores.argmax(axis=1), y).mean())

images, labels = load_digits(return_X_y=True)
train_x, test_x, train_y, test_y = train_test_split(
    (images / 8 - 1).astype("float32"), labels, test_size=0.25, random_state=0, stratify=labels
)

for epoch in range(1, EPOCHS + 1):
    batches = np.array_split(rng.permutation(len(train_y)), len(train_y) // BATCH)
    losses = [train(train_x[rows], train_y[rows], 0.2 / epoch**0.5) for rows in batches]
    if epoch == 1 or epoch % 5 == 0:
        print(f"epoch {epoch:2}  loss {np.mean(losses):.4f}  train accuracy {accuracy(train_x, train_y):.1%}")

print(f"test accuracy {accuracy(test_x, test_y):.1%} on {len(test_y)} held-out images")
