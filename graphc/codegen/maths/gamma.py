"""The gamma function and its logarithm."""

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
from graphc.codegen.maths.logarithm import extended_log, log

# Where Stirling's series takes over.
ASYMPTOTIC = 8
_GAMMA_SATURATES = 200
# Up to here a factorial is so far below 2^53 that rounding removes the error.
_EXACT_FACTORIALS = 18


def gammaln(x: Value) -> Value:
    a = abs(x)
    result = x.builder.register(x.dtype, x.lanes, _gammaln_of_positive(a))
    with x.builder.when((x < 0).any()):
        # |gamma(-a)| = pi / (|sin(pi a)| a gamma(a))
        reflected = -(log(abs(sin_pi_over_pi(x - nearest_integer(x)))) + (log(a) + result.get()))
        reflected = select(is_integer(x), select(a < math.inf, math.inf, x), reflected)
        result.set(select(x < 0, reflected, result.get()))
    return result.get()


def gamma(x: Value) -> Value:
    if x.dtype == "float32":
        return gamma(x.cast("float64")).cast("float32")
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


def sin_pi_over_pi(r: Value) -> Value:
    """sin(pi r) / pi, for |r| <= 1/2."""
    return odd_series(SIN_PI, r)


def _gammaln_of_positive(a: Value) -> Value:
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
    reciprocal = 1 / a
    high, low = exact_product(a - 0.5, logarithm)
    low += multiply_add(a - 0.5, logarithm_low, constant_low)
    for term in (-a, constant, reciprocal * approximate(STIRLING, reciprocal * reciprocal)):
        high, carry = exact_sum(high, term)
        low += carry
    return high, low
