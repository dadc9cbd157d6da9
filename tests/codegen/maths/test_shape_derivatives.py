"""The incomplete gamma and beta functions and their logarithms, differentiated in every operand."""

import itertools
from functools import cache

import mpmath as mp
import numpy as np
import pytest
from codegen.maths.exact import exact_beta_tail, exact_gamma_tail
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from support import run

import graphc
import graphc.tensor as T
from graphc.gradient import NullTypeGradError

GAMMAS = [
    (a, x)
    for a in (1e-30, 1e-4, 0.3, 1, 3, 41.5, 399, 401, 2e4)
    for x in (1e-100, 0.02, 0.9, 1.3, 800, 1e9, *(a + n * a**0.5 for n in (-5, -0.3, 0.4, 12) if a > 30))
]
BETAS = [
    (a, b, x)
    for a, b in [(0.01, 0.02), (0.5, 0.5), (1, 1), (2, 3), (7, 0.01), (0.5, 1e3), (150, 40.5), (450, 3e3)]
    for x in (1e-100, 1e-4, 0.3, 0.97, 1 - 1e-12, a / (a + b) * 0.95, a / (a + b * 0.9))
]
BETAS += [(1e-20, 3, 0.1), (1e-20, 1, 1e-9), (0.5, 1e-20, 0.9), (40, 1e-20, 0.5), (1e-12, 1e-15, 0.7)]
POINTS = {"gamma": GAMMAS, "beta": BETAS}
STEP = mp.mpf(2) ** -60


@cache
def tails(family, point):
    """The lower and the upper one."""
    with mp.workprec(450):
        exact = exact_gamma_tail if family == "gamma" else exact_beta_tail
        return exact(False, *point), exact(True, *point)


def exact(name, path, point):
    """By central differences. A tail near 1 is taken from the other, whose derivatives it mirrors."""
    if path:
        step = point[path[0]] * STEP
        below, above = ((*point[: path[0]], point[path[0]] + h, *point[path[0] + 1 :]) for h in (-step, step))
        return (exact(name, path[1:], above) - exact(name, path[1:], below)) / (2 * step)
    own, other = tails("gamma" if "gamma" in name else "beta", point)[:: -1 if name.endswith("cc") else 1]
    if name.startswith("log"):
        return mp.log1p(-other) if other < 1e-9 else mp.log(own)
    return -other if other < 1e-9 else own


def derivatives(function, paths, *operands):
    found = []
    for path in paths:
        reverse = forward = function(*operands)
        for x in (operands[i] for i in path):
            reverse, forward = graphc.grad(reverse.sum(), x), graphc.Rop(forward, x, T.ones_like(x))
        found += [reverse, forward]
    return found


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("form", ["{}inc", "{}incc", "log_{}inc", "log_{}incc"])
@pytest.mark.parametrize("family", POINTS)
def test_derivatives_are_accurate_far_into_both_tails(mode, family, form, order):
    name, points = form.format(family), np.array(POINTS[family])
    paths = list(itertools.product(range(points.shape[1]), repeat=order))
    results, wrong = run(lambda *xs: derivatives(getattr(T, name), paths, *xs), *points.T), []
    for number, got in enumerate(results):
        path = paths[number // 2]
        for point, value in zip(points.tolist(), got, strict=True):
            with mp.workprec(450):
                at = tuple(map(mp.mpf, point))
                expected = exact(name, path, at)
                # A second derivative may be what is left of terms as large as a first over an operand.
                terms = [exact(name, (i,), at) / at[j] for i, j in (path, path[::-1])] if order == 2 else []
                size = float(abs(expected) + sum(map(abs, terms)))
            if not abs(value - float(expected)) <= 1e-11 * size + 1e-200:
                wrong.append(f"{path} at {point}: {value}, not {float(expected)}")
    assert not wrong, "\n".join([f"{len(wrong)} are wrong", *wrong[:: 1 + len(wrong) // 10]])


@pytest.mark.parametrize("name", ["gammaincinv", "gammainccinv", "betaincinv"])
def test_a_quantile_inverts_its_tail_for_extreme_shapes(name):
    """The mass lies between those at the two sides of the result."""
    shapes = [1e-12, 1e-5, 0.02, 0.7, 1, 9, 399, 1e5, 1e12, 1e25]
    masses = [1e-300, 1e-40, 1e-7, 0.2, 0.5, 0.6, 0.999, 1 - 1e-15]
    points = np.array(list(itertools.product(*[shapes] * (1 + ("beta" in name)), masses))).T

    def build(*operands):
        *shapes, mass = operands
        x, log_tail = getattr(T, name)(*operands), getattr(T, "log_" + name.removesuffix("inv"))
        end = 1 if "beta" in name else np.inf
        sides = [T.clip(x * (1 + side * 1e-14) + side * 1e-320, 0, end) for side in (-1, 1)]
        return [log_tail(*shapes, side) / T.log(mass) for side in sides]

    ratios = np.sort(run(build, *points), axis=0)
    assert points.T[~((ratios[0] < 1 + 1e-12) & (ratios[1] > 1 - 1e-12))].tolist() == []


def test_slopes_of_quantiles_far_into_the_tails(mode):
    points = {"gammaincinv": (3.5, 1e-200), "gammainccinv": (0.2, 1e-200), "betaincinv": (40.0, 2.5, 1e-100)}
    for name, point in points.items():
        function, tail = getattr(T, name), name.removesuffix("inv")
        x, *slopes = run(lambda *xs, f=function: [f(*xs), *graphc.grad(f(*xs), xs)], *map(np.array, point))
        with mp.workprec(450):
            at = tuple(map(mp.mpf, (*point[:-1], float(x))))
            *in_shapes, density = (exact(tail, (i,), at) for i in range(len(at)))
            assert_allclose(slopes, [float(-y / density) for y in (*in_shapes, -1)], rtol=1e-11)


def test_a_logarithm_as_it_is_written_survives_underflow():
    def build(a, x):
        logs = [
            T.log(T.gammaincc(a, 1 / x)),
            T.log1p(-T.gammaincc(a, x)),
            T.log(1 - T.betainc(2, a * 1e3, 0.75)),
        ]
        return [*logs, *(graphc.grad(y, a) for y in logs)]

    expected = [
        lambda a: mp.log(mp.gammainc(a, 1e200, regularized=True)) + mp.mpf(1e200),
        lambda a: mp.log(mp.gammainc(a, 0, 1e-200, regularized=True)),
        lambda a: a * 1e3 * mp.log(0.25) + mp.log1p(a * 750),
    ]
    got = run(build, np.array(3.0), np.array(1e-200))
    with mp.workprec(800):
        values, slopes = ([float(mp.diff(f, 3, order)) for f in expected] for order in (0, 1))
    assert_allclose(got, [-1e200, *values[1:], *slopes], rtol=1e-14)


def test_at_the_ends_of_the_support_a_shape_has_no_effect(mode):
    def build(a, x, unit):
        gammas = [f(a, x) for f in (T.gammainc, T.gammaincc, T.log_gammainc, T.log_gammaincc)]
        betas = [f(a, 2 * a, unit) for f in (T.betainc, T.betaincc, T.log_betainc, T.log_betaincc)]
        return [graphc.grad(y.sum(), a) for y in gammas + betas]

    got = run(build, np.array([[0.5], [1], [500]]), np.array([0, np.inf]), np.array([0.0, 1]))
    assert_array_equal(got, np.zeros((8, 3, 1)))


def test_hazards_at_the_ends_of_the_support(mode):
    def build(a, zero, one):
        found = []
        for y, x in [(T.log_gammaincc(a, zero), zero), (T.log_betainc(3, a, one), one)]:
            slope = graphc.grad(y.sum(), x)
            found += [slope, graphc.grad(slope[1:].sum(), x)]
        return found

    got = run(build, np.array([0.5, 1, 2, 3]), np.zeros(4), np.ones(4))
    assert_array_equal(got, [[-np.inf, -1, 0, 0], [0, 0, -1, 0], [np.inf, 3, 0, 0], [0, -3, -12, 0]])


def test_a_shape_of_zero(mode):
    x = np.array([0.2, 5])
    got = run(lambda a, x: [graphc.grad(T.gammaincc(a, x).sum(), a)], np.zeros(2), x)
    assert_allclose(got, [special.exp1(x)], rtol=1e-14)


@pytest.mark.parametrize("mode", ["reference"], indirect=True)
def test_derivatives_in_a_shape_stop_at_the_fourth(mode):
    def build(a, x):
        y = T.gammainc(a, x)
        for _ in range(4):
            y = graphc.grad(y, a)
        with pytest.raises(NullTypeGradError, match="incomplete gamma function in its shape stop at order 4"):
            graphc.grad(y, a)
        return [y]

    for x in (1.5, 4.0):
        expected = mp.diff(lambda a, x=x: mp.gammainc(a, 0, x, regularized=True), 2.5, 4)
        assert_allclose(run(build, np.array(2.5), np.array(x)), [float(expected)], rtol=1e-12)
