"""Draws that are made from gammas and normals: their laws, and the gradients of their expectations."""

import numpy as np
import pytest
from scipy import special, stats
from tensor.random.test_distributions import assert_follows, assert_frequencies

import graphc
import graphc.tensor as T
from graphc.tensor.random import RandomStreams

N = 20_000
in_reference = pytest.mark.parametrize("mode", ["reference"], indirect=True)


@pytest.fixture
def streams():
    return RandomStreams(7)


def assert_mean(values, expected):
    """Within 4.5 standard errors, along the first axis."""
    assert (abs(values.mean(0) - expected) <= 4.5 * stats.sem(values) + 1e-12).all()


def test_laws(streams):
    a = T.fscalar("a")
    draws = [
        streams.exponential((N,), a, dtype="float32"),
        streams.beta((N,), a, 2 * a, dtype="float32"),
        streams.standard_t((N,), a, dtype="float32"),
        streams.dirichlet((N,), a * np.float32([1, 2, 3]), dtype="float32")[:, 1],
    ]
    f = graphc.function([a], draws)
    for x in (0.5, 3, 1e4):
        laws = [stats.expon(scale=x), stats.beta(x, 2 * x), stats.t(x), stats.beta(2 * x, 4 * x)]
        for sample, law in zip(f(x), laws, strict=True):
            assert sample.dtype == "float32"
            assert_follows(sample, law, x)


def test_tiny_concentrations(streams):
    alpha = T.dvector("alpha")
    shares = streams.dirichlet((N,), alpha)
    logarithms = T.log(shares)
    f = graphc.function([alpha], [shares, logarithms, T.Rop(logarithms, alpha, alpha)])
    values = np.array([1e-3, 2e-3, 1e-3])
    got = f(values)
    assert np.isfinite(got).all() and np.allclose(got[0].sum(1), 1)
    assert_mean(got[0], values / values.sum())
    assert_mean(got[1], special.psi(values) - special.psi(values.sum()))
    assert_mean(
        got[2], values * special.polygamma(1, values) - values.sum() * special.polygamma(1, values.sum())
    )
    odds = streams.beta((N,), 1e-3, 3e-3, dtype="float32")
    assert_mean(graphc.function([], odds, mode="reference")(), 0.25)


@in_reference
def test_a_gamma_moves_as_its_quantile(streams, mode):
    a = T.dvector("a")
    draw = streams.gamma(shape=a, scale=2)
    first = graphc.grad(draw.sum(), a)
    f = graphc.function([a], [draw, first, T.Rop(draw, a, T.ones_like(a)), graphc.grad(first.sum(), a)])
    shapes = np.repeat([0.05, 0.7, 1, 6, 900], 4)
    z, slope, tangent, curvature = f(shapes)
    step = 1e-4 * shapes * shapes.clip(0, 1)
    below, above = (
        2 * special.gammaincinv(shapes + h, special.gammainc(shapes, z / 2)) for h in (-step, step)
    )
    np.testing.assert_allclose([slope, tangent], [(above - below) / (2 * step)] * 2, rtol=1e-5)
    np.testing.assert_allclose(curvature, (above - 2 * z + below) / step**2, rtol=2e-3, atol=0)
    assert np.isfinite(f(np.array([0, 1e-8, 1e-3, 1e-3]))).all()


@in_reference
def test_gradients_of_expectations(streams, mode):
    def slopes(a):
        costs = [streams.exponential(scale=a) ** 2, streams.beta(a=a, b=2), streams.beta(a=0.5, b=a)]
        costs += [streams.standard_t(df=3 * a) ** 2, streams.dirichlet(alpha=T.stack([a, 1, 1]))[0]]
        first = [graphc.grad(cost, a) for cost in costs]
        return T.stack([*first, graphc.grad(first[1], a)])

    a = T.dvector("a")
    got = graphc.function([a], graphc.vectorize(slopes)(a))(np.full(4000, 4.0))
    assert_mean(got, [16, 2 / 36, -0.5 / 4.5**2, -6 / 100, 2 / 36, -4 / 216])


@in_reference
def test_multivariate_normal(streams, mode):
    mean, cov = T.dvector("mean"), T.dtensor3("cov")
    stacked = streams.multivariate_normal((N, 2), mean, cov)
    flat = streams.multivariate_normal((N,), mean, np.ones((2, 2)), method="eigh")
    single = streams.multivariate_normal((N,), mean, cov[0])
    slopes = graphc.grad(single.prod(1).mean(), [mean, cov])
    centre, matrices = np.array([1.0, -2.0]), np.array([[[2, 0.6], [0.6, 1]], [[1, -0.9], [-0.9, 1]]])
    x, line, by_mean, by_cov = graphc.function([mean, cov], [stacked, flat, *slopes])(centre, matrices)
    assert_mean((x - centre)[..., None] * (x - centre)[..., None, :], matrices)
    assert_follows(x[:, 1] @ [1, 2], stats.norm(-3, 1.4**0.5))
    assert_follows(line[:, 0], stats.norm(1))
    np.testing.assert_allclose(line[:, 0] - line[:, 1], 3, atol=1e-6)
    np.testing.assert_allclose([by_mean, *by_cov[0]], [[-2, 1], [0, 0.5], [0.5, 0]], atol=0.05)


def test_categorical(streams):
    p, logits = T.dvector("p"), T.fmatrix("logits")
    draws = [streams.categorical((N,), p), streams.categorical((N, 2), logits=logits, dtype="int8")]
    f = graphc.function([p, logits], [*draws, streams.categorical(logits=logits)])
    scores = np.float32([[1000, 1001, -np.inf], [0, -1, 1]])
    one, many, each = f([0.3, 0, 0.7], scores)
    assert (one.dtype, many.dtype, each.shape) == ("int64", "int8", (2,))
    for sample, masses in zip(
        [one, *many.T], [[0.3, 0, 0.7], *special.softmax(scores.astype(float), 1)], strict=True
    ):
        assert_frequencies(np.bincount(sample, minlength=3), masses)


@in_reference
def test_the_rows_of_a_parameter_must_fit_the_size(streams, mode):
    x = T.dmatrix("x")
    for draw in (
        streams.dirichlet((1,), x),
        streams.categorical((1,), x),
        streams.multivariate_normal((1,), x, [[1]]),
    ):
        with pytest.raises(ValueError, match=r"broadcast to `size`.*'x'"):
            draw.eval({x: np.ones((3, 1))})
