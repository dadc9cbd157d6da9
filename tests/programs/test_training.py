"""Whole training loops, checked against answers found without graphc."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import graphc
import graphc.tensor as T

pytestmark = pytest.mark.usefixtures("mode")


def test_mlp_adam_minibatches():
    """Sixty Adam steps of a float32 classifier, with its data in shared variables, match NumPy."""
    rs, f32 = np.random.RandomState(0), np.float32
    labels = rs.randint(3, size=90).astype("int32")
    data = (2 * rs.randn(3, 5)[labels] + rs.randn(90, 5)).astype(f32)
    start = [(0.4 * rs.randn(*s)).astype(f32) for s in [(5, 8), (8,), (8, 3), (3,)]]
    params = W1, b1, W2, b2 = [graphc.shared(p) for p in start]
    x, y, k = T.fmatrix("x"), T.ivector("y"), T.lscalar("k")
    prob = T.nnet.softmax(T.dot(T.tanh(T.dot(x, W1) + b1), W2) + b2)
    loss = -T.mean(T.log(prob)[T.arange(y.shape[0]), y])
    t = graphc.shared(f32(1))
    updates = [(t, t + 1)]
    for p, g in zip(params, graphc.grad(loss, params), strict=True):
        m, v = [graphc.shared(np.zeros_like(p.get_value())) for _ in "mv"]
        m1, v1 = f32(0.9) * m + f32(0.1) * g, f32(0.99) * v + f32(0.01) * g**2
        move = m1 / (1 - f32(0.9) ** t) / (T.sqrt(v1 / (1 - f32(0.99) ** t)) + f32(1e-4))
        updates += [(m, m1), (v, v1), (p, p - f32(0.02) * move)]
    X, Y = graphc.shared(data, borrow=True), graphc.shared(labels, borrow=True)
    rows = slice(k * 16, (k + 1) * 16)  # the last batch is short
    train = graphc.function([k], loss, updates=updates, givens={x: X[rows], y: Y[rows]})
    error = graphc.function([], T.neq(prob.argmax(axis=1), y).mean(), givens={x: X, y: Y})

    ref = [p.astype("float64") for p in start]
    ms, vs = [0.0] * 4, [0.0] * 4
    for n in range(60):
        xb, yb = data[n % 6 * 16 :][:16], labels[n % 6 * 16 :][:16]
        h = np.tanh(xb @ ref[0] + ref[1])
        q = special.softmax(h @ ref[2] + ref[3], axis=1)
        got = train(n % 6)
        assert got.dtype == f32
        assert_allclose(got, -np.log(q[np.arange(len(yb)), yb]).mean(), rtol=1e-3, atol=1e-5)
        d2 = (q - np.eye(3)[yb]) / len(yb)
        d1 = d2 @ ref[2].T * (1 - h * h)
        for i, g in enumerate([xb.T @ d1, d1.sum(0), h.T @ d2, d2.sum(0)]):
            ms[i], vs[i] = 0.9 * ms[i] + 0.1 * g, 0.99 * vs[i] + 0.01 * g * g
            scale = np.sqrt(vs[i] / (1 - 0.99 ** (n + 1))) + 1e-4
            ref[i] = ref[i] - 0.02 * ms[i] / (1 - 0.9 ** (n + 1)) / scale
    for p, r in zip(params, ref, strict=True):
        assert p.get_value().dtype == f32
        assert_allclose(p.get_value(), r, atol=1e-3)
    assert error() < 0.05
    assert not np.allclose(start[0], W1.get_value())  # training left the caller's arrays alone
