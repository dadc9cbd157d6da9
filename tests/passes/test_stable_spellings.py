"""Each stable form in its many spellings: the value and two derivatives, in both modes, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import run, some_slow

import graphc
import graphc.tensor as T
from graphc.tensor.nnet import sigmoid

WIDE, NEGATIVE, TAILS = [-800, -40, 0.5, 40, 800], [-800, -40, -0.5, -1e-20], [-45, -9, 0.3, 9, 45]
TINY = [-1e-20, 1e-9]


class Exact:
    """mpmath under the names of `graphc.tensor`."""

    exp, expm1, log, log1p, log10, erf, erfc, ndtr, sqrt = map(
        staticmethod, (mp.exp, mp.expm1, mp.log, mp.log1p, mp.log10, mp.erf, mp.erfc, mp.ncdf, mp.sqrt)
    )
    expit = staticmethod(lambda x: 1 / (1 + mp.exp(-x)))
    xlogy = staticmethod(lambda w, y: w * mp.log(y))
    xlog1py = staticmethod(lambda w, y: w * mp.log1p(y))
    gammainc = staticmethod(lambda k, x: mp.gammainc(k, 0, x, regularized=True))
    gammaincc = staticmethod(lambda k, x: 1 - Exact.gammainc(k, x))
    ones_like = staticmethod(lambda x: 1)
    constant = staticmethod(lambda x: mp.mpf(x[0]))


SPELLINGS = {
    "log(constant(np.ones(1)) - expit(x))": WIDE,
    "log(ones_like(x) - expit(x))": WIDE,
    "log(ones_like(x) + exp(x))": WIDE,
    "log(-expit(x) + 1)": WIDE,
    "log(-(expit(x) - 1))": WIDE,
    "log(1 + -1 * expit(x))": WIDE,
    "log(1 - 1 / (1 + exp(-x)))": WIDE,
    "log(1 - exp(-x) / (exp(-x) + 1))": WIDE,
    "log(expit(x) * (1 - expit(2 * x)))": WIDE,
    "log10(expit(x))": WIDE,
    "xlogy(2.0, 1 - expit(x))": WIDE,
    "xlogy(x, expit(x))": WIDE,
    "xlog1py(2.0, -expit(x))": WIDE,
    "xlog1py(2.0, exp(x))": WIDE,
    "xlogy(2.0, 1 + x)": TINY,
    "log(ones_like(x) + x)": TINY,
    "log(-x + 1)": TINY,
    "exp(2 * x) / (1 + exp(2 * x))": WIDE,
    "x * exp(x) / (1 + exp(x))": WIDE,
    "x / (1 + exp(-x))": WIDE,
    "3 / (2 + 5 * exp(-x))": WIDE,
    "(1 + exp(-x)) ** -1": WIDE,
    "exp(x) / (exp(x) + exp(-x))": WIDE,
    "exp(x) / (exp(2 * x) + exp(-x) + 1)": WIDE,
    "log(exp(x) + exp(-x) + exp(2 * x))": WIDE,
    "log(1 + exp(x) + exp(-2 * x))": WIDE,
    "log1p(exp(x) + exp(3 * x))": WIDE,
    "log(sum(exp(k * x) for k in (1, 2, -3, 4)))": WIDE,
    "log(0.25 * exp(x) + exp(-x) / 2)": WIDE,
    "log(expit(x) * exp(x) + expit(-x) * exp(-2 * x))": WIDE,
    "log(exp(-x * x / 2) / (2 + x * x))": WIDE,
    "log(sqrt(exp(x)) * exp(x) ** 2 + 1)": WIDE,
    "log(1 - exp(x))": NEGATIVE,
    "log1p(-exp(x))": NEGATIVE,
    "log(-expm1(x))": NEGATIVE,
    "log(exp(-x) - 1)": NEGATIVE,
    "log(-1 + exp(-x))": NEGATIVE,
    "log(exp(x) - exp(2 * x))": NEGATIVE,
    "log(1 - 0.5 * exp(x))": NEGATIVE,
    "log(1 - (1 - exp(x)) + exp(2 * x))": NEGATIVE,
    "1 - exp(x)": TINY,
    "-1 + exp(x)": TINY,
    "2 * exp(x) - 2": TINY,
    "log(erfc(x))": [*TAILS, *TINY],
    "log(1 - erf(x))": [*TAILS, *TINY],
    "log1p(erf(x))": [*TAILS, *TINY],
    "log(0.5 * (1 + erf(x)))": [-45, -9, 0.3],
    "log(0.5 - erf(x) / 2)": [45, 9, 0.3],
    "log(ndtr(x))": TAILS,
    "log(1 - ndtr(x))": TAILS,
    "log1p(-ndtr(x))": TAILS,
    "1 - ndtr(x)": TAILS,
    "erf(x) - 1": TAILS,
}
PROBABILITIES = {
    "log(1 - 0.5 * (1 + erf(x / 2)))": [-2, 0.25, 9, 45],
    "log(ndtr(x + 1) - ndtr(x))": [*TAILS, -0.25],
    "log(ndtr(x) - ndtr(-x))": [2**-60, 0.5, 9],
    "log(0.5 * (1 + erf(x + 1)) - 0.5 * (1 + erf(x)))": TAILS,
    "log(erf(2 * x) - erf(x))": [2**-60, 0.25, 9],
    "log(expit(x + 1) - expit(x))": WIDE,
    "log(-expit(x) + expit(2 * x))": [2**-60, 0.5, 40, 800],
    "log(1 - gammainc(2.5, x))": [2**-30, 1, 60, 230, 250, 900],
    "log(1 - gammainc(500.0, x))": [400, 1100, 1200, 2500],
    "log(1 - gammaincc(2.5, x))": [2**-30, 1, 60],
    "log(1 - gammaincc(500.0, x))": [8, 150, 170, 600],
}
SPELLINGS |= PROBABILITIES


def formula(text, library):
    names = {name: getattr(library, name) for name in vars(Exact) if not name.startswith("_")}
    return eval(f"lambda x: {text}", {**names, "np": np})


def with_derivatives(y, x):
    slope, tangent = graphc.grad(y.sum(), x), graphc.Rop(y, x, T.ones_like(x))
    return [y, slope, tangent, graphc.grad(slope.sum(), x), graphc.Rop(tangent, x, T.ones_like(x))]


@pytest.mark.parametrize("text", some_slow([*SPELLINGS][::2], [*SPELLINGS][1::2]))
def test_value_and_derivatives(text):
    points, function = np.array(SPELLINGS[text], float), formula(text, Exact)
    got = run(lambda x: with_derivatives(formula(text, T)(x), x), points)
    with mp.workprec(4000):
        step = mp.mpf(2) ** -200
        near = [[function(x + h) for h in (-step, 0 * step, step)] for x in points.tolist()]
        value, slope, curvature = np.array(
            [
                (at, (above - below) / (2 * step), (above - 2 * at + below) / step**2)
                for below, at, above in near
            ],
            float,
        ).T
    assert_allclose(got[:3], [value, slope, slope], rtol=1e-12, atol=1e-300)
    assert_allclose(got[3:], [curvature] * 2, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("text", PROBABILITIES)
def test_probabilities_in_single_precision(text):
    points = np.array(PROBABILITIES[text], "float32")
    single, double = (
        run(lambda x: with_derivatives(formula(text, T)(x), x)[:3], x) for x in (points, points.astype(float))
    )
    assert {y.dtype.name for y in single} == {"float32"}
    assert_allclose(single, double, rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize("name", ["ndtr", "expit"])
def test_an_interval_may_be_unbounded(name):
    def build(a, b):
        y = T.log(getattr(T, name)(b) - getattr(T, name)(a))
        return [y, *graphc.grad(y.sum(), [a, b])]

    half, rate = np.log(0.5), {"ndtr": np.sqrt(2 / np.pi), "expit": 0.5}[name]
    got = run(build, [-np.inf, 0, -np.inf], [0, np.inf, np.inf])
    assert_allclose(got, [[half, half, 0], [0, -rate, 0], [rate, 0, 0]], rtol=1e-14)


def test_an_array_of_ones_still_broadcasts():
    def build(x, ones):
        ones = T.ones_like(ones)
        return [T.log(ones - sigmoid(x)), T.exp(x) - ones, T.log(ones + x), ones / (ones + T.exp(x))]

    x = np.array([0.5, 40])
    expected = [-np.logaddexp(0, x), np.expm1(x), np.log1p(x), 1 / (1 + np.exp(x))]
    assert_allclose(run(build, x, np.zeros((3, 1))), [[row] * 3 for row in expected])


def test_an_array_that_is_not_all_ones_is_left_alone():
    x, almost = np.array([0.5, 1, 2]), np.array([1.0, 2, 1])
    got = run(lambda x: [T.log(almost - sigmoid(x)), T.exp(x) - almost, T.log(almost + T.exp(x))], x)
    assert_allclose(
        got, [np.log(almost - 1 / (1 + np.exp(-x))), np.exp(x) - almost, np.log(almost + np.exp(x))]
    )


def test_factors_of_unknown_sign_are_not_split():
    x = np.array([-2.0, 0.5])
    got = run(
        lambda x: [T.log(T.expm1(x) * T.expm1(2 * x)), T.log(x * T.expm1(x)), T.log(9 + x * T.exp(x))], x
    )
    assert_allclose(got, np.log([np.expm1(x) * np.expm1(2 * x), x * np.expm1(x), 9 + x * np.exp(x)]))


def test_reductions_and_equal_subexpressions():
    def build(x):
        raised = T.exp(-x) / T.exp(-x).sum(1)[:, None]
        ys = [
            T.log(T.exp(x).mean()),
            T.log(sigmoid(x).prod()),
            T.log(raised[0, 1]),
            T.log(1 + T.exp(x).sum()),
        ]
        return [T.stack(ys), T.stack([graphc.grad(y, x)[0] for y in ys])]

    values, slopes = run(build, np.array([[-900.0, 900]]))
    assert_allclose(values, [900 - np.log(2), -900, -1800, 900])
    assert_allclose(slopes, [[0, 1], [1, 0], [1, -1], [0, 1]])


def test_masks_choices_and_stacks():
    def build(x):
        mask, p = x < 1000, sigmoid(x)
        ys = [
            T.log((mask * T.exp(x)).sum()),
            T.log(T.switch(mask, T.exp(x), 0).sum()),
            T.log(T.stack([T.exp(x[0]), T.exp(x[1])]).sum()),
            T.log(T.switch(x < 0, p, 1 - p)).sum(),
            (T.exp(x) * mask / (T.exp(x) * mask).sum())[1],
        ]
        return [T.stack(ys), T.stack([graphc.grad(y, x) for y in ys])]

    values, slopes = run(build, np.array([-900.0, 900, 2000]))
    assert_allclose(values, [900, 900, 900, -3800, 1])
    assert_allclose(slopes, [[0, 1, 0]] * 3 + [[1, -1, -1], [0, 0, 0]])


def test_a_weight_of_zero_in_a_stable_form():
    def build(x, w):
        y = T.xlogy(w, sigmoid(x))
        return [y, *graphc.grad(y[:2].sum(), [x, w])]

    value, slope, for_weight = run(build, np.array([-np.inf, -800, np.nan]), np.zeros(3))
    assert_array_equal([value, slope[[0, 1, 1]]], [[0, 0, np.nan], [0, 0, 0]])
    assert for_weight[1] == -800


def test_an_operand_that_is_also_an_output_does_not_hide_a_form(mode):
    def build(x):
        def step(z):
            p = sigmoid(z)
            return p, T.log(p)

        (chances, logs), _ = graphc.map(step, x)
        return [graphc.grad((chances + logs).sum(), x), graphc.Rop(list(step(x)), x, T.ones_like(x))[1]]

    assert_array_equal(run(build, np.array([-800.0])), [[1], [1]])


def test_a_known_gradient_is_not_bypassed(mode):
    def build(x):
        p = sigmoid(x)
        return graphc.grad(T.log(p), x, known_grads={p: T.ones_like(p)})

    assert run(build, np.array(0.0)) == 0.25


def test_a_long_sum_of_exponentials_does_not_recurse():
    x = T.dscalar()
    total = T.log(sum(T.exp(x - k) for k in range(1500)))
    assert graphc.function([x], graphc.grad(total, x), mode="reference")(900) == pytest.approx(1)
