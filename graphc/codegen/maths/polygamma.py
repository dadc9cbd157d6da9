"""The derivatives of gammaln."""

import math
from collections.abc import Callable
from fractions import Fraction

from graphc.codegen.llvm.values import Operand, Value, multiply_add, select
from graphc.codegen.maths.coefficients import EULER_MACLAURIN, PSI, PSI_ROOT_PARTS, PSI_TAIL
from graphc.codegen.maths.exponential import exp
from graphc.codegen.maths.floats import approximate, at_most, is_integer, is_odd, nearest_integer, polynomial
from graphc.codegen.maths.flow import in_float64, patched, shared
from graphc.codegen.maths.gamma import ASYMPTOTIC, gamma, gammaln_of_positive, sin_pi_over_pi
from graphc.codegen.maths.logarithm import log, log1p
from graphc.codegen.maths.power import power

# After this many, the error of the Euler-Maclaurin tail is below float64 rounding at every order.
_SUMMED_TERMS = 10


def polygamma(x: Value, order: int) -> Value:
    """The derivative of psi of this order; psi itself for 0."""
    if order == 0:
        return _psi(x)
    if x.dtype == "float32":
        return polygamma(x.cast("float64"), order).cast("float32")
    # A root of the factorial goes inside the power, since either alone may overflow when a term does not.
    root = math.exp(math.lgamma(order + 1) / (order + 1))
    leftover = float(math.factorial(order) / Fraction(root) ** (order + 1))

    def zeta_sum(x: Value) -> Value:
        return _zeta_sum(x, order, root, lambda base, more: _integer_power(base, order + more)) * leftover

    return _reflected(x, zeta_sum, 1 if order % 2 else -1)


@in_float64
def polygamma_of(order: Value, x: Value) -> Value:
    """With an order that is known only at run time."""
    root = exp(gammaln_of_positive(order + 1) / (order + 1))
    leftover = select(order < 170, shared(gamma)(order + 1) / shared(power)(root, order + 1), 1)

    def zeta_sum(x: Value) -> Value:
        return shared(_zeta_sum_of)(x, order, root) * leftover

    higher = _reflected(x, zeta_sum, select(is_odd(order), 1, x.like(-1)))
    result = patched(higher, order.eq(0), lambda: shared(_psi)(x))
    return select((order >= 0) & is_integer(order), result, math.nan)


def _reflected(x: Value, zeta_sum: Callable[[Value], Value], sign: Operand) -> Value:
    """`sign` is that of the result for a positive x."""
    own = zeta_sum(select(x < 0, 1 - x, abs(x)))

    def negative() -> Value:
        # The terms of the sum fall in two runs, one on each side of zero. The lower one stops at x.
        r = x - nearest_integer(x)
        upper, lower = zeta_sum(select(r < 0, 1 + r, r)), zeta_sum(select(r < 0, -r, 1 - r))
        return select(is_integer(x), math.inf, upper + lower * sign - own * sign)

    return patched(own, x < 0, negative) * sign


@in_float64
def psi_rise(a: Value, step: Value) -> Value:
    is_plain = (a > 0) & (step >= 0) & (step < math.inf)
    return patched(rise_of_positive(a, step), ~is_plain, lambda: shared(_psi)(a + step) - shared(_psi)(a))


@shared
def rise_of_positive(a: Value, step: Value) -> Value:
    """psi(a + step) - psi(a), by recurrence and the asymptotic series. Every term has the factor `step`."""
    start = a + ASYMPTOTIC
    u, w = 1 / start, 1 / (start + step)
    # Horner's rule, for both the series in w^2 and its divided difference between u^2 and w^2.
    *lower, highest = PSI_TAIL["float64"][0]
    series, difference = a.like(highest), a.like(highest)
    for coefficient in reversed(lower):
        series = multiply_add(series, w * w, coefficient)
        difference = multiply_add(difference, u * u, series)
    total = a.builder.register(
        a.dtype, a.lanes, log1p(step * u) + step * w * u * (0.5 - (u + w) * difference)
    )
    with a.builder.loop(0, ASYMPTOTIC, nonempty=True) as turn:
        moved = a + (ASYMPTOTIC - 1 - turn).cast(a.dtype)
        total.set(total.get() + step / (moved + step) / moved)
    return total.get()


def _psi(x: Value) -> Value:
    result = x.builder.register(x.dtype, x.lanes, _psi_of_positive(select(x < 0, 1 - x, x)))
    with x.builder.when((x < 0).any()):
        # psi(x) = psi(1 - x) - pi cot(pi x)
        r = x - nearest_integer(x)
        reflected = result.get() - math.pi * sin_pi_over_pi(0.5 - abs(r)) / sin_pi_over_pi(r)
        result.set(select(x < 0, select(is_integer(x), math.nan, reflected), result.get()))
    return result.get()


def _psi_of_positive(x: Value) -> Value:
    is_large = x >= ASYMPTOTIC
    root, root_low = PSI_ROOT_PARTS[x.dtype]
    factor = multiply_add(x, 0.25, approximate(PSI, at_most(x, ASYMPTOTIC))) + 1
    # One division serves both ranges.
    quotient = select(is_large, 1, (x - root - root_low) * factor) / x
    series = multiply_add(approximate(PSI_TAIL, quotient * quotient), quotient, -0.5)
    return select(is_large, multiply_add(series, quotient, log(x)), quotient)


def _zeta_sum_of(x: Value, order: Value, root: Value) -> Value:
    return _zeta_sum(x, order, root, lambda base, more: shared(power)(base, order + more))


def _zeta_sum(x: Value, order: Operand, root: Operand, raised: Callable[[Value, int], Value]) -> Value:
    """The sum of (root / (x + k))^(order + 1) over k >= 0, for x >= 0. `raised(y, i)` is y^(order + i)."""
    start = x + _SUMMED_TERMS
    reciprocal = 1 / start
    weights, rising = [], order + 1
    for j, weight in enumerate(EULER_MACLAURIN[x.dtype]):
        weights.append(weight * rising)
        rising = rising * (order + (2 * j + 2)) * (order + (2 * j + 3))
    series = multiply_add(polynomial(reciprocal * reciprocal, weights), reciprocal, 0.5)
    tail = raised(root / start, 0) * (multiply_add(series, reciprocal, 1 / order) * root)

    total = x.builder.register(x.dtype, x.lanes, tail)
    with x.builder.loop(0, _SUMMED_TERMS, nonempty=True) as step:
        # The smallest terms are added first.
        k = (_SUMMED_TERMS - 1 - step).cast(x.dtype)
        total.set(total.get() + raised(root / (x + k), 1))
    return total.get()


def _integer_power(x: Value, exponent: int) -> Value:
    result = x
    for bit in f"{exponent:b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    return result
