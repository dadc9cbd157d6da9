"""Bessel functions of any real order v: the power series, and Debye's expansions where v or x is large."""

import math
import sys
from collections.abc import Sequence

from graphc.codegen.llvm.values import Value, multiply_add, select
from graphc.codegen.maths.coefficients import DEBYE
from graphc.codegen.maths.elementary import hypot
from graphc.codegen.maths.exponential import exp, scaled_exp
from graphc.codegen.maths.floats import (
    at_least,
    at_most,
    exact_product,
    exact_sum,
    is_finite,
    is_integer,
    is_odd,
    nearest_integer,
    polynomial,
    sqrt,
)
from graphc.codegen.maths.flow import in_float64, patched, repeat
from graphc.codegen.maths.gamma import gamma, sin_pi_over_pi
from graphc.codegen.maths.logarithm import extended_log, log
from graphc.codegen.maths.power import power
from graphc.codegen.maths.trigonometric import arctan, sin_and_cos

# Debye's expansions are exact to rounding where r^2 = |v^2 +- x^2| has r above the first of these and, for
# J, r^3 / v^2 above the second.
_DEBYE_RADIUS, _DEBYE_MARGIN = 60, 170
# For I, this order is enough by itself.
_DEBYE_ORDER = 22
_MOST_RECURRENCES = 1 << 20


@in_float64
def iv(v: Value, x: Value) -> Value:
    return _modified(v, x, scaled=False)


@in_float64
def ive(v: Value, x: Value) -> Value:
    return _modified(v, x, scaled=True)


@in_float64
def jv(v: Value, x: Value) -> Value:
    order, a = select(is_integer(v), abs(v), v), abs(x)
    valid = is_finite(v) & is_finite(x)
    near = valid & (a < 2) & (abs(order) < 170)
    result = patched(x.like(math.nan), near, lambda: _series(order, a, -1, near))
    result = patched(result, valid & ~near, lambda: _by_recurrence(order, a, valid & ~near))
    return _for_negative_x(select(is_odd(v) & (v < 0), -result, result), v, x)


def _for_negative_x(result: Value, v: Value, x: Value) -> Value:
    return select(x < 0, select(is_integer(v), select(is_odd(v), -result, result), math.nan), result)


def _modified(v: Value, x: Value, scaled: bool) -> Value:
    order, a = select(is_integer(v), abs(v), v), abs(x)
    radius = hypot(order, a)
    # Under a negative order the series alternates and cancels, so it gives way as soon as it can.
    near = (radius < _DEBYE_RADIUS) & (order > -_DEBYE_ORDER)
    far = ~near & is_finite(v) & is_finite(x)
    limit = select(a.eq(math.inf) & is_finite(v), 0.0 if scaled else math.inf, x.like(math.nan))
    result = patched(limit, near, lambda: _series(order, a, 1, near) * (exp(-a) if scaled else 1))
    return _for_negative_x(patched(result, far, lambda: _debye_i(order, a, radius, scaled)), v, x)


def _series(v: Value, x: Value, sign: int, wanted: Value) -> Value:
    factor = x * x * (sign / 4)

    def step(turn: Value, term: Value, total: Value) -> Sequence[Value]:
        k = (turn + 1).cast("float64")
        term = term * factor / (k * (v + k))
        # Near the pole at k = -v, a term can be far larger than the one before it.
        return (abs(term) > abs(total) * 1e-17) | (k < -v), term, total + term

    _, total = repeat(step, wanted, x.like(1), x.like(1), most=400)
    # The gamma function is given v itself, since 1 + v would be rounded.
    factorial = select(abs(v) < 1e-20, 1, v * gamma(v))
    return total * (power(x, v) / factorial) * power(x.like(2), -v)


def _debye_terms(p_squared: Value, step: Value, square: Value) -> tuple[Value, Value]:
    """The sums of the even and of the odd terms u_k(p) / v^k, where the k-th has the factor step^k."""
    terms = [polynomial(p_squared, coefficients) for coefficients in DEBYE]
    even, odd = terms[-2], terms[-1]
    for k in reversed(range(0, len(terms) - 2, 2)):
        even, odd = multiply_add(even, square, terms[k]), multiply_add(odd, square, terms[k + 1])
    return even, odd * step


def _debye_exponent(v: Value, x: Value, radius: Value, sign: int, less: Value) -> tuple[Value, Value, Value]:
    """radius - v log((v + radius) / x) - less as a sum, since its terms cancel, and its slope in v.

    The radius is the rounded root of v^2 + sign x^2.
    """
    (vv, vv_low), (xx, xx_low), (rr, rr_low) = (
        exact_product(*f) for f in ((v, v), (x, x * sign), (radius,) * 2)
    )
    square, square_low = exact_sum(vv, xx)
    radius_low = ((square - rr) + (square_low + vv_low + (xx_low - rr_low))) / (radius + radius)
    top, top_low = exact_sum(v, radius)
    undone, undone_low = exact_product(top / x, x)
    logarithm, logarithm_low = extended_log(top / x)
    logarithm_low += (top - undone - undone_low + top_low + radius_low) / top
    product, product_low = exact_product(v, logarithm)
    excess, excess_low = exact_sum(radius, -less)
    high, low = exact_sum(excess, -product)
    low += (excess_low + radius_low) - multiply_add(v, logarithm_low, product_low)
    return *exact_sum(high, select(is_finite(low), low, 0)), -logarithm


def _debye_i(v: Value, x: Value, radius: Value, scaled: bool) -> Value:
    order, step = abs(v), 1 / radius
    even, odd = _debye_terms((order * step) * (order * step), step, step * step)
    high, low, _ = _debye_exponent(order, x, radius, 1, x if scaled else x.like(0))
    root = sqrt(step * (1 / math.tau))
    growing = scaled_exp(high, tail=low, factor=(even + odd) * root)
    # I(-v) = I(v) + 2 K(v) sin(pi v) / pi
    whole = nearest_integer(order)
    sine = sin_pi_over_pi(select(is_odd(whole), whole - order, order - whole)) * math.tau
    high, carry = exact_sum(high, x + x) if scaled else (high, x.like(0))
    falling = scaled_exp(-high, tail=-(low + carry), factor=(even - odd) * root * sine)
    return select(v < 0, growing + falling, growing)


def _debye_j(v: Value, v_low: Value, x: Value) -> Value:
    """At the order v + v_low. For v > x, where J decays, or |v| < x, where it oscillates."""
    decays, radius = v > x, sqrt(abs(v - x)) * sqrt(0.25 * v + 0.25 * x) * 2
    step = 1 / radius
    sign = select(decays, x.like(1), -1)
    even, odd = _debye_terms((v * step) * (v * step) * sign, step, step * step * sign)
    root = sqrt(step * (1 / math.tau))

    def oscillating() -> Value:
        # The phase is x, which is reduced exactly, and a rest in which v is reduced to one turn.
        turns = v - 4 * nearest_integer(0.25 * v)
        rest = v * (arctan(v * step) - 0.5 * v / (0.5 * radius + 0.5 * x)) - (turns + 0.5) * (math.pi / 2)
        (sin_x, cos_x), (sin_rest, cos_rest) = sin_and_cos(x), sin_and_cos(abs(rest))
        sin_rest = select(rest < 0, -sin_rest, sin_rest)
        sine, cosine = sin_x * cos_rest + cos_x * sin_rest, cos_x * cos_rest - sin_x * sin_rest
        return (even * cosine + odd * sine) * (root + root)

    high, low, slope = _debye_exponent(v, x, radius, -1, x.like(0))
    decayed = scaled_exp(high, tail=multiply_add(slope, v_low, low), factor=(even + odd) * root)
    return patched(decayed, ~decays, oscillating)


def _by_recurrence(v: Value, x: Value, wanted: Value) -> Value:
    """Starts from the nearest order above v at which Debye's expansion holds. Going down is stable."""
    # Its radius must pass both limits. As the order is at most x + radius, these steps approach the second.
    reach = x.like(_DEBYE_RADIUS)
    for _ in range(3):
        reach = at_least(exp(log(hypot(x, reach)) * (2 / 3)) * _DEBYE_MARGIN ** (1 / 3), _DEBYE_RADIUS)
    own = sqrt(x - abs(v)) * sqrt(x + abs(v))
    is_clear = (own > _DEBYE_RADIUS) & (own * (own / v) * (own / v) > _DEBYE_MARGIN)
    count = select(is_clear, 0, at_least(nearest_integer(hypot(x, reach) - v + 0.5), 0))
    feasible = wanted & (count < _MOST_RECURRENCES)

    def start(turn: Value, _: Value, lower: Value) -> Sequence[Value]:
        found = _debye_j(*exact_sum(v, count + turn.cast("float64")), x)
        return count > 0, found, select(turn.eq(0), found, lower)

    def step(turn: Value, upper: Value, current: Value) -> Sequence[Value]:
        left = count - turn.cast("float64")
        # An overflow then stays an infinity of the right sign.
        finite = at_least(at_most(upper, sys.float_info.max), -sys.float_info.max)
        return left > 1, current, multiply_add((v + left) * 2 / x, current, -finite)

    upper, lower = repeat(start, feasible, x, x, most=2)
    _, result = repeat(step, feasible & (count > 0), upper, lower, most=_MOST_RECURRENCES)
    # Only under a large negative order can the start underflow. The result then overflows.
    pole = select(is_odd(nearest_integer(v + 0.5)), x.like(-math.inf), math.inf)
    return select(feasible, select((v < 0) & (x < 2), pole, result), math.nan)
