"""Gradients that are easy to get wrong. A docstring names the fault that its test guards against."""

import numpy as np
import pytest
from programs.checks import close, numeric_grad

import graphc
import graphc.tensor as T

pytestmark = pytest.mark.usefixtures("mode")


def test_gradient_sums_over_dimensions_broadcast_at_run_time():
    """A dimension that turns out to have size 1 is broadcast forward but not summed backward."""
    a, b = T.dmatrix("a"), T.dmatrix("b")
    f = graphc.function([a, b], graphc.grad(T.sin(a * b + a).sum(), [a, b]))
    rng = np.random.RandomState(0)
    for shape_a, shape_b in [((2, 3), (2, 3)), ((1, 3), (2, 3)), ((2, 1), (1, 3)), ((2, 3), (1, 1))]:
        av, bv = rng.uniform(-1, 1, shape_a), rng.uniform(-1, 1, shape_b)
        da, db = f(av, bv)
        close(da, numeric_grad(lambda p, bv=bv: np.sin(p * bv + p).sum(), av), atol=1e-7)
        close(db, numeric_grad(lambda p, av=av: np.sin(av * p + av).sum(), bv), atol=1e-7)


def test_cumprod_gradient_with_zeros():
    """A gradient formula divides by its input and gives NaN where the function is smooth."""
    weights = np.array([1.0, -2.0, 0.5, 3.0])
    x = T.dvector("x")
    f = graphc.function([x], graphc.grad((T.cumprod(x) * weights).sum(), x))
    for xv in ([2.0, 1.5, 3.0, -1.0], [2.0, 0.0, 3.0, -1.0], [0.0, 4.0, 0.0, 5.0]):
        xv = np.array(xv)
        close(f(xv), numeric_grad(lambda p: np.cumprod(p).dot(weights), xv), atol=1e-7)


def test_polynomial_gradient_at_zero():
    """The constant term of a polynomial written with integer powers has a NaN slope at zero."""
    x, coeffs = T.dscalar("x"), T.dvector("coeffs")
    poly = (coeffs * x ** T.arange(coeffs.shape[0])).sum()
    f = graphc.function([x, coeffs], graphc.grad(poly, x))
    cv = np.array([4.0, -3.0, 2.0, 5.0])
    for xv in (2.0, -1.0, 0.0):
        close(f(xv, cv), -3 + 4 * xv + 15 * xv**2)


def test_float32_gradient_stays_float32():
    """A constant in a gradient formula turns a float32 gradient into float64."""
    xv = np.array([0.5, 2.0, 9.0], dtype="float32")
    x = T.fvector("x")
    grads = [graphc.grad(fn(x).sum(), x) for fn in (T.log10, T.log2, T.exp2)]
    wide = xv.astype("float64")
    wants = [1 / (wide * np.log(10)), 1 / (wide * np.log(2)), 2**wide * np.log(2)]
    for got, want in zip(graphc.function([x], grads)(xv), wants, strict=True):
        close(got, want, rtol=1e-5)
        assert got.dtype == np.float32


def test_switch_hides_the_gradient_of_the_side_not_taken():
    """Zero times NaN from the unselected side of a switch poisons the gradient."""
    x = T.dvector("x")
    cost = T.switch(x > 0, x * T.log(x) + T.sqrt(x), 2 * x).sum()
    close(graphc.grad(cost, x).eval({x: np.array([1.0, 0.0, -4.0])}), [1.5, 2.0, 2.0])


def test_logs_of_saturated_functions_stay_finite_with_their_gradients(mode):
    """A formula that is fine on paper overflows, or its gradient does."""
    x, xv = T.dmatrix("x"), np.array([[800.0, -800.0, 0.0]])
    for cost, value, slope in [
        (T.log(T.nnet.softmax(x))[0, 1], -1600, [-1, 1, 0]),
        (T.nnet.categorical_crossentropy(T.nnet.softmax(x), np.array([2])).sum(), 800, [1, 0, -1]),
        (T.log(T.exp(x).sum()), 800, [1, 0, 0]),
        (T.log(1 - T.nnet.sigmoid(x)).sum(), -800 - np.log(2), [-1, 0, -0.5]),
        (T.log(1 + T.exp(x)).sum(), 800 + np.log(2), [1, 0, 0.5]),
    ]:
        got = graphc.function([x], [cost, graphc.grad(cost, x)])(xv)
        if mode == "native":  # The reference mode evaluates a value as it was written.
            close(got[0], value)
        close(got[1], [slope])
