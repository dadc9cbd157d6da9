"""The hyperbolic functions and their inverses."""

import math

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import SINH
from graphc.codegen.maths.exponential import LN2, half_expm1_of_twice, scaled_exp
from graphc.codegen.maths.exponents import reciprocal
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
    growth = _growth(x)
    return copysign(growth / (growth + 1), x)


def tanh_slope(x: Value) -> Value:
    """(1 + |tanh|) (1 - |tanh|). It starts as `tanh` does, so that a loop with both computes that once."""
    growth = _growth(x)
    size, shortfall = growth / (growth + 1), reciprocal(growth + 1)
    return select(abs(x) > _TANH_IS_FLAT[x.dtype], 0, multiply_add(size, shortfall, shortfall))


def _growth(x: Value) -> Value:
    return half_expm1_of_twice(at_most(abs(x), _TANH_IS_FLAT[x.dtype]))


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
