"""Values and derivatives where an argument is infinite, a weight is zero or a bound is NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import run

import graphc
import graphc.tensor as T
from graphc.tensor import nnet

INF, NAN = np.inf, np.nan


def derivatives(y, x, orders=2):
    """The value, and then each order in reverse and in forward mode."""
    found = [y, y]
    for _ in range(orders):
        found += [graphc.grad(found[-2].sum(), x), graphc.Rop(found[-1], x, T.ones_like(x))]
    return found[1:]


# Each function, its flat ends, and its values there.
DISTRIBUTIONS = {
    "ndtr": (T.ndtr, [-INF, INF], [0, 1]),
    "erf": (T.erf, [-INF, INF], [-1, 1]),
    "erfc": (T.erfc, [-INF, INF], [2, 0]),
    "sigmoid": (T.expit, [-INF, INF], [0, 1]),
    "arctan": (T.arctan, [-INF, INF], [-np.pi / 2, np.pi / 2]),
    "log_ndtr": (T.log_ndtr, [INF], [0]),
    "log_erfc": (T.log_erfc, [-INF], [np.log(2)]),
    "log1mexp": (T.log1mexp, [-INF], [0]),
    "softplus": (nnet.softplus, [-INF], [0]),
    "gammainc": (lambda x: T.gammainc(2.5, x), [INF], [1]),
    "gammaincc": (lambda x: T.gammaincc(300, x), [INF], [0]),
    "chi2sf": (lambda x: T.chi2sf(x, 3), [-INF, INF], [1, 0]),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_distribution_function_is_flat_at_infinity(mode, name):
    function, ends, values = DISTRIBUTIONS[name]
    value, *slopes = run(lambda x: derivatives(function(x), x), np.array(ends))
    assert_allclose(value, values)
    assert_array_equal(slopes, np.zeros((4, len(ends))))


def test_the_steep_end_of_a_log_distribution(mode):
    got = run(lambda x: derivatives(T.log_ndtr(x), x), np.array(-INF))
    assert_allclose(got, [-INF, INF, INF, -1, -1])


def test_densities_at_the_ends_of_their_support(mode):
    def build(x, a):
        return [*derivatives(T.gammainc(a, 0 * a + x), x)[2::2], *derivatives(T.betainc(a, 3, x), x)[2::2]]

    shapes = np.array([1.0, 2, 3, 2000])
    got = run(build, np.zeros(4), shapes)
    assert_allclose(got, [[1, 0, 0, 0], [-1, 1, 0, 0], [3, 0, 0, 0], [-6, 12, 0, 0]], atol=1e-14)
    got = run(lambda x, b: derivatives(T.betainc(3, b, x), x)[1::2], np.ones(4), shapes)
    assert_allclose(got, [stats.beta.pdf(1, 3, shapes), [6, -12, 0, 0]], atol=1e-14)


SUMS = {
    "logaddexp": T.logaddexp,
    "logsumexp": lambda a, b: T.logsumexp(T.stack([a, b]), 0),
    "written": lambda a, b: T.log(T.exp(a) + T.exp(b)),
}


@pytest.mark.parametrize("name", SUMS)
def test_two_impossible_terms_add_nothing(mode, name):
    def build(x):
        total = SUMS[name](SUMS[name](x[0] - INF, 2 * x[0] - INF), x[1] ** 2)
        return [total, graphc.grad(total, x), T.hessian(total, x), *derivatives(total, x)[2::2]]

    total, gradient, hessian, *forward = run(build, np.array([1.0, 3.0]))
    assert (total, gradient.tolist(), hessian.tolist(), forward) == (9, [0, 6], [[0, 0], [0, 2]], [6, 2])


@pytest.mark.parametrize(("function", "edge"), [(T.xlogy, 0.0), (T.xlog1py, -1.0)])
def test_a_weight_of_zero(mode, function, edge):
    got = run(lambda y, w: derivatives(function(w, y), y), np.array([edge, edge - 1, 2, INF]), np.zeros(4))
    assert_array_equal(got, np.zeros((5, 4)))

    def mixed(w, y):
        return [graphc.grad(graphc.grad(function(w, y), a), b) for a, b in ((w, y), (y, w))]

    assert run(mixed, np.array(0.0), np.array(edge + 4)) == [0.25, 0.25]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_clip_passes_a_nan_bound_on(mode, dtype):
    x, low, high = (grid.ravel().astype(dtype) for grid in np.meshgrid([-5, 0.5, 5, NAN], [0, NAN], [1, NAN]))
    got = run(lambda x, low, high: [T.clip(x, low, high), T.clip(x, NAN, 1), T.clip(x, 0, NAN)], x, low, high)
    assert_array_equal(got, [np.clip(x, low, high), x * NAN, x * NAN])


def test_a_dead_rectifier_passes_on_exactly_zero(mode):
    got = run(lambda x: graphc.grad(T.sqrt(nnet.relu(x)).sum(), x), np.array([-1.0, 4, NAN]))
    assert_array_equal(got, [0, 0.25, NAN])
