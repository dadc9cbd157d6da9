"""The regularised incomplete gamma and beta functions.

Each is the density at x times a sum: a series, a continued fraction or, where those would take too many
terms, a quadrature. The sum is for the nearer tail, so that a small result keeps its digits.
"""

import math
from collections.abc import Callable, Sequence

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import GAMMA, GAUSS_LEGENDRE
from graphc.codegen.maths.elementary import hypot
from graphc.codegen.maths.exponential import exp, expm1, scaled_exp
from graphc.codegen.maths.floats import (
    approximate,
    at_least,
    at_most,
    exact_product,
    exact_sum,
    is_finite,
    polynomial,
    sqrt,
)
from graphc.codegen.maths.flow import in_float64, patched, repeat
from graphc.codegen.maths.gamma import ASYMPTOTIC, gammaln_of_positive, stirling_remainder
from graphc.codegen.maths.logarithm import log

# From here on the density is so narrow that the quadrature's short formulas hold all over it.
_LARGE = 400
_MOST_TERMS = 1000
_TOLERANCE = 2.0**-53
# The quadrature stops where the density has fallen to about e^-this.
_FALL = 44


@in_float64
def gammainc(a: Value, x: Value) -> Value:
    is_upper, tail = _gamma_tail(a, x)
    return select(is_upper, 1 - tail, tail)


@in_float64
def gammaincc(a: Value, x: Value) -> Value:
    is_upper, tail = _gamma_tail(a, x)
    # Under a small a, even the tail above a small x is small.
    is_skewed = (a > 0) & (a < 1) & (x > 0) & ~is_upper
    return patched(select(is_upper, tail, 1 - tail), is_skewed, lambda: _skewed_upper_tail(a, x))


def _gamma_tail(a: Value, x: Value) -> tuple[Value, Value]:
    """Whether the tail is the one above x, and its mass."""
    regular = (a > 0) & (x > 0) & is_finite(a) & is_finite(x)
    is_upper = select(regular, (x > a) & (x > 1), x > a)
    by_series, by_fraction = (regular & (a < _LARGE) & side for side in (~is_upper, is_upper))

    def series_step(turn: Value, term: Value, total: Value) -> Sequence[Value]:
        term = term * x / (a + (turn + 1).cast("float64"))
        return term > total * (_TOLERANCE / 8), term, total + term

    def fraction_term(n: Value) -> tuple[Value, Value]:
        return n * (a - n), (x - a) + (2 * n + 1)

    def log_density(s: Value) -> Value:
        return (a - x) * s - x * _exp_remainder(s)

    _, total = repeat(series_step, by_series, x.like(1), x.like(1), most=_MOST_TERMS)
    total = select(is_upper, a / _continued_fraction(x - a + 1, fraction_term, by_fraction), total)
    total = patched(total, regular & (a >= _LARGE), lambda: a * _quadrature(log_density, a - x, x, is_upper))
    exponent, factor = _gamma_density(a, x, x - a, log(x))
    tail = scaled_exp(exponent, factor=at_most(total * (factor / a), 1e200))
    # At 0 and at infinity the nearer tail is empty, unless both operands are there.
    edge = select((a >= 0) & (x >= 0) & a.ne(x), 0, x.like(math.nan))
    return is_upper, select(regular, select(exponent < -800, 0, at_most(tail, 1)), edge)


def _skewed_upper_tail(a: Value, x: Value) -> Value:
    """1 - x^a / gamma(1 + a) (1 + a (sum of (-x)^n / (n! (a + n)) from n = 1)), for a and x up to 1."""

    def step(turn: Value, term: Value, total: Value) -> Sequence[Value]:
        n = (turn + 1).cast("float64")
        term = term * -x / n
        return abs(term) > _TOLERANCE / 8, term, total + term / (a + n)

    _, total = repeat(step, x <= 1, x.like(1), x.like(0), most=20)
    power_less_one, factorial_less_one = expm1(a * log(x)), a * (a - 1) * approximate(GAMMA, a)
    return (factorial_less_one - power_less_one - a * (power_less_one + 1) * total) / (factorial_less_one + 1)


@in_float64
def betainc(a: Value, b: Value, x: Value) -> Value:
    n, n_low = exact_sum(a, b)
    regular = (a > 0) & (b > 0) & is_finite(n) & (x > 0) & (x < 1)
    # The distance from x up to the mean, times n. It is formed without the rounding of 1 - x.
    product, product_low = exact_product(n, x)
    gap = (a - product) - multiply_add(n_low, x, product_low)
    is_upper = gap < 2 * x - 1
    p, q = select(is_upper, b, a), select(is_upper, a, b)
    u, w = select(is_upper, 1 - x, x), select(is_upper, x, 1 - x)
    gap, is_narrow = select(is_upper, -gap, gap), (a >= _LARGE) & (b >= _LARGE)

    def fraction_term(m: Value) -> tuple[Value, Value]:
        """DiDonato and Morris's form (1992), in which nothing cancels, scaled so that it stays in range."""
        inner, outer = p + (2 * m - 1), p + (2 * m + 1)
        cross = (q - m) * u * m / inner
        return (p + (m - 1)) / inner * (n + (m - 1)) * u * cross, m + cross + (p + m) / outer * (
            gap + 1 + m * (1 + w)
        )

    def log_density(s: Value) -> Value:
        """gap s - n log(w e^-us + u e^ws), where the linear terms of the exponentials cancel."""
        excess = w * _exp_remainder(-u * s) + u * _exp_remainder(w * s)
        return gap * s - n * excess * polynomial(excess, [(-1) ** k / (k + 1) for k in range(13)])

    total = 1 / _continued_fraction((gap + 1) * (p / (p + 1)), fraction_term, regular & ~is_narrow)
    total = patched(total, regular & is_narrow, lambda: _quadrature(log_density, gap, n * u * w, u < 0))
    first, second = (
        _gamma_density(k, n * z, excess, select(n * z < 1e-300, log(n) + log(z), log(n * z)))
        for k, z, excess in ((p, u, -gap), (q, w, gap))
    )
    both = _gamma_density(n, n, n.like(0), log(n))
    exponent = first[0] + second[0] - both[0]
    tail = at_most(scaled_exp(exponent, factor=(total * first[1]) * (second[1] / both[1])), 1)
    tail = select(exponent < -800, 0, tail)
    return select(regular, select(is_upper, 1 - tail, tail), _beta_edge(a, b, x))


def _beta_edge(a: Value, b: Value, x: Value) -> Value:
    """Where a parameter is 0 or infinite, all the mass is at one end."""
    valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(a.eq(b) & (a.eq(0) | a.eq(math.inf)))
    inside = select(
        a.eq(0) | b.eq(math.inf), x.like(1), select(b.eq(0) | a.eq(math.inf), x.like(0), math.nan)
    )
    return select(valid, select(x.eq(0), 0, select(x.eq(1), 1, inside)), math.nan)


def _gamma_density(a: Value, x: Value, excess: Value, log_x: Value) -> tuple[Value, Value]:
    """x^a e^-x / gamma(a), as an exponent and a factor. `excess` is x - a."""
    small = multiply_add(a, log_x, -x) - gammaln_of_positive(at_most(a, ASYMPTOTIC) + 1)
    # With t = (x - a) / (x + a), a log(x / a) is 2a atanh(t), and its first term all but cancels the excess.
    t = 0.5 * excess / multiply_add(excess, 0.5, a)
    near = t * (t * t * a * polynomial(t * t, [2 / k for k in range(3, 37, 2)]) - excess)
    large = select(abs(t) < 1 / 3, near, multiply_add(a, log(x / a), -excess))
    large -= stirling_remainder(at_least(a, ASYMPTOTIC))
    return select(a < ASYMPTOTIC, small, large), select(a < ASYMPTOTIC, a, sqrt(a * (1 / math.tau)))


def _continued_fraction(first: Value, term: Callable[[Value], tuple[Value, Value]], wanted: Value) -> Value:
    """first + a1 / (b1 + a2 / (b2 + ...)), where `term(n)` is (an, bn), as a sum of differences (Steed)."""
    numerator, denominator = term(first.like(1))

    def step(turn: Value, ratio: Value, change: Value, total: Value) -> Sequence[Value]:
        numerator, denominator = term((turn + 2).cast("float64").splat(first.lanes))
        following = 1 / multiply_add(numerator, ratio, denominator)
        change = change * (-numerator * ratio * following)
        return abs(change) > abs(total) * (_TOLERANCE / 8), following, change, total + change

    change = numerator / denominator
    return repeat(step, wanted, 1 / denominator, change, first + change, most=_MOST_TERMS)[-1]


def _exp_remainder(s: Value) -> Value:
    """e^s - 1 - s, for |s| < 0.7."""
    return s * s * polynomial(s, [1 / math.factorial(k) for k in range(2, 17)])


def _quadrature(
    log_density: Callable[[Value], Value], slope: Value, curvature: Value, upwards: Value
) -> Value:
    """The integral of a nearly Gaussian density from 0 outwards, given how its log falls off there."""
    half = 0.5 * abs(slope)
    width = _FALL / (half + hypot(half, sqrt(curvature) * math.sqrt(_FALL / 2)))
    end, builder = select(upwards, width, -width), slope.builder
    nodes, weights = (builder.record([builder.constant(n, "float64") for n in row]) for row in GAUSS_LEGENDRE)
    total = builder.register("float64", slope.lanes, 0)
    with builder.loop(0, len(GAUSS_LEGENDRE[0]), nonempty=True) as k:
        density = exp(log_density(end * builder.get(nodes, k, "float64")))
        total.set(multiply_add(density, builder.get(weights, k, "float64"), total.get()))
    return total.get() * width
