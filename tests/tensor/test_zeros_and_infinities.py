"""Norms at zero, and terms of weight zero beside infinities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import check_derivatives, run, sample

import graphc
import graphc.tensor as T
from graphc.tensor import linalg

INF = np.inf
cases = pytest.mark.parametrize
SIZES = {
    **{
        f"vector {p}": lambda x, p=p: linalg.norm(x, p, 1).sum()
        for p in (None, 0.5, 1, 1.5, 3, -2, INF, -INF)
    },
    **{f"matrix {p}": lambda x, p=p: linalg.norm(x, p) for p in ("fro", "nuc", 1, -1, 2, -2, INF)},
    "method": lambda x: x.norm(2),
    "std": T.std,
    "std of columns": lambda x: x.std(0, ddof=1, keepdims=True).sum(),
    "hypot": lambda x: T.hypot(x[0], x[1]).sum(),
}


@cases("name", SIZES)
@cases("dtype", ["float32", "float64"])
def test_a_norm_and_its_square_are_flat_at_zero(name, dtype, mode):
    def build(x):
        size = SIZES[name](x)
        return [size, graphc.grad(size, x), graphc.grad(size**2, x), graphc.Rop(size, x, x + 1)]

    for got in run(build, np.zeros((2, 3), dtype)):
        assert (got.dtype, abs(got).max()) == (dtype, 0)


@cases("order", [0.5, 1.5, 2, 3, -2])
def test_a_row_of_zeros_leaves_the_other_rows_their_slopes(order, mode):
    x = np.array([[0.0, 0], [3, -4]])
    expected = np.sign(x[1]) * (abs(x[1]) / np.linalg.norm(x[1], order)) ** (order - 1)
    assert_allclose(run(lambda x: graphc.grad(linalg.norm(x, order, 1).sum(), x), x), [[0, 0], expected])
    check_derivatives(lambda x: [linalg.norm(x, order, 1)], sample((2, 3)))


@cases(
    ("size", "expected"),
    [
        (linalg.norm, 2 * np.eye(2)),
        (lambda x: linalg.norm(x[None], "fro", keepdims=True), 2 * np.eye(2)),
        (lambda x: linalg.norm(x[None], 2), 2 * np.eye(2)),
        (lambda x: T.hypot(x[0], x[1]), 2 * np.eye(2)),
        (T.std, [[0.5, -0.5], [-0.5, 0.5]]),
    ],
)
@cases("square", [lambda n: n**2, T.square, lambda n: (2 * n) * (n / 2)])
def test_the_curvature_of_a_squared_norm_at_zero_is_right_or_not_finite(size, expected, square):
    def build(x):
        slope = graphc.grad(square(size(x)).sum(), x)
        return [graphc.grad(slope[0], x), graphc.Rop(slope, x, T.constant(np.array([0.0, 1])))]

    got = np.array(run(build, np.zeros(2), mode="reference"))
    assert (~np.isfinite(got) | np.isclose(got, expected)).all()


def test_a_squared_norm_has_its_curvature_at_zero(mode):
    def build(x):
        return [graphc.grad(graphc.grad(y, x)[0], x) for y in (linalg.norm(x) ** 2, T.square(x.std()))]

    assert_array_equal(run(build, np.zeros(2)), [[2, 0], [0.5, -0.5]])


def test_distances_between_points_that_coincide(mode):
    def build(x):
        return graphc.grad(linalg.norm(x[:, None] - x, axis=-1).sum(), x)

    assert_allclose(run(build, [[0.0, 0], [3, 4]]), [[-1.2, -1.6], [1.2, 1.6]])


@cases("dtype", ["float32", "float64"])
def test_quantiles_beside_infinities(dtype, mode):
    x, q = np.array([-INF, -INF, 1, 2, INF], dtype), np.array([0, 0.1, 0.25, 0.49, 0.5, 0.625, 0.75, 0.76, 1])
    assert_array_equal(run(T.quantile, x, q), [-INF, -INF, -INF, -INF, 1, 1.5, 2, INF, INF])
    assert_array_equal(run(lambda x: T.percentile(x, 75, method="midpoint"), x), 2)
    assert_array_equal(run(lambda x: graphc.grad(T.quantile(x, 0.75), x), x), [0, 0, 0, 1, 0])
    assert_array_equal(run(lambda x: graphc.grad(T.median(x), x), x), [0, 0, 1, 0, 0])
    assert run(lambda x: graphc.Rop(T.quantile(x, 0.75), x, T.ones_like(x)), x) == 1
    assert np.isnan(run(lambda x: T.quantile(x, 0.5), x[[0, -1]]))


def test_a_quantile_between_the_largest_numbers(mode):
    assert run(lambda x: T.quantile(x, 0.75), np.array([-1.5e308, 1.5e308])) == pytest.approx(0.75e308)


def test_interpolation_at_a_point_beside_an_infinity(mode):
    def build(x, xp, fp):
        y = T.interp(x, xp, fp)
        return [y, *graphc.grad(y.sum(), [x, xp, fp])]

    y, dx, dxp, dfp = run(build, [1.0, 0.5], [0.0, 1, 2], [3.0, 5, INF])
    assert [y.tolist(), dx.tolist(), dxp.tolist(), dfp.tolist()] == [
        [5, 4],
        [0, 2],
        [-1, -1, 0],
        [0.5, 1.5, 0],
    ]


@cases("missing", [INF, np.nan])
def test_an_observation_of_weight_zero_adds_nothing_to_a_covariance(missing, mode):
    def build(x, w):
        return [T.cov(x, aweights=w), graphc.grad(T.cov(x, aweights=w), x)]

    value, slope = run(build, [1.0, missing, 3], [1.0, 0, 1])
    assert (value, slope.tolist()) == (2, [-2, 0, 2])


@cases(
    ("build", "slope"),
    [
        (lambda z: T.maximum(z, 0) - z + T.log1p(T.exp(-abs(z))), -0.5),
        (lambda z: T.clip(z, 0, None) - z + T.log1p(T.exp(-abs(z))), -0.5),
        (lambda z: T.maximum(z, 0) + T.minimum(z, 0), 1),
        (lambda z: T.maximum(z, 3 * z), 2),
        (lambda z: T.minimum(z, 3 * z), 2),
        (lambda z: T.clip(z, -1, 0) + T.clip(z, 0, 1), 1),
        (lambda z: T.clip(z, 3 * z, 1) + T.clip(z, -1, 5 * z), 5),
        (lambda z: T.clip(z, 3 * z, 3 * z), 3),
    ],
)
def test_operands_that_tie_share_the_derivative(build, slope, mode):
    got = run(lambda z: [graphc.grad(build(z), z), graphc.Rop(build(z), z, T.ones_like(z))], 0.0)
    assert_array_equal(got, [slope, slope])


@cases(
    ("term", "slope"),
    [(lambda a, x: a * T.log(x), 1), (lambda a, x: T.log(x)[::-1] * a, 1), (lambda a, x: T.log(x) / a, -4)],
)
def test_a_tempered_probability_of_zero_adds_nothing(term, slope, mode):
    def build(a, x):
        y = T.logsumexp(term(a, x))
        return [graphc.grad(y, a), graphc.Rop(y, a, T.ones_like(a))]

    assert_allclose(run(build, 0.5, [2.0, 0]), slope * np.log(2), rtol=1e-14)
