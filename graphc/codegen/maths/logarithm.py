"""Logarithms: x = 2^n (1 + f) with -1/4 <= f < 1/2, so that log x = n ln 2 + log(1 + f)."""

import math

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import ATANH_TAIL, LN2_PARTS, LOG1P, LOG10_OF_2_PARTS, TWO_THIRDS_PARTS
from graphc.codegen.maths.exponents import decompose
from graphc.codegen.maths.floats import approximate, copysign, exact_product, exact_sum, is_finite


def log(x: Value) -> Value:
    mantissa, n = decompose(x)
    return multiply_add(n, math.log(2), _log1p_near_zero(mantissa - 1))


def log2(x: Value) -> Value:
    mantissa, n = decompose(x)
    return multiply_add(_log1p_near_zero(mantissa - 1), math.log2(math.e), n)


def log10(x: Value) -> Value:
    mantissa, n = decompose(x)
    high, low = LOG10_OF_2_PARTS[x.dtype]
    # One rounding of the large term keeps powers of ten exact.
    rest = multiply_add(n, low, _log1p_near_zero(mantissa - 1) * math.log10(math.e))
    return multiply_add(n, high, rest)


def log1p(x: Value) -> Value:
    mantissa, n = decompose(x + 1)
    # Where n is not 0, the result is large enough to bear the rounding of x + 1.
    f = select(n.eq(0), x, mantissa - 1)
    return copysign(multiply_add(n, math.log(2), _log1p_near_zero(f)), x)


def extended_log(x: Value) -> tuple[Value, Value]:
    """The log of a float64 to about 64 bits, as a sum. An exponential needs the extra ones.

    log(1 + f) = 2s + 2s^3 / 3 + ... with s = f / (2 + f); the first two terms carry their rounding errors.
    """
    mantissa, n = decompose(x)
    f, divisor = mantissa - 1, mantissa + 1
    reciprocal = 1 / divisor
    s = f * reciprocal
    undone, undone_low = exact_product(s, divisor)
    s_low = (f - undone - undone_low - s * (mantissa - (divisor - 1))) * reciprocal

    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    cube_low = multiply_add(square_low, s, cube_low)
    two_thirds, two_thirds_low = TWO_THIRDS_PARTS[x.dtype]
    second, second_low = exact_product(cube, two_thirds)
    second_low += multiply_add(cube, two_thirds_low, cube_low * two_thirds)

    ln2, ln2_low = LN2_PARTS[x.dtype]
    high, first_carry = exact_sum(n * ln2, s + s)
    high, second_carry = exact_sum(high, second)
    slope = multiply_add(multiply_add(square, square, square), 2, 2)
    low = multiply_add(n, ln2_low, multiply_add(s_low, slope, first_carry + second_carry + second_low))
    low = multiply_add(cube * square, approximate(ATANH_TAIL, square), low)
    total = high + low
    return select(is_finite(n), total, n), low - (total - high)


def _log1p_near_zero(f: Value) -> Value:
    return multiply_add(approximate(LOG1P, f) * f, f, f)
