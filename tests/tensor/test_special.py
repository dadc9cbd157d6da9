"""The special functions as users call them. tests/codegen/maths measures their errors."""

import inspect

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from support import assert_matches, check_derivatives, run

import graphc
import graphc.tensor as T
from graphc.gradient import NullTypeGradError

ORACLES = {
    "hypot": np.hypot,
    "copysign": np.copysign,
    "log_erfc": lambda x: np.log(special.erfc(x)),
    "log1mexp": lambda x: np.log(-np.expm1(x)),
    "tri_gamma": lambda x: special.polygamma(1, x),
    "log_gammainc": lambda a, x: np.log(special.gammainc(a, x)),
    "log_gammaincc": lambda a, x: np.log(special.gammaincc(a, x)),
    "log_betainc": lambda a, b, x: np.log(special.betainc(a, b, x)),
    "log_betaincc": lambda a, b, x: np.log(special.betaincc(a, b, x)),
    "chi2sf": stats.chi2.sf,
    "gammau": lambda k, x: special.gammaincc(k, x) * special.gamma(k),
    "gammal": lambda k, x: special.gammainc(k, x) * special.gamma(k),
}
# The arguments of each, where capitals are those in which it has no derivative, and n is negative.
SIGNATURES = {
    "hypot copysign xlogy xlog1py betaln owens_t beta rel_entr": "xy",
    "i0 i1 i0e i1e j0 j1 ndtr log_ndtr expit cbrt erfcx log_erfc log_expit": "y",
    "log1mexp ndtri_exp": "n",
    "logit ndtri gamma gammaln psi tri_gamma entr sinc": "x",
    "gammainc gammaincc log_gammainc log_gammaincc gammau gammal gammaincinv gammainccinv kv kve": "yx",
    "iv ive jv": "Yx",
    "chi2sf": "xy",
    "betainc betaincc log_betainc log_betaincc betaincinv": "yyx",
}
ARGUMENTS = {name: letters for names, letters in SIGNATURES.items() for name in names.split()}
X, Y = np.array([0.05, 0.4, 0.9]), np.array([[0.07], [1.0], [4.5]])


def operands_of(name, **values):
    return [-values["x"] if letter == "n" else values[letter] for letter in ARGUMENTS[name]]


def test_every_function_is_listed():
    functions = {name: f for name in T.__all__ if inspect.isfunction(f := getattr(T, name))}
    composed = [name for name, f in functions.items() if inspect.getfile(f) == T.special.__file__]
    assert sorted([*ARGUMENTS, "polygamma", "multigammaln"]) == sorted(
        [*composed, "expit", *graphc.ops.special.__all__]
    )


def test_values_in_float32(mode):
    def build(x, y):
        return [getattr(T, name)(*operands_of(name, x=x, y=y, Y=y)) for name in ARGUMENTS]

    x, y = X.astype("float32"), Y.astype("float32")
    for name, got in zip(ARGUMENTS, run(build, x, y), strict=True):
        operands = [part.astype("float64") for part in operands_of(name, x=x, y=y, Y=y)]
        expected = (ORACLES.get(name) or getattr(special, name))(*operands)
        assert_matches(got, expected.astype("float32"), name, ulps=8)


@pytest.mark.parametrize("mode", ["reference"], indirect=True)
@pytest.mark.parametrize("name", ARGUMENTS)
def test_derivatives(mode, name):
    y = np.concatenate([Y, -Y]) if ARGUMENTS[name] == "y" else Y
    check_derivatives(lambda x, y: [getattr(T, name)(*operands_of(name, x=x, y=y, Y=Y))], X, y)


@pytest.mark.parametrize("name", [name for name, letters in ARGUMENTS.items() if "Y" in letters])
def test_no_derivative_in_an_order(name):
    x, y = T.dscalars("x", "y")
    value = getattr(T, name)(*operands_of(name, x=x, Y=y))
    for cost in (value, graphc.grad(value, x)):
        with pytest.raises(NullTypeGradError, match=r"'y' is undefined: .* in x, but none in v"):
            graphc.grad(cost, y)
        with pytest.raises(NullTypeGradError):
            graphc.Rop(cost, y, x)


@pytest.mark.parametrize("name", ["gammainc", "betainc"])
def test_a_density_has_a_derivative_in_its_shape(mode, name):
    def density(x, y):
        return graphc.grad(getattr(T, name)(*operands_of(name, x=x, y=y)).sum(), [x])

    check_derivatives(density, X, X + 1)


def test_slopes_where_the_plain_formula_is_zero_over_zero(mode):
    def build(zero, far):
        costs = [T.i1(zero), T.j1(zero), T.i1e(zero), T.hypot(zero, 0), T.xlogy(0, zero), T.gammainc(1, zero)]
        third = graphc.grad(graphc.grad(graphc.grad(costs[0], zero), zero), zero)
        tails = graphc.grad(T.log_ndtr(far).sum(), far)
        firsts = T.stack([*(graphc.grad(cost, zero) for cost in costs), third])
        return [firsts, tails, graphc.grad(tails.sum(), far)]

    firsts, tails, curvatures = run(build, np.array(0.0), np.array([-1e3, 50]))
    assert_allclose(firsts, [0.5, 0.5, 0.5, 0, 0, 1, 3 / 8])
    assert_allclose(tails, [1e3 + 1e-3, 0])
    assert_allclose(curvatures, [-1 + 1e-6, 0])


def test_edges_that_theano_defines(mode):
    got = run(lambda x: [T.chi2sf(x, 2), T.chi2sf(2, x), T.xlogy(x, x)], np.array([-1.0, 0]))
    assert_array_equal(got, [[1, 1], [np.nan, np.nan], [np.nan, 0]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_polygamma(mode, dtype):
    n, x = np.array([[0], [1], [2], [7], [-1]]), np.array([0.3, 4.5, -2.25, 80], dtype)

    def build(n, x):
        y = T.polygamma(n, x)
        return [y, T.polygamma(3, x), T.polygamma(0.0, x), graphc.grad(y[:4].sum(), x)]

    table = special.polygamma(np.arange(9)[:, None], x.astype("float64"))
    expected = [np.vstack([table[[0, 1, 2, 7]], x * np.nan]), table[3], table[0], table[[1, 2, 3, 8]].sum(0)]
    for got, wanted in zip(run(build, n, x), expected, strict=True):
        assert_matches(got, wanted.astype(dtype), "polygamma", ulps=64)


@pytest.mark.parametrize("order", [1.5, T.dscalar()])
def test_the_order_of_polygamma_is_an_integer(order):
    with pytest.raises(TypeError, match="order of `polygamma` must be an integer"):
        T.polygamma(order, 2.0)


def test_multigammaln(mode):
    def build(a, d):
        return [T.multigammaln(a, 1), T.multigammaln(a.astype("float32"), d), T.multigammaln(a[0] - 1, 4)]

    a = np.array([[1.75, 2.5, 900]])
    one, four, outside = run(build, a, np.array(4))
    assert_allclose(one, special.gammaln(a), strict=True)
    assert_matches(four, special.multigammaln(a, 4).astype("float32"), "multigammaln", ulps=8)
    assert_allclose(outside, [np.nan, np.nan, special.multigammaln(899, 4)])
    check_derivatives(lambda a: [T.multigammaln(a, 3)], a / 100 + 2)


def test_the_second_kind_at_extreme_arguments(mode):
    v, x = np.array([[0, 1e-300], [0.5, 1e300], [2000, 1200], [1e300, 1], [1, np.inf], [1, 0], [1, -1]]).T
    with mp.workprec(100):
        small, high = float(mp.besselk(0, 1e-300)), float(mp.besselk(2000, 1200))
    plain, scaled = run(lambda v, x: [T.kv(v, x), T.kve(v, x)], v, x)
    assert_allclose(plain, [small, 0, high, np.inf, 0, np.inf, np.nan], rtol=1e-12)
    assert_allclose(scaled, [small, (np.pi / 2e300) ** 0.5, np.inf, np.inf, 0, np.inf, np.nan], rtol=1e-13)
