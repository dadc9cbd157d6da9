"""The stable forms, at points where the formula as written overflows or cancels."""

import numpy as np
import pytest
from scipy import special
from support import assert_all_match, assert_matches, check_derivatives, run, sample

import graphc
import graphc.tensor as T
from graphc.tensor.nnet import sigmoid, softmax

WIDE = np.array([-800.0, -40, 0.5, 40, 800])
TINY = np.array([1e-300, -1e-20, 1e-9])
ROWS = np.array([[900.0, -900, 899], [-1000, -1001, -2000]])


def softplus(x):
    return np.logaddexp(0, x)


def logistic_slope(x):
    return special.expit(x) * special.expit(-x)


# The formula, the point, and the true value and gradient of the sum.
FORMS = {
    "log exp": (lambda x: T.log(T.exp(x)), WIDE, lambda x: x, np.ones_like),
    "log sigmoid": (lambda x: T.log(sigmoid(x)), WIDE, special.log_expit, lambda x: special.expit(-x)),
    "log of a written sigmoid": (
        lambda x: T.log(1 / (1 + T.exp(-x))),
        WIDE,
        special.log_expit,
        lambda x: special.expit(-x),
    ),
    "log complement": (
        lambda x: T.log(1 - sigmoid(x)),
        WIDE,
        lambda x: -softplus(x),
        lambda x: -special.expit(x),
    ),
    "log1p complement": (
        lambda x: T.log1p(-sigmoid(x)),
        WIDE,
        lambda x: -softplus(x),
        lambda x: -special.expit(x),
    ),
    "log(1 + exp)": (lambda x: T.log(1 + T.exp(x)), WIDE, softplus, special.expit),
    "log(exp + 1)": (lambda x: T.log(T.exp(x) + 1), WIDE, softplus, special.expit),
    "log1p exp": (lambda x: T.log1p(T.exp(x)), WIDE, softplus, special.expit),
    "log(exp + exp)": (
        lambda x: T.log(T.exp(x) + T.exp(-x)),
        WIDE,
        lambda x: np.logaddexp(x, -x),
        np.tanh,
    ),
    "log(1 + x)": (lambda x: T.log(1 + x), TINY, np.log1p, lambda x: 1 / (1 + x)),
    "log(1 - x)": (lambda x: T.log(1 - x), TINY, lambda x: np.log1p(-x), lambda x: 1 / (x - 1)),
    "exp - 1": (lambda x: T.exp(x) - 1, TINY, np.expm1, np.exp),
    "1 - erf": (
        lambda x: 1 - T.erf(x),
        np.array([-3.0, 7, 20]),
        special.erfc,
        lambda x: -2 / np.sqrt(np.pi) * np.exp(-x * x),
    ),
    "1 / (1 + exp)": (lambda x: 1 / (1 + T.exp(-x)), WIDE, special.expit, logistic_slope),
    "exp / (1 + exp)": (lambda x: T.exp(x) / (1 + T.exp(x)), WIDE, special.expit, logistic_slope),
    "log sum exp": (
        lambda x: T.log(T.exp(x).sum(1, keepdims=True)),
        ROWS,
        lambda x: special.logsumexp(x, 1, keepdims=True),
        lambda x: special.softmax(x, 1),
    ),
    "log softmax": (
        lambda x: T.log(softmax(x)),
        ROWS,
        lambda x: special.log_softmax(x, 1),
        lambda x: 1 - 3 * special.softmax(x, 1),
    ),
    "log of a picked softmax": (
        lambda x: T.log(softmax(x)[T.arange(2), [1, 1]]),
        ROWS,
        lambda x: special.log_softmax(x, 1)[:, 1],
        lambda x: [0, 1, 0] - special.softmax(x, 1),
    ),
    "written softmax": (
        lambda x: T.exp(x) / T.exp(x).sum(1, keepdims=True),
        ROWS,
        lambda x: special.softmax(x, 1),
        np.zeros_like,
    ),
    "log of a written softmax": (
        lambda x: T.log(T.exp(x) / T.exp(x).sum(0)),
        ROWS,
        lambda x: special.log_softmax(x, 0),
        lambda x: 1 - 2 * special.softmax(x, 0),
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_value_and_gradient(name):
    formula, point, value, gradient = FORMS[name]
    got = run(lambda x: [formula(x), graphc.grad(formula(x).sum(), x)], point)
    assert_matches(got[0], value(point), ulps=16)
    assert_matches(got[1], gradient(point), ulps=16, scale=1)


@pytest.mark.parametrize("mode", ["reference"], indirect=True)
@pytest.mark.parametrize("name", FORMS)
def test_derivatives_are_those_of_the_formula(mode, name):
    check_derivatives(lambda x: [FORMS[name][0](x)], sample((2, 3)) / 3)


def test_forms_reach_through_widening():
    def build(x):
        p = sigmoid(x).astype("float64")
        return [T.log(p), T.log(1 - p)]

    x = WIDE.astype("float32")
    assert_all_match(run(build, x), [-softplus(sign * x).astype("float64") for sign in (-1, 1)], ulps=2**31)


def test_a_misaligned_sum_is_not_a_softmax():
    x = sample((3, 3))
    assert_matches(run(lambda x: T.exp(x) / T.exp(x).sum(1), x), np.exp(x) / np.exp(x).sum(1), ulps=8)


def test_a_form_does_not_reach_across_the_variable_of_a_gradient(mode):
    def build(x):
        p = sigmoid(x)
        return graphc.grad(T.log(p).sum(), [p, x])

    x = sample(5)
    assert_all_match(run(build, x), [1 / special.expit(x), special.expit(-x)], ulps=16)


def test_a_form_does_not_reach_behind_an_input():
    p = sigmoid(T.dvector())
    assert_matches(graphc.function([p], T.log(p))([0.25]), np.log([0.25]), ulps=2)


def test_a_small_constant_beside_an_exponential_keeps_the_quotient():
    f, g = np.float32([60, 80, 1]), np.float32([1, 1, 1e31])
    got = run(lambda f, g: g / (T.exp(f) + 1e-20), f, g)
    np.testing.assert_allclose(got, g / (np.exp(f.astype("float64")) + 1e-20), rtol=1e-6)


def test_an_exponential_plus_a_negative_number():
    x = T.dvector("x")
    np.testing.assert_allclose(T.log(T.exp(x) + np.float64(-2)).eval({x: [1, 900]}), [np.log(np.e - 2), 900])


def test_the_logarithm_of_a_determinant_that_overflows():
    a = T.dmatrix("a")
    determinant = T.linalg.det(a)
    f = graphc.function(
        [a], [T.log(determinant), T.log(abs(determinant)), graphc.grad(T.log(determinant), a)]
    )
    plain, absolute, gradient = f(1e200 * np.eye(2))
    np.testing.assert_allclose([plain, absolute], 400 * np.log(10))
    np.testing.assert_allclose(gradient, 1e-200 * np.eye(2))
    np.testing.assert_allclose(f(np.diag([-2.0, 3]))[:2], [np.nan, np.log(6)])


def test_a_magnitude_of_zero_keeps_its_gradient():
    x, y = T.dscalars("x", "y")
    assert graphc.grad(T.log(1 + abs(T.exp(x) * y) * T.exp(x)), y).eval({x: 1, y: 0}) == 0


def test_the_complement_of_a_complement_is_the_logarithm_itself():
    x = T.dvector("x")
    y = T.log1mexp(T.switch(T.eq(x, -1), -np.inf, T.log1mexp(x))[::-1])
    values, slopes = graphc.function([x], [y[::-1], graphc.grad(y[1:].sum(), x)])([-900, -2, -1, 3])
    np.testing.assert_array_equal(values, [-900, -2, 0, np.nan])
    np.testing.assert_array_equal(slopes, [1, 1, 0, 0])
