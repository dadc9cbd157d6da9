"""The hyperbolic functions and their inverses."""

import math

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import SINH
from graphc.codegen.maths.exponential import LN2, half_expm1_of_twice, scaled_exp
from graphc.codegen.maths.floats import at_most, copysign, format_of, odd_series, sqrt
from graphc.codegen.maths.logarithm import log1p

# Just short of where e^2x overflows, and the slope of tanh stops being a normal number.
_TANH_IS_FLAT = {"float32": 44.0, "float64": 354.5}


def sinh(x: Value) -> Value:
    a = abs(x)
    half = scaled_exp(a, factor=x.like(0.5))
    return copysign(select(a < 1, odd_series(SINH, a), half - 0.25 / half), x)


def cosh(x: Value) -> Value:
    half = scaled_exp(abs(x), factor=x.like(0.5))
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    return copysign(_tanh_and_shortfall(x)[0], x)


def tanh_slope(x: Value) -> Value:
    size, shortfall = _tanh_and_shortfall(x)
    return select(abs(x) > _TANH_IS_FLAT[x.dtype], 0, multiply_add(size, shortfall, shortfall))


def _tanh_and_shortfall(x: Value) -> tuple[Value, Value]:
    """tanh |x| and 1 - tanh |x|. With fused multiply-adds, one division gives both."""
    growth = half_expm1_of_twice(at_most(abs(x), _TANH_IS_FLAT[x.dtype]))
    divisor = growth + 1
    shortfall = 1 / divisor
    if not x.builder.target.has_fma:
        return growth / divisor, shortfall
    estimate = growth * shortfall
    return multiply_add(multiply_add(-estimate, divisor, growth), shortfall, estimate), shortfall


def arcsinh(x: Value) -> Value:
    a = abs(x)
    return copysign(_log1p_or_log_of_twice(a + a * a / (sqrt(multiply_add(a, a, 1)) + 1), a), x)


def arccosh(x: Value) -> Value:
    excess = select(x < 1, math.nan, x - 1)
    return _log1p_or_log_of_twice(excess + sqrt(multiply_add(excess, excess, excess + excess)), excess)


def arctanh(x: Value) -> Value:
    a = abs(x)
    return copysign(log1p((a + a) / (1 - a)) * 0.5, x)


def _log1p_or_log_of_twice(argument: Value, a: Value) -> Value:
    """log1p of an argument that tends to 2a, and whose formula overflows for a huge a."""
    is_huge = a > 1 / format_of(a).epsilon
    return log1p(select(is_huge, a, argument)) + select(is_huge, a.like(LN2), 0)
