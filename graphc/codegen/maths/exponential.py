"""Exponentials: x = n ln 2 + r with |r| <= ln(2) / 2, so that e^x = 2^n e^r."""

import math

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import EXPM1, LN2_PARTS
from graphc.codegen.maths.exponents import scale
from graphc.codegen.maths.floats import (
    approximate,
    at_least,
    at_most,
    exact_sum,
    format_of,
    polynomial,
    round_product,
)

LN2 = math.log(2)


def exp(x: Value) -> Value:
    return _exp_in_range(_saturate(x))


def exp_of_negative(x: Value) -> Value:
    """e^x for x <= 0, which needs one clamp fewer."""
    return _exp_in_range(at_least(x, -_saturation(x)))


def scaled_exp(x: Value, *, tail: Value | None = None, factor: Value | None = None) -> Value:
    """factor * e^(x + tail), for a tail below x's last bit. Only the result can overflow or underflow."""
    n, twice_biased = round_product(_saturate(x), 1 / LN2, 2 * format_of(x).bias)
    r = _remainder(_saturate(x), n)
    if tail is not None:
        r += select(abs(x) < _saturation(x), tail, 0)
    return scale(_exp_near_zero(r) if factor is None else _exp_near_zero(r) * factor, n, twice_biased)


def faithful_exp(x: Value, tail: Value) -> Value:
    """e^(x + tail), with so little error before the last rounding that representable results are exact."""
    n, twice_biased = round_product(_saturate(x), 1 / LN2, 2 * format_of(x).bias)
    ln2, ln2_low = LN2_PARTS[x.dtype]
    tail = select(abs(x) < _saturation(x), tail, 0)
    r, r_low = exact_sum(multiply_add(n, -ln2, _saturate(x)), multiply_add(n, -ln2_low, tail))
    linear = r + 1
    rest = multiply_add(approximate(EXPM1, r), r * r, multiply_add(r_low, linear, r - (linear - 1)))
    return scale(linear + rest, n, twice_biased)


def exp2(x: Value) -> Value:
    x = _saturate(x)
    n, twice_biased = round_product(x, 1, 2 * format_of(x).bias)
    return scale(_exp_near_zero((x - n) * LN2), n, twice_biased)


def expm1(x: Value) -> Value:
    layout = format_of(x)
    clamped = at_most(at_least(x, -(layout.fraction_bits + 4) * LN2), (layout.bias + 1.25) * LN2)
    # Half of 2^n, because 2^n overflows a little before the result does.
    n, biased = round_product(clamped, 1 / LN2, layout.bias - 1)
    half_power = (biased << layout.fraction_bits).bitcast(x.dtype)
    half = multiply_add(half_power, _expm1_near_zero(_remainder(clamped, n)), half_power - 0.5)
    return select(abs(x) < layout.epsilon / 4, x, half + half)


def half_expm1_of_twice(x: Value) -> Value:
    """(e^2x - 1) / 2 for x >= 0, short of overflow. The relative error grows with x, which tanh forgives."""
    layout = format_of(x)
    n, biased = round_product(x, 2 / LN2, layout.bias)
    power, r = (biased << layout.fraction_bits).bitcast(x.dtype), multiply_add(n, -LN2 / 2, x)
    series = polynomial(r, [term * 2 ** (k + 1) for k, term in enumerate(EXPM1[x.dtype][0])])
    return multiply_add(power, multiply_add(series * r, r, r), multiply_add(power, 0.5, -0.5))


def _saturation(x: Value) -> float:
    """Far beyond where e^x and 2^x become 0 or inf, yet within what `scale` takes."""
    return 1.25 * format_of(x).bias


def _saturate(x: Value) -> Value:
    return at_most(at_least(x, -_saturation(x)), _saturation(x))


def _exp_in_range(x: Value) -> Value:
    n, twice_biased = round_product(x, 1 / LN2, 2 * format_of(x).bias)
    return scale(_exp_near_zero(_remainder(x, n)), n, twice_biased)


def _remainder(x: Value, n: Value) -> Value:
    high, low = LN2_PARTS[x.dtype]
    return multiply_add(n, -low, multiply_add(n, -high, x))


def _exp_near_zero(r: Value) -> Value:
    return multiply_add(multiply_add(approximate(EXPM1, r), r, 1), r, 1)


def _expm1_near_zero(r: Value) -> Value:
    return multiply_add(approximate(EXPM1, r) * r, r, r)
