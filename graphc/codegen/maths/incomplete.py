"""The regularised incomplete gamma and beta functions, and their logarithms.

The nearer tail is a mass times a ratio from `ops/special/ratios.py`, so that a small result keeps its digits.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths import logarithm
from graphc.codegen.maths.arithmetic import GENERATED, derivative
from graphc.codegen.maths.coefficients import GAMMA
from graphc.codegen.maths.exponential import expm1, scaled_exp
from graphc.codegen.maths.floats import approximate, at_most, polynomial
from graphc.codegen.maths.flow import in_float64, patched, repeat, shared
from graphc.codegen.maths.gamma import ASYMPTOTIC, gammaln_of_positive, stirling_remainder
from graphc.codegen.maths.polygamma import rise_of_positive
from graphc.ops.special.ratios import SKEWED_BETA, beta_gap

log, log1p = shared(logarithm.log), shared(logarithm.log1p)
_TOLERANCE = 2.0**-56


class Tail(NamedTuple):
    mass: Value
    # That of the other tail.
    rest: Value
    # Where this is the nearer tail, its mass is `ratio * exp(exponent)`.
    is_near: Value
    ratio: Value
    exponent: Value

    def logarithm(self) -> Value:
        own = log(select(self.is_near, self.ratio, self.mass)) + select(self.is_near, self.exponent, 0)
        return select(self.rest < 0.5, log1p(0 - self.rest), own)


def _tail(
    is_upper: Value, ratio: Value, exponent: Value, edge: Value, is_skewed: Value, skewed: Callable[[], Value]
) -> Tail:
    """`edge` is the distribution function where there is no ratio, and `skewed` gives the farther tail."""
    size, is_near = abs(ratio), select(is_upper, ratio < 0, ratio > 0)
    near = select(exponent < -800, 0, at_most(scaled_exp(exponent, factor=size), 1))
    far = patched(1 - near, is_skewed & (near > 0.5), skewed)
    mass = select(size > 0, select(is_near, near, far), select(is_upper, 1 - edge, edge))
    rest = select(size > 0, select(is_near, far, near), select(is_upper, edge, 1 - edge))
    return Tail(mass, rest, is_near, size, exponent)


def _side(x: Value, is_upper: bool) -> Value:
    return x.builder.constant(is_upper, "bool", x.lanes)


def gamma_tail(a: Value, x: Value, is_upper: Value) -> Tail:
    ratio = select(a > 0, derivative("gamma_ratio", a, x, 0, 0), math.nan)
    # At 0 and at infinity the nearer tail is empty, unless both operands are there.
    edge = select((a >= 0) & (x >= 0) & a.ne(x), (x > a).cast("float64"), math.nan)
    is_skewed = (a < 1) & (ratio > 0)
    return _tail(is_upper, ratio, log_poisson(a, x), edge, is_skewed, lambda: _skewed_gamma_tail(a, x))


def beta_tail(a: Value, b: Value, x: Value, is_upper: Value) -> Tail:
    ratio = derivative("beta_ratio", a, b, x, 0, 0, 0)
    p, q, u = (select(ratio < 0, *pair) for pair in ((b, a), (a, b), (1 - x, x)))

    def skewed() -> Value:
        return _skewed_beta_tail(p, q, u, select(ratio < 0, log1p(-x), log(x)))

    return _tail(is_upper, ratio, log_binomial(a, b, x), _beta_edge(a, b, x), p < SKEWED_BETA, skewed)


@in_float64
def gammainc(a: Value, x: Value) -> Value:
    return gamma_tail(a, x, _side(x, is_upper=False)).mass


@in_float64
def gammaincc(a: Value, x: Value) -> Value:
    return gamma_tail(a, x, _side(x, is_upper=True)).mass


@in_float64
def betainc(a: Value, b: Value, x: Value) -> Value:
    return beta_tail(a, b, x, _side(x, is_upper=False)).mass


@in_float64
def betaincc(a: Value, b: Value, x: Value) -> Value:
    return beta_tail(a, b, x, _side(x, is_upper=True)).mass


@in_float64
def log_gammainc(a: Value, x: Value) -> Value:
    return gamma_tail(a, x, _side(x, is_upper=False)).logarithm()


@in_float64
def log_gammaincc(a: Value, x: Value) -> Value:
    return gamma_tail(a, x, _side(x, is_upper=True)).logarithm()


@in_float64
def log_betainc(a: Value, b: Value, x: Value) -> Value:
    return beta_tail(a, b, x, _side(x, is_upper=False)).logarithm()


@in_float64
def log_betaincc(a: Value, b: Value, x: Value) -> Value:
    return beta_tail(a, b, x, _side(x, is_upper=True)).logarithm()


@shared
def _skewed_gamma_tail(a: Value, x: Value) -> Value:
    """1 - x^a / gamma(1 + a) (1 + a (sum of (-x)^n / (n! (a + n)) from n = 1)), for a and x up to 1."""

    def step(turn: Value, term: Value, total: Value) -> Sequence[Value]:
        n = (turn + 1).cast("float64")
        term = term * -x / n
        return abs(term) > _TOLERANCE, term, total + term / (a + n)

    _, total = repeat(step, x <= 1, x.like(1), x.like(0), most=20)
    power_less_one, factorial_less_one = expm1(a * log(x)), a * (a - 1) * approximate(GAMMA, a)
    return (factorial_less_one - power_less_one - a * (power_less_one + 1) * total) / (factorial_less_one + 1)


@shared
def _skewed_beta_tail(a: Value, b: Value, x: Value, log_x: Value) -> Value:
    """1 - betainc(a, b, x), for a small a."""
    # The logarithm of the binomial coefficient is the integral of a rise of psi.
    rule = zip(*np.polynomial.legendre.leggauss(4), strict=True)
    mean = sum(
        rise_of_positive(1 + a * float(0.5 + 0.5 * node), b) * float(0.5 * weight) for node, weight in rule
    )
    front_less_one = expm1(a * (log_x + mean) - log1p(a / b))
    return -front_less_one - (front_less_one + 1) * derivative("beta_series", a, b, x, 0, 0, 0)


def _beta_edge(a: Value, b: Value, x: Value) -> Value:
    """Where a parameter is 0 or infinite, all the mass is at one end."""
    valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(a.eq(b) & (a.eq(0) | a.eq(math.inf)))
    inside = select(
        a.eq(0) | b.eq(math.inf), x.like(1), select(b.eq(0) | a.eq(math.inf), x.like(0), math.nan)
    )
    return select(valid, select(x.eq(0), 0, select(x.eq(1), 1, inside)), math.nan)


@in_float64
def log_poisson(a: Value, x: Value) -> Value:
    return _log_poisson(a, x, x - a, log(x))


@in_float64
@shared
def log_binomial(a: Value, b: Value, x: Value) -> Value:
    n, gap = a + b, beta_gap(GENERATED, a, b, x)
    first, second = (
        _log_poisson(
            k, n * z, excess, log(select(n * z < 1e-300, z, n * z)) + select(n * z < 1e-300, log(n), 0)
        )
        for k, z, excess in ((a, x, -gap), (b, 1 - x, gap))
    )
    return first + (second - _log_poisson(n, n, n.like(0), log(n)))


@shared
def _log_poisson(a: Value, x: Value, excess: Value, log_x: Value) -> Value:
    """`excess` is x - a."""
    small = multiply_add(a, log_x, -x) - gammaln_of_positive(at_most(a, ASYMPTOTIC) + 1)

    def large() -> Value:
        # With t = (x - a) / (x + a), a log(x / a) is 2a atanh(t), whose first term nearly cancels the excess.
        t = 0.5 * excess / multiply_add(excess, 0.5, a)
        near = t * (t * t * a * polynomial(t * t, [2 / k for k in range(3, 37, 2)]) - excess)
        far = multiply_add(a, select(x / a < 1e-300, log_x - log(a), log(x / a)), -excess)
        root = multiply_add(log(a), 0.5, 0.5 * math.log(math.tau))
        return select(abs(t) < 1 / 3, near, far) - (stirling_remainder(a) + root)

    return patched(small, a >= ASYMPTOTIC, large)
