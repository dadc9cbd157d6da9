import numpy as np
from numpy.testing import assert_allclose
from programs.checks import numeric_grad

import graphc
import graphc.tensor as T
from graphc.tensor.random import RandomStreams


def test_vae_with_dropout():
    """A linear VAE with input dropout: its expected loss has a closed form that the samples must meet."""
    rs, keep = np.random.RandomState(6), 0.8
    data = rs.randn(6, 4)
    start = [0.5 * rs.randn(4, 2), 0.3 * rs.randn(2), 0.5 * rs.randn(2, 4)]
    params = enc, log_sd, dec = [graphc.shared(p) for p in start]
    stream, x = RandomStreams(seed=11), T.dmatrix("x")
    mask = stream.binomial(size=x.shape, n=1, p=keep, dtype="float64")
    mu = T.dot(x * mask / keep, enc)
    noise = stream.normal(size=mu.shape, avg=0.0, std=1.0, dtype="float64")
    z = mu + T.exp(log_sd) * noise
    kl = 0.5 * T.sum(mu**2 + T.exp(2 * log_sd) - 1 - 2 * log_sd, axis=1)
    loss = T.mean(0.5 * T.sum((z.dot(dec) - x) ** 2, axis=1) + kl)
    draw = graphc.function([x], [mask, noise, loss, *T.grad(loss, params)])

    def given_noise(ps, m, eps):
        mu = data * m / keep @ ps[0]
        miss = (mu + np.exp(ps[1]) * eps) @ ps[2] - data
        return 0.5 * (np.sum(miss**2) + np.sum(mu**2 + np.exp(2 * ps[1]) - 1 - 2 * ps[1])) / 6

    def expected(ps):
        jitter = (data**2).mean(0) * (1 - keep) / keep  # variance that dropout adds to each input
        extra = jitter @ (((ps[0] @ ps[2]) ** 2).sum(1) + (ps[0] ** 2).sum(1))
        return given_noise(ps, keep, 0.0) + 0.5 * (extra + np.exp(2 * ps[1]) @ (ps[2] ** 2).sum(1))

    def with_gradients(f):
        return [f(start)] + [
            numeric_grad(lambda v, i=i: f(start[:i] + [v] + start[i + 1 :]), start[i]) for i in range(3)
        ]

    m, eps, *got = draw(data)  # within a call, the loss and the gradients see the same sample
    for a, b in zip(got, with_gradients(lambda ps: given_noise(ps, m, eps)), strict=True):
        assert_allclose(a, b, atol=1e-7)
    calls = [draw(np.tile(data, (50, 1))) for _ in range(100)]  # each call draws afresh
    assert set(np.unique(calls[0][0])) == {0.0, 1.0}
    for i, want in enumerate(with_gradients(expected)):
        sample = np.array([c[2 + i] for c in calls])
        assert np.all(np.abs(sample.mean(0) - want) < 6 * sample.std(0) / np.sqrt(100))
    stream.seed(12)
    first = draw(data)[1]
    assert not np.array_equal(draw(data)[1], first)
    stream.seed(12)
    assert np.array_equal(draw(data)[1], first)
