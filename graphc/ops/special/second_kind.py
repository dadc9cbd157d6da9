"""The modified Bessel function of the second kind, and its derivatives in both operands.

K(v, x) is the integral of exp(-x cosh(t)) cosh(v t) over t > 0, on which the trapezoid rule converges
geometrically. A derivative only adds factors to the integrand, which keeps one sign, so nothing cancels.
"""

import math
from collections.abc import Sequence
from functools import partial

from graphc.ops.arithmetic import Arithmetic, Lanes
from graphc.ops.special.rows import Family

# The sum starts where the integrand has risen to e^-this of its peak.
_FALL = 42
# The smallest x takes this many steps. Ordinary ones take about twenty.
_MOST_STEPS = 6000
# Beyond this exponent no factor brings the result back into range.
_OUT_OF_RANGE = 1400


def _integral(m: Arithmetic, orders: tuple[int, int], order: Lanes, x: Lanes, scaled: bool) -> Lanes:
    in_order, in_x = orders
    v = abs(order)
    radius = m.call("hypot", v, x)
    summit = m.call("arcsinh", m.where(v / x > 1e308, 1e308, v / x))
    peak = v * (summit - v / (radius + x))
    exponent = peak if scaled else peak - x
    # At a distance s before the summit, the exponent has fallen by at least (radius + v) s^2 / (4 + 2 s).
    reach = _FALL / (0.5 * radius + 0.5 * v)
    start = summit - 0.5 * (reach + m.call("sqrt", reach * (reach + 8)))
    start, spacing = m.where(start > 0, start, 0), 0.7 / m.call("sqrt", radius + (10 + 3 * sum(orders)))

    def step(turn: Lanes, total: Lanes) -> Sequence[Lanes]:
        count = m.cast(turn, "float64")
        t = start + count * spacing
        rise = m.call("expm1", 0.5 * t)
        double_sinh = rise + rise / (rise + 1)
        mirror = m.call("expm1", -2 * v * t)
        term = m.call("exp", (v * t - peak) - x * double_sinh * double_sinh * 0.5)
        term = term * (-mirror if in_order % 2 else mirror + 2) * spacing
        for factor in [t] * in_order + [0.5 * double_sinh * double_sinh + int(not scaled)] * in_x:
            term = term * factor
        return (term > total * 2.0**-56) | (t <= summit), total + m.where(count > 0, term, 0.5 * term)

    regular = (x > 0) & (x < math.inf) & (abs(exponent) < _OUT_OF_RANGE)
    (total,) = m.repeat(step, regular, m.like(x, 0), most=_MOST_STEPS)
    if not scaled:  # what the rounding of the exponent lost
        total = total * (1 + (peak - (exponent + x)))
    root = m.call("exp", 0.5 * exponent)
    is_large = (x <= 0) | ((exponent > 0) & (x < math.inf))
    limit = m.where((x >= 0) & (v < math.inf), m.where(is_large, math.inf, m.like(x, 0)), math.nan)
    size = m.where(regular, root * (0.5 * total) * root, limit)
    size = -size if in_x % 2 else size
    return m.where(order < 0, -size, size) if in_order % 2 else size


kv_derivative = Family("kv_derivative", "`kv`", "v x", partial(_integral, scaled=False))
kve_derivative = Family("kve_derivative", "`kve`", "v x", partial(_integral, scaled=True))
