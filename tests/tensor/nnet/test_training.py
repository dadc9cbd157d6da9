"""A whole network, checked against SciPy and finite differences."""

import numpy as np
from numpy.testing import assert_allclose
from programs.checks import numeric_grad
from scipy.signal import convolve2d

import graphc
import graphc.tensor as T


def test_convolution_batch_norm_and_pooling():
    """Convolution, batch norm, ReLU, max pool. Running statistics move in training, and only then."""
    rs = np.random.RandomState(1)
    images, targets = rs.randn(5, 2, 7, 6), rs.randn(5)
    start = [0.5 * rs.randn(3, 2, 3, 3), 1 + 0.1 * rs.randn(3), 0.1 * rs.randn(3), 0.2 * rs.randn(27)]
    params = K, gain, bias, w = [graphc.shared(p) for p in start]
    run_mean, run_var = graphc.shared(np.zeros(3)), graphc.shared(np.ones(3))
    x, y = T.dtensor4("x"), T.dvector("y")
    maps = T.nnet.conv2d(x, K, border_mode="half")

    def head(mean, var):
        mean, var, g, b = [v.dimshuffle("x", 0, "x", "x") for v in (mean, var, gain, bias)]
        act = T.nnet.relu(g * (maps - mean) / T.sqrt(var + 1e-5) + b)
        return T.nnet.pool_2d(act, ws=(2, 2), ignore_border=True).flatten(2).dot(w)

    mean, var = maps.mean(axis=(0, 2, 3)), maps.var(axis=(0, 2, 3))
    loss = T.sqr(head(mean, var) - y).mean()
    updates = [(p, p - 0.01 * g) for p, g in zip(params, T.grad(loss, params), strict=True)]
    updates += [(run_mean, 0.8 * run_mean + 0.2 * mean), (run_var, 0.8 * run_var + 0.2 * var)]
    train = graphc.function([x, y], loss, updates=updates)
    predict = graphc.function([x], head(run_mean, run_var))

    def reference(ps, batch, moments=None):
        c = np.array(
            [
                [sum(convolve2d(a, b, "same") for a, b in zip(im, k, strict=True)) for k in ps[0]]
                for im in batch
            ]
        )
        mu, s2 = moments or (c.mean((0, 2, 3)), c.var((0, 2, 3)))
        z = (c.transpose(0, 2, 3, 1) - mu) / np.sqrt(s2 + 1e-5) * ps[1] + ps[2]
        z = np.maximum(z, 0).transpose(0, 3, 1, 2)[:, :, :6]  # the odd last row is dropped
        return z.reshape(-1, 3, 3, 2, 3, 2).max((3, 5)).reshape(-1, 27) @ ps[3], mu, s2

    def ref_loss(ps):
        return np.mean((reference(ps, images)[0] - targets) ** 2)

    assert_allclose(train(images, targets), ref_loss(start), rtol=1e-9)
    for i, p in enumerate(params):
        g = numeric_grad(lambda v, i=i: ref_loss(start[:i] + [v] + start[i + 1 :]), start[i])
        assert_allclose((start[i] - p.get_value()) / 0.01, g, rtol=1e-5, atol=1e-6)
    _, mu, s2 = reference(start, images)
    moments = (0.2 * mu, 0.8 + 0.2 * s2)
    now = [p.get_value() for p in params]
    assert_allclose(predict(images[:1]), reference(now, images[:1], moments)[0], rtol=1e-9)
    assert_allclose([run_mean.get_value(), run_var.get_value()], moments, rtol=1e-9)
