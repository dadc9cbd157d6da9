"""The hyperbolic functions and their inverses."""

import math

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import SINH
from graphc.codegen.maths.exponential import LN2, rough_expm1, scaled_exp
from graphc.codegen.maths.floats import at_most, copysign, format_of, odd_series, sqrt
from graphc.codegen.maths.logarithm import log1p

_TANH_IS_ONE = 20


def sinh(x: Value) -> Value:
    a = abs(x)
    half = scaled_exp(a, factor=x.like(0.5))
    return copysign(select(a < 1, odd_series(SINH, a), half - 0.25 / half), x)


def cosh(x: Value) -> Value:
    half = scaled_exp(abs(x), factor=x.like(0.5))
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    a = at_most(abs(x), _TANH_IS_ONE)
    growth = rough_expm1(a + a)
    return copysign(growth / (growth + 2), x)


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
