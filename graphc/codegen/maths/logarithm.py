"""Logarithms: x = 2^n (1 + f) with -1/4 <= f < 1/2, so that log x = n ln 2 + log(1 + f)."""

import math

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import LOG1P
from graphc.codegen.maths.exponents import decompose
from graphc.codegen.maths.floats import approximate, copysign


def log(x: Value) -> Value:
    mantissa, n = decompose(x)
    return multiply_add(n, math.log(2), _log1p_near_zero(mantissa - 1))


def log2(x: Value) -> Value:
    mantissa, n = decompose(x)
    return multiply_add(_log1p_near_zero(mantissa - 1), math.log2(math.e), n)


def log1p(x: Value) -> Value:
    mantissa, n = decompose(x + 1)
    # Where n is not 0, the result is large enough to bear the rounding of x + 1.
    f = select(n.eq(0), x, mantissa - 1)
    return copysign(multiply_add(n, math.log(2), _log1p_near_zero(f)), x)


def _log1p_near_zero(f: Value) -> Value:
    return multiply_add(approximate(LOG1P, f) * f, f, f)
