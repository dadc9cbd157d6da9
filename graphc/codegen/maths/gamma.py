"""The gamma function, its logarithm, and that of the beta function."""

import math

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import GAMMA, GAMMALN, SIN_PI, STIRLING, STIRLING_CONSTANT_PARTS
from graphc.codegen.maths.exponential import scaled_exp
from graphc.codegen.maths.floats import (
    approximate,
    at_most,
    exact_product,
    exact_sum,
    is_integer,
    is_odd,
    nearest_integer,
    odd_series,
)
from graphc.codegen.maths.flow import in_float64, patched
from graphc.codegen.maths.logarithm import extended_log, log, log1p

# Where Stirling's series takes over.
ASYMPTOTIC = 8
_GAMMA_SATURATES = 200
# Up to here a factorial is so far below 2^53 that rounding removes the error.
_EXACT_FACTORIALS = 18


def gammaln(x: Value) -> Value:
    a = abs(x)
    result = x.builder.register(x.dtype, x.lanes, gammaln_of_positive(a))
    with x.builder.when((x < 0).any()):
        # |gamma(-a)| = pi / (|sin(pi a)| a gamma(a))
        reflected = -(log(abs(sin_pi_over_pi(x - nearest_integer(x)))) + (log(a) + result.get()))
        reflected = select(is_integer(x), select(a < math.inf, math.inf, x), reflected)
        result.set(select(x < 0, reflected, result.get()))
    return result.get()


@in_float64
def gamma(x: Value) -> Value:
    a, whole = at_most(abs(x), _GAMMA_SATURATES), nearest_integer(x)
    # gamma(-a) = 1 / (sine gamma(1 + a))
    sine = sin_pi_over_pi(select(is_odd(whole), whole - x, x - whole))
    is_negative = x < 0

    factorial = _small_factorial(a)
    small = select(is_negative, 1, factorial) / select(is_negative, sine * factorial, x)

    high, low = _extended_stirling(a)
    factor = select(is_negative, 1 / (sine * a), 1)
    large = scaled_exp(select(is_negative, -high, high), tail=select(is_negative, -low, low), factor=factor)
    large = select(whole.eq(x) & (a <= _EXACT_FACTORIALS), nearest_integer(large), large)
    return select(whole.eq(x) & is_negative, math.nan, select(a < ASYMPTOTIC, small, large))


@in_float64
def betaln(a: Value, b: Value) -> Value:
    """The large terms of Stirling's formula are cancelled by hand."""
    p, q = select(a < b, a, b), select(a < b, b, a)
    total, is_far = p + q, (q >= ASYMPTOTIC) & (p + q >= ASYMPTOTIC)
    own, ratio = gammaln(p), p / q
    near = patched(own, ~is_far, lambda: own + (gammaln(q) - gammaln(total)))
    common = stirling_remainder(q) - stirling_remainder(total) - (q - 0.5) * log1p(ratio)
    one_large = own + common + p * (1 - log(total))
    rest = stirling_remainder(p) + 0.5 * (math.log(math.tau) - log(p))
    far = select(p < ASYMPTOTIC, one_large, common + rest - p * log1p(q / p))
    result = select(own.eq(math.inf) & (p <= 0) & q.eq(q), math.inf, select(is_far, far, near))
    return select(q.eq(math.inf) & (p > 0), -math.inf, result)


def stirling_remainder(a: Value) -> Value:
    """gammaln(a) - (a - 1/2) log(a) + a - log(2 pi) / 2, for a >= ASYMPTOTIC."""
    reciprocal = 1 / a
    return reciprocal * approximate(STIRLING, reciprocal * reciprocal)


def sin_pi_over_pi(r: Value) -> Value:
    """sin(pi r) / pi, for |r| <= 1/2."""
    return odd_series(SIN_PI, r)


def gammaln_of_positive(a: Value) -> Value:
    is_small, is_large = a < 0.5, a >= ASYMPTOTIC
    # Factoring out the roots keeps the relative error small near them. A small a is moved up by 1.
    moved = select(is_small, a + 1, a)
    roots = (a - 1) * select(is_small, a, a - 2)
    divisor = multiply_add(moved, 0.5, approximate(GAMMALN, at_most(moved, ASYMPTOTIC))) + 1.5
    # One division serves both ranges.
    quotient = select(is_large, 1, roots) / select(is_large, a, divisor)
    series = approximate(STIRLING, quotient * quotient)
    remainder = multiply_add(series, quotient, math.log(math.tau / math.e) / 2)
    large = multiply_add(a - 0.5, log(a) - 1, remainder)
    return select(is_large, large, select(is_small, quotient - log(a), quotient + 0))


def _small_factorial(a: Value) -> Value:
    """gamma(1 + a) for a < ASYMPTOTIC, by recurrence from [0, 1)."""
    product, fraction = a.like(1), a
    for step in range(1, ASYMPTOTIC):
        product = select(a >= step, product * fraction, product)
        fraction = select(a >= step, a - step, fraction)
    return multiply_add(product * fraction * (fraction - 1), approximate(GAMMA, fraction), product)


def _extended_stirling(a: Value) -> tuple[Value, Value]:
    """gammaln(a) as a sum, with a small enough absolute error to be exponentiated."""
    logarithm, logarithm_low = extended_log(a)
    constant, constant_low = STIRLING_CONSTANT_PARTS[a.dtype]
    high, low = exact_product(a - 0.5, logarithm)
    low += multiply_add(a - 0.5, logarithm_low, constant_low)
    for term in (-a, constant, stirling_remainder(a)):
        high, carry = exact_sum(high, term)
        low += carry
    return high, low
